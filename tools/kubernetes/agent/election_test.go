package agent

import (
	"testing"

	"freeflow/kubernetes/router"
)

func TestTheLatestAgentLeadsOnceTheLastHasLetGoAndHandsBackWhenItWithdraws(t *testing.T) {
	folder := router.Folder(t.TempDir())
	stand := func(generation uint64) *candidate {
		c, err := newCandidate(folder, generation)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(c.withdraw)
		return c
	}
	old := stand(9)
	lock := old.tryToLead()
	later := stand(10)
	if lock == nil || !old.hasSuccessor() || later.tryToLead() != nil {
		t.Fatal("two agents lead, or none")
	}
	lock.Close()
	if old.tryToLead() != nil {
		t.Fatal("the old agent has taken the node back")
	}
	if lock = later.tryToLead(); lock == nil || later.hasSuccessor() {
		t.Fatal("the later agent does not lead")
	}
	later.withdraw()
	lock.Close()
	if !later.hasSuccessor() || old.tryToLead() == nil {
		t.Error("a rollback leaves the node without an agent")
	}
}
