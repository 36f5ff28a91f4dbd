// Package router runs a node's router, and speaks to it.
package router

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net"
	"path/filepath"
	"time"
)

const callTimeout = 5 * time.Second

// Folder is the host's folder (ffo/base/host/host_folder.h).
type Folder string

func (f Folder) Path(name string) string { return filepath.Join(string(f), name) }

func (f Folder) OrchestratorSocket() string { return f.Path("orchestrator.sock") }
func (f Folder) OrchestratorLock() string   { return f.Path("orchestrator.lock") }
func (f Folder) RouterLock() string         { return f.Path("router.lock") }

// Agents has a file for each agent that could run the node. By it, the `freeflow` command knows
// that the host is Kubernetes'.
func (f Folder) Agents() string { return f.Path("agents") }

func (f Folder) dial(network, name string) (net.Conn, error) {
	connection, err := net.DialTimeout(network, f.Path(name), callTimeout)
	if err != nil {
		return nil, err
	}
	return connection, connection.SetDeadline(time.Now().Add(callTimeout))
}

// call makes one request of the admin protocol (ffr/protocol/protocol.h).
func (f Folder) call(request map[string]any, reply any) error {
	connection, err := f.dial("unixpacket", "router.sock")
	if err != nil {
		return err
	}
	defer connection.Close()
	request["version"] = 1
	if err := json.NewEncoder(connection).Encode(request); err != nil {
		return err
	}
	packet := make([]byte, 256<<10)
	length, err := connection.Read(packet)
	if err != nil {
		return err
	}
	var refusal struct {
		Error  string
		NotYet string `json:"not_yet"`
	}
	if err := json.Unmarshal(packet[:length], &refusal); err != nil {
		return err
	}
	if reason := refusal.Error + refusal.NotYet; reason != "" {
		return errors.New("the router says: " + reason)
	}
	return json.Unmarshal(packet[:length], reply)
}

// Card is one rail of the node.
type Card struct {
	Up      bool
	Problem string
}

func (f Folder) Cards() ([]Card, error) {
	var status struct{ Cards []Card }
	err := f.call(map[string]any{"op": "status"}, &status)
	return status.Cards, err
}

// Metrics returns the router's page.
func (f Folder) Metrics() ([]byte, error) {
	connection, err := f.dial("unix", "metrics.sock")
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	page, err := io.ReadAll(connection)
	if err == nil && !bytes.HasSuffix(page, []byte("\n")) {
		err = errors.New("the router does not answer")
	}
	return page, err
}
