// Package health passes each container's state to the kubelet's probes through a file. During an
// upgrade two of these pods share the node's network, so a probe on a port could reach the other.
package health

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
)

const maxAge = 15 * time.Second

// PodFolder is shared by the containers of one pod.
type PodFolder string

func (p PodFolder) Agent() File  { return File(filepath.Join(string(p), "agent")) }
func (p PodFolder) Router() File { return File(filepath.Join(string(p), "router")) }

func (p PodFolder) agentID() string { return filepath.Join(string(p), "agent.pid") }

// NoteAgent takes the calling process for the agent.
func (p PodFolder) NoteAgent() error {
	return renameio.WriteFile(p.agentID(), []byte(strconv.Itoa(os.Getpid())), 0o600)
}

// EndStuckAgent cannot leave that to the kubelet. The loop that acts on probes also admits pods, and
// waits for a device plugin without a timeout, so a stuck agent would stop all pods of the node.
func (p PodFolder) EndStuckAgent() error {
	problem := p.Agent().CheckAlive()
	text, _ := os.ReadFile(p.agentID())
	if pid, _ := strconv.Atoi(string(text)); problem != nil && pid > 1 {
		return errors.Join(problem, syscall.Kill(pid, syscall.SIGKILL))
	}
	return problem
}

// LeadLock is held while this pod's agent runs the node.
func (p PodFolder) LeadLock() string { return filepath.Join(string(p), "leads") }

// File has a container's problems, or nothing. Its writer writes it every second.
type File string

func (f File) Write(problem error) error {
	text := ""
	if problem != nil {
		text = problem.Error()
	}
	return renameio.WriteFile(string(f), []byte(text), 0o600)
}

func (f File) CheckAlive() error {
	status, err := os.Stat(string(f))
	if err != nil {
		return errors.New("it is starting")
	}
	if age := time.Since(status.ModTime()); age > maxAge {
		return fmt.Errorf("it has been stuck for %v", age.Round(time.Second))
	}
	return nil
}

func (f File) CheckReady() error {
	if err := f.CheckAlive(); err != nil {
		return err
	}
	text, err := os.ReadFile(string(f))
	if len(text) != 0 {
		return errors.New(string(text))
	}
	return err
}

// Problem is the latest trouble of one part. Any goroutine may use it.
type Problem struct {
	mutex sync.Mutex
	err   error
}

func (p *Problem) Set(err error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.err = err
}

func (p *Problem) Get() error {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.err
}
