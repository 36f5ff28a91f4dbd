package agent

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"

	"freeflow/kubernetes/lockfile"
	"freeflow/kubernetes/router"
)

// candidate is an agent that is ready to run the node. During an upgrade or a rollback there are
// two. Each locks a file whose name starts with its generation, and the highest leads.
type candidate struct {
	folder       router.Folder
	name         string
	file         *os.File
	hasWithdrawn atomic.Bool
}

func newCandidate(folder router.Folder, generation uint64) (*candidate, error) {
	c := &candidate{folder: folder, name: fmt.Sprintf("%020d-%s", generation, rand.Text())}
	if err := os.MkdirAll(folder.Agents(), 0o700); err != nil {
		return nil, err
	}
	// It is locked before it has its name, or another agent could take it for one that has died.
	draft := folder.Path(c.name)
	file, err := lockfile.Try(draft)
	if err != nil {
		return nil, err
	}
	c.file = file
	return c, os.Rename(draft, filepath.Join(folder.Agents(), c.name))
}

// withdraw lets any other candidate take over. It may be repeated.
func (c *candidate) withdraw() {
	c.hasWithdrawn.Store(true)
	c.file.Close()
}

func (c *candidate) hasSuccessor() bool {
	if c.hasWithdrawn.Load() {
		return hasCandidates(c.folder, "")
	}
	return hasCandidates(c.folder, c.name)
}

// tryToLead returns the node's lock, or nil.
func (c *candidate) tryToLead() *os.File {
	if c.hasSuccessor() {
		return nil
	}
	lock, _ := lockfile.Try(c.folder.OrchestratorLock()) // the last agent has yet to let go
	return lock
}

// hasCandidates says whether one lives whose name sorts after that one.
func hasCandidates(folder router.Folder, after string) (found bool) {
	entries, _ := os.ReadDir(folder.Agents()) // there may be no folder
	for _, entry := range entries {
		path := filepath.Join(folder.Agents(), entry.Name())
		if !lockfile.IsHeld(path) {
			os.Remove(path)
		} else if entry.Name() > after {
			found = true
		}
	}
	return found
}
