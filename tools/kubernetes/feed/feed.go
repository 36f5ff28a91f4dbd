// Package feed serves the orchestrator's API (ffo/client/api.proto) to a node's router, to the OCI
// hook and to the `freeflow` command.
package feed

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"freeflow/kubernetes/pb"
	"freeflow/kubernetes/plan"
)

const (
	heartbeat = time.Second
	// A router that hears nothing for this long takes its agent for stuck.
	longestTrust = 3 * heartbeat
)

// Feed keeps routers in step with the latest state. There are two while one takes over.
type Feed struct {
	currentFor func() time.Duration

	mutex     sync.Mutex
	state     *plan.State
	serial    uint64
	changed   chan struct{}       // closed once the state has, or a follower's progress
	followers map[net.Conn]uint64 // with the serial that each enforces
	usage     *pb.Usage
}

// New takes a function that says how much longer the state counts as current.
func New(state *plan.State, currentFor func() time.Duration) *Feed {
	return &Feed{currentFor: currentFor, state: state, serial: 1, changed: make(chan struct{}), followers: map[net.Conn]uint64{}}
}

func (f *Feed) change(modify func()) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	modify()
	close(f.changed)
	f.changed = make(chan struct{})
}

// await calls the condition with the mutex held.
func (f *Feed) await(ctx context.Context, condition func() bool) error {
	for {
		f.mutex.Lock()
		holds, changed := condition(), f.changed
		f.mutex.Unlock()
		if holds {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (f *Feed) Set(state *plan.State) { f.change(func() { f.state = state; f.serial++ }) }

func (f *Feed) latest() (*plan.State, uint64) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.state, f.serial
}

func (f *Feed) State() *plan.State {
	state, _ := f.latest()
	return state
}

// Usage is what the router last said that the tenants with a quota hold. It is nil at first.
func (f *Feed) Usage() *pb.Usage {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.usage
}

// AwaitRouter returns once there is a router, and it enforces the state of now or a later one.
func (f *Feed) AwaitRouter(ctx context.Context) error {
	_, serial := f.latest()
	err := f.await(ctx, func() bool {
		for _, enforced := range f.followers {
			if enforced < serial {
				return false
			}
		}
		return len(f.followers) != 0
	})
	if err != nil {
		return errors.New("this node's router is down, or does not take its policy; see the log of the container `router`")
	}
	return nil
}

// markStuck holds until the router next answers.
func (f *Feed) markStuck(connection net.Conn) {
	f.change(func() {
		if _, isThere := f.followers[connection]; isThere {
			f.followers[connection] = 0
		}
	})
}

func (f *Feed) follow(ctx context.Context, connection net.Conn) {
	f.change(func() { f.followers[connection] = 0 })
	defer f.change(func() { delete(f.followers, connection) })
	var sent *plan.State
	for ctx.Err() == nil {
		state, serial := f.latest()
		update := state.UpdateFrom(sent)
		update.CurrentForMs = uint32(min(f.currentFor(), longestTrust).Milliseconds())
		var answer pb.Request
		overdue := time.AfterFunc(longestTrust, func() { f.markStuck(connection) })
		failed := send(connection, &pb.Reply{Update: update}) != nil || receive(connection, &answer) != nil
		if overdue.Stop(); failed {
			return
		}
		sent = state
		f.change(func() { f.followers[connection], f.usage = serial, answer.GetFollow() })
		waiting, cancel := context.WithTimeout(ctx, heartbeat)
		_ = f.await(waiting, func() bool { return f.serial != serial })
		cancel()
	}
}
