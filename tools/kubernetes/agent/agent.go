// Package agent is a Kubernetes node's orchestrator. It puts the other packages together.
package agent

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"freeflow/kubernetes/cluster"
	"freeflow/kubernetes/health"
	"freeflow/kubernetes/lockfile"
	"freeflow/kubernetes/router"
	"freeflow/kubernetes/runtime"
)

const checkInterval = 50 * time.Millisecond

// Config has the flags in main.go.
type Config struct {
	Folder        router.Folder
	Pod           health.PodFolder
	Node          string
	Address       netip.AddrPort
	Namespace     string
	Generation    uint64
	Kubeconfig    string
	Tree          string
	NRISocket     string
	DevicePlugins string
	Metrics       string
	MaxPolicyAge  time.Duration
}

// The kubelet leaves folders there alone, and the agent can remove this one again.
func (c Config) builds() string { return filepath.Join(c.DevicePlugins, cluster.Name) }

type agent struct {
	Config
	client   *cluster.Client
	view     *cluster.View
	reporter *cluster.Reporter
	policy   *policySource
	plugin   *runtime.Plugin

	term   atomic.Pointer[term] // nil unless it runs the node
	hasLed atomic.Bool
}

// Run goes on after the context has ended while pods have NICs and no other agent has come.
func Run(terminating context.Context, config Config) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if err := config.Pod.NoteAgent(); err != nil {
		return err
	}
	client, err := cluster.Connect(config.Kubeconfig)
	if err != nil {
		return err
	}
	hook, err := runtime.InstallHook(config.Tree, config.builds())
	if err != nil {
		return err
	}
	a := &agent{Config: config, client: client, reporter: cluster.NewReporter(client)}
	a.view = cluster.Watch(ctx, client, config.Node, config.Namespace, config.MaxPolicyAge)
	a.policy = newPolicySource(config, a.view, a.reporter)
	a.plugin = &runtime.Plugin{Hook: hook, Folder: string(config.Folder), Check: a.checkPod, OnStopped: a.onSandboxStopped}
	a.plugin.Problem.Set(errors.New("it has not joined the container runtime yet"))
	go a.reportHealth(ctx)

	// An agent that cannot do the work leaves the node to the last one.
	if until(terminating, func() bool { return a.view.Check() == nil && a.policy.current(ctx) != nil }) {
		go a.plugin.Serve(ctx, config.NRISocket)
		if until(terminating, func() bool { return a.plugin.Problem.Get() == nil }) {
			err = a.stand(ctx, terminating)
		}
	}
	return errors.Join(err, a.leaveNothing(ctx, terminating))
}

// until is false if the context ends first.
func until(ctx context.Context, condition func() bool) bool {
	return wait.PollUntilContextCancel(ctx, checkInterval, true, func(context.Context) (bool, error) {
		return condition(), nil
	}) == nil
}

// stand runs the node whenever no later agent does.
func (a *agent) stand(ctx, terminating context.Context) error {
	candidate, err := newCandidate(a.Folder, a.Generation)
	if err != nil {
		return err
	}
	defer candidate.withdraw()
	context.AfterFunc(terminating, candidate.withdraw)
	for {
		var nodeLock *os.File
		if !until(terminating, func() bool { nodeLock = candidate.tryToLead(); return nodeLock != nil }) {
			return nil
		}
		slog.Info("this agent runs the node")
		leading, stepDown := context.WithCancel(ctx)
		go func() {
			defer stepDown()
			until(leading, func() bool { return candidate.hasSuccessor() || terminating.Err() != nil && a.isNeedless() })
		}()
		err := a.lead(leading)
		stepDown()
		nodeLock.Close()
		if err != nil || terminating.Err() != nil {
			return err
		}
		slog.Info("a later agent runs the node")
	}
}

func (a *agent) lead(ctx context.Context) error {
	var podLock *os.File
	if !until(ctx, func() bool { podLock, _ = lockfile.Try(a.Pod.LeadLock()); return podLock != nil }) {
		return nil
	}
	defer podLock.Close()
	if err := a.plugin.Hook.RemoveOldBuilds(); err != nil {
		return err
	}
	t := newTerm(ctx, a)
	a.term.Store(t)
	defer a.term.Store(nil)
	defer a.hasLed.Store(true)
	return t.run(ctx)
}

// Helm deletes the ConfigMap along with the DaemonSet.
func (a *agent) isUninstalled() bool { return a.policy.hasSeenOne() && a.view.ConfigMap() == nil }

func (a *agent) isNeedless() bool {
	t := a.term.Load()
	return t != nil && (a.isUninstalled() || t.pods.closeIfEmpty())
}

// leaveNothing clears the node if this pod is the last, and no other pod has a use for its files.
func (a *agent) leaveNothing(ctx, terminating context.Context) error {
	if terminating.Err() == nil || hasCandidates(a.Folder, "") || !a.isUninstalled() && len(a.Folder.RecordIDs()) != 0 {
		return nil
	}
	if nodeLock, err := lockfile.Try(a.Folder.OrchestratorLock()); err == nil {
		defer nodeLock.Close()
	} else if lockfile.IsHeld(a.Folder.OrchestratorLock()) {
		return nil
	}
	for _, id := range a.Folder.RecordIDs() {
		_ = a.Folder.Detach(id) // the whole folder goes
	}
	// After `helm uninstall` the object has gone, and so has the right to delete it.
	_ = a.client.Delete(ctx, cluster.Routers, "", a.Node)
	waiting, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	until(waiting, func() bool { return !lockfile.IsHeld(a.Folder.RouterLock()) })
	return errors.Join(os.RemoveAll(string(a.Folder)), os.RemoveAll(a.builds()))
}

// An agent that has handed over stays ready. Otherwise Kubernetes would delete its pod at once,
// before the next router had taken over.
func (a *agent) problem(ctx context.Context) error {
	t := a.term.Load()
	if t == nil && a.hasLed.Load() {
		return nil
	}
	a.policy.current(ctx)
	if err := cmp.Or(a.view.Check(), a.policy.problem.Get(), a.plugin.Problem.Get()); err != nil {
		return err
	}
	if t == nil {
		return errors.New("it waits for the last agent to hand the node over")
	}
	return t.problem(ctx)
}

func (a *agent) reportHealth(ctx context.Context) {
	said := "it is starting"
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		problem, text := a.problem(ctx), "it is ready"
		if problem != nil {
			text = problem.Error()
		}
		if text != said {
			slog.Info(text)
		}
		said = text
		if err := a.Pod.Agent().Write(problem); err != nil {
			slog.Error("cannot tell the kubelet's probes", "error", err)
		}
	}, time.Second/2)
}
