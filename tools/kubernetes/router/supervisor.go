package router

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"freeflow/kubernetes/health"
	"freeflow/kubernetes/lockfile"
)

const checkInterval = 100 * time.Millisecond

// Supervisor is the first process of the container `router`. It runs the node's router whenever
// the agent of its own pod runs the node, and that router takes over from any other. After it has
// handed over in its turn, the container stays, or the kubelet would start it again.
type Supervisor struct {
	Folder  Folder
	Pod     health.PodFolder
	Program string
	Flags   []string

	problem health.Problem
	process *os.Process // nil unless it runs the router
	ended   chan error
	// While it runs the router, whether that has yet to say that it is ready.
	isStarting bool
	takesOver  bool
	startAfter time.Time
}

// Run goes on after the context has ended for as long as pods use its router, so that the next
// pod's can take over.
func (s *Supervisor) Run(terminating context.Context) error {
	ready, err := s.listenForReadiness()
	if err != nil {
		return err
	}
	s.problem.Set(errors.New("it waits for this pod's agent to run the node"))
	s.ended = make(chan error)
	check, report := time.Tick(checkInterval), time.Tick(time.Second)
	for terminating.Err() == nil || s.process != nil {
		select {
		case <-check:
			err = s.steer(terminating.Err() != nil)
		case <-report:
			err = s.Pod.Router().Write(s.problem.Get())
		case <-ready:
			s.isStarting = false
			s.problem.Set(nil)
		case outcome := <-s.ended:
			err = s.onEnded(outcome)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Supervisor) notifySocket() string { return filepath.Join(string(s.Pod), "notify") }

// The router speaks systemd's protocol.
func (s *Supervisor) listenForReadiness() (<-chan struct{}, error) {
	if err := errors.Join(os.RemoveAll(s.notifySocket()), os.RemoveAll(string(s.Pod.Router()))); err != nil {
		return nil, err
	}
	socket, err := net.ListenPacket("unixgram", s.notifySocket())
	if err != nil {
		return nil, err
	}
	ready := make(chan struct{})
	go func() {
		packet := make([]byte, 4096)
		for length, _, err := socket.ReadFrom(packet); err == nil; length, _, err = socket.ReadFrom(packet) {
			if bytes.HasPrefix(packet[:length], []byte("READY=1")) {
				ready <- struct{}{}
			}
		}
	}()
	return ready, nil
}

func (s *Supervisor) steer(isTerminating bool) error {
	switch {
	case isTerminating && s.process != nil && len(s.Folder.RecordIDs()) == 0:
		_ = s.process.Signal(syscall.SIGTERM) // it may have just ended
	case !isTerminating && s.process == nil && time.Now().After(s.startAfter) && lockfile.IsHeld(s.Pod.LeadLock()):
		return s.start()
	}
	return nil
}

func (s *Supervisor) start() error {
	flags := s.Flags
	if s.takesOver = lockfile.IsHeld(s.Folder.RouterLock()); s.takesOver {
		flags = append(slices.Clone(flags), "--take-over")
	}
	command := exec.Command(s.Program, flags...)
	command.Env = append(os.Environ(), "FREEFLOW_DIR="+string(s.Folder), "NOTIFY_SOCKET="+s.notifySocket())
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	if err := command.Start(); err != nil {
		return err
	}
	s.process, s.isStarting = command.Process, true
	go func() { s.ended <- command.Wait() }()
	return nil
}

// The pod stays ready after a handover. Otherwise Kubernetes would delete it before it knew
// whether the next one is any good.
func (s *Supervisor) onEnded(outcome error) error {
	s.process = nil
	if outcome == nil {
		return nil
	}
	// A program that ends meanwhile aborts a handover, and the old router goes on.
	if s.isStarting && s.takesOver {
		s.problem.Set(errors.New("it has not taken over from the running router yet; its log says why"))
		s.startAfter = time.Now().Add(time.Second / 2)
		return nil
	}
	return fmt.Errorf("the router has failed: %w", outcome)
}
