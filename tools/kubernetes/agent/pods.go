package agent

import (
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"freeflow/kubernetes/cluster"
	"freeflow/kubernetes/router"
)

// localPods are this node's pods that have a NIC. Their records outlast the agent.
type localPods struct {
	folder router.Folder
	node   string

	mutex    sync.Mutex
	byUID    map[string]*localPod
	isClosed bool

	files sync.Mutex // held while records are written or removed
}

type localPod struct {
	record router.Record
	from   *corev1.Pod
	nic    *cluster.Nic
	faults []cluster.Fault
}

func loadPods(folder router.Folder, node string) *localPods {
	pods := &localPods{folder: folder, node: node, byUID: map[string]*localPod{}}
	for _, id := range folder.RecordIDs() {
		if record, err := folder.Read(id); err != nil {
			slog.Warn("a pod loses its NIC, since its record is damaged", "error", err)
		} else {
			pods.byUID[record.UID] = &localPod{record: record}
		}
	}
	return pods
}

func hasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// refresh lets go of the pods that have ended, and returns the NICs that the others should have.
func (l *localPods) refresh(pods *cluster.Mirror[corev1.Pod]) (nics []*cluster.Nic) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for uid, local := range l.byUID {
		pod := pods.Get(local.record.Namespace, local.record.Pod)
		if pod == nil || string(pod.UID) != uid || hasEnded(pod) {
			delete(l.byUID, uid)
			continue
		}
		if pod != local.from {
			var nic *cluster.Nic
			nic, local.faults = nicOf(pod, local.record, l.node)
			if local.from = pod; !equality.Semantic.DeepEqual(nic, local.nic) {
				local.nic = nic
			}
		}
		if local.nic != nil {
			nics = append(nics, local.nic)
		}
	}
	return nics
}

// snapshot is by UID.
func (l *localPods) snapshot() map[string]localPod {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	pods := map[string]localPod{}
	for uid, local := range l.byUID {
		pods[uid] = *local
	}
	return pods
}

// add replaces the pod's earlier sandbox, and the last owner of its addresses, whose end the agent
// may have missed.
func (l *localPods) add(record router.Record, sharesAddresses bool) error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.isClosed {
		return errors.New("FreeFlow is leaving this node")
	}
	if known := l.byUID[record.UID]; known != nil && known.record.ID == record.ID {
		return nil
	}
	maps.DeleteFunc(l.byUID, func(_ string, other *localPod) bool {
		isTaken := func(address string) bool { return slices.Contains(other.record.Addresses, address) }
		return !sharesAddresses && other.record.Tenant == record.Tenant && slices.ContainsFunc(record.Addresses, isTaken)
	})
	l.byUID[record.UID] = &localPod{record: record}
	return nil
}

// removeSandbox says whether that sandbox had a NIC.
func (l *localPods) removeSandbox(sandbox string) bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	before := len(l.byUID)
	maps.DeleteFunc(l.byUID, func(_ string, local *localPod) bool { return local.record.Sandbox == sandbox })
	return len(l.byUID) != before
}

// closeIfEmpty takes no more pods once there are none.
func (l *localPods) closeIfEmpty() bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.isClosed = len(l.byUID) == 0
	return l.isClosed
}

// detachOthers removes the records of the pods that it has let go of.
func (l *localPods) detachOthers() (err error) {
	l.files.Lock()
	defer l.files.Unlock()
	kept := map[string]bool{}
	for _, local := range l.snapshot() {
		kept[local.record.ID] = true
	}
	for _, id := range l.folder.RecordIDs() {
		if !kept[id] {
			err = errors.Join(err, l.folder.Detach(id))
		}
	}
	return err
}

// attach gives the router a pod that has been added.
func (l *localPods) attach(record router.Record) error {
	if err := l.detachOthers(); err != nil {
		return err
	}
	l.files.Lock()
	defer l.files.Unlock()
	return l.folder.Attach(record)
}
