package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"freeflow/kubernetes/cluster"
	"freeflow/kubernetes/devices"
	"freeflow/kubernetes/health"
)

const (
	// Also the shortest time between two reports of a node's usage.
	publishInterval = time.Second
	// A container that has ended is shown as running for a moment.
	timeToShowMissingNic = 5 * time.Second
)

// publisher makes this node's objects in the API server, and its records, what they should be. It
// writes only what differs: one small object for a pod that starts, changes or ends.
type publisher struct {
	term    *term
	problem health.Problem
	woken   chan struct{}

	routerWrittenAt time.Time
	routerProblem   error
	lacksNicSince   map[string]time.Time
}

func newPublisher(t *term) *publisher {
	p := &publisher{term: t, woken: make(chan struct{}, 1)}
	p.problem.Set(errors.New("it has not joined the cluster yet"))
	p.wake()
	return p
}

func (p *publisher) wake() {
	select {
	case p.woken <- struct{}{}:
	default:
	}
}

func (p *publisher) run(ctx context.Context) {
	for ticks := time.Tick(publishInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		case <-p.woken:
		}
		if err := errors.Join(p.term.pods.detachOthers(), p.publishRouter(ctx), p.publishNics(ctx)); err != nil {
			p.problem.Set(fmt.Errorf("the other nodes' picture of this one is out of date: %.500w", err))
			time.Sleep(publishInterval / 4)
		} else {
			p.problem.Set(nil)
		}
		for _, fault := range slices.Concat(p.term.feed.State().Faults, p.faultsOfPods()) {
			p.term.reporter.Report(ctx, fault)
		}
	}
}

// The Node owns the object, so a node that is deleted stops being a member.
func (p *publisher) publishRouter(ctx context.Context) error {
	wanted, stored := p.term.self(), p.term.view.Routers.Get("", p.term.Node)
	if usage := p.term.feed.Usage(); usage != nil {
		wanted.Spec.Usage, _ = proto.Marshal(usage) // it has only numbers
	} else if stored != nil {
		wanted.Spec.Usage = stored.Spec.Usage
	}
	if stored != nil && stored.Spec.Address == wanted.Spec.Address && bytes.Equal(stored.Spec.Usage, wanted.Spec.Usage) {
		return nil
	}
	if time.Since(p.routerWrittenAt) < publishInterval*9/10 {
		return p.routerProblem
	}
	p.routerWrittenAt = time.Now()
	var node struct {
		metav1.ObjectMeta `json:"metadata"`
	}
	if p.routerProblem = p.term.client.Get(ctx, cluster.Nodes, p.term.Node, &node); p.routerProblem == nil {
		wanted.OwnerReferences = cluster.Nodes.AsOwner(&node)
		p.routerProblem = p.term.client.Apply(ctx, cluster.Routers, wanted)
	}
	return p.routerProblem
}

func (p *publisher) publishNics(ctx context.Context) (problem error) {
	// In this order, or a pod that has just started could lose its object.
	stored := p.term.view.Nics.All()
	pods := p.term.pods.snapshot()
	for _, nic := range stored {
		local, isKnown := pods[nic.Name]
		isWanted := isKnown && (local.nic != nil || local.from == nil)
		if nic.Spec.Node != p.term.Node || isWanted {
			continue
		}
		if err := p.term.client.Delete(ctx, cluster.Nics, nic.Namespace, nic.Name); !apierrors.IsNotFound(err) {
			problem = errors.Join(problem, err)
		}
	}
	for _, local := range pods {
		if local.nic == nil {
			continue
		}
		if was := p.term.view.Nics.Get(local.nic.Namespace, local.nic.Name); was != nil && equality.Semantic.DeepEqual(was.Spec, local.nic.Spec) {
			continue
		}
		// A namespace that is being deleted, or has a quota on objects, is not the node's problem.
		if err := p.term.client.Apply(ctx, cluster.Nics, local.nic); isOfNamespace(err) {
			p.term.reporter.Report(ctx, faultOf(local.from, "NotPublished", "other nodes cannot reach it: "+err.Error()))
		} else {
			problem = errors.Join(problem, err)
		}
	}
	return problem
}

func isOfNamespace(err error) bool {
	return apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) ||
		apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota")
}

func (p *publisher) faultsOfPods() (faults []cluster.Fault) {
	pods := p.term.pods.snapshot()
	for _, local := range pods {
		faults = append(faults, local.faults...)
	}
	lacking := map[string]time.Time{}
	for _, pod := range p.term.view.Pods.All() {
		uid := string(pod.UID)
		if _, hasNic := pods[uid]; hasNic || pod.DeletionTimestamp != nil || !devices.IsInUse(pod) {
			continue
		}
		lacking[uid] = cmp.Or(p.lacksNicSince[uid], time.Now())
		if time.Since(lacking[uid]) > timeToShowMissingNic {
			faults = append(faults, faultOf(pod, "NoNic", "it runs without its NIC, since FreeFlow was away from its node; start it again"))
		}
	}
	p.lacksNicSince = lacking
	return faults
}
