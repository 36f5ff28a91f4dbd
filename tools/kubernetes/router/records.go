package router

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"
)

// Record gives a pod its NIC for as long as its file is there, whichever routers and agents come
// and go (ffr/protocol/attachment.h).
type Record struct {
	Version   int      `json:"version"`
	ID        string   `json:"id"`
	Name      string   `json:"name"`
	Tenant    string   `json:"tenant"`
	Addresses []string `json:"addresses"`
	Interface string   `json:"interface"`
	Rails     uint32   `json:"rails"`
	Sandbox   string   `json:"container"`
	Namespace string   `json:"pod_namespace"`
	Pod       string   `json:"pod"`
	UID       string   `json:"pod_uid"`
}

func (f Folder) attachment(id string) string { return filepath.Join(f.Path("attachments"), id) }

// RecordIDs lists the records that are there.
func (f Folder) RecordIDs() (ids []string) {
	entries, _ := os.ReadDir(f.attachment("")) // there is no folder before the first pod
	for _, entry := range entries {
		if id, isRecord := strings.CutSuffix(entry.Name(), ".json"); isRecord {
			ids = append(ids, id)
		}
	}
	return ids
}

func (f Folder) Read(id string) (record Record, err error) {
	text, err := os.ReadFile(f.attachment(id) + ".json")
	if err != nil {
		return record, err
	}
	err = json.Unmarshal(text, &record)
	return record, err
}

func (f Folder) tell(id string) error {
	return f.call(map[string]any{"op": "attach", "id": id}, &struct{}{})
}

// Attach returns once the router has the pod. It may be repeated.
func (f Folder) Attach(record Record) error {
	record.Version = 1
	text, err := json.Marshal(record)
	if err != nil {
		return err
	}
	// Every user in the pod may look into its folder, and only root may into the one above.
	if err := errors.Join(os.MkdirAll(f.attachment(""), 0o700), os.MkdirAll(f.attachment(record.ID), 0o755)); err != nil {
		return err
	}
	if err := renameio.WriteFile(f.attachment(record.ID)+".json", text, 0o600); err != nil {
		return err
	}
	return f.tell(record.ID)
}

// Detach needs no router: the next one goes by the records.
func (f Folder) Detach(id string) error {
	if err := os.RemoveAll(f.attachment(id) + ".json"); err != nil {
		return err
	}
	err := f.tell(id)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		err = nil
	}
	return errors.Join(err, os.RemoveAll(f.attachment(id)))
}
