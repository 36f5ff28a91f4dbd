package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"freeflow/kubernetes/cluster"
	"freeflow/kubernetes/devices"
	"freeflow/kubernetes/feed"
	"freeflow/kubernetes/health"
	"freeflow/kubernetes/metrics"
	"freeflow/kubernetes/plan"
)

// The kubelet waits for 30 s.
const admissionTimeout = 20 * time.Second

// term is the time for which an agent runs the node.
type term struct {
	*agent
	pods      *localPods
	feed      *feed.Feed
	offer     *devices.Offer
	publisher *publisher
	serving   health.Problem // of the metrics

	planning sync.Mutex
	planner  plan.Planner
}

func newTerm(ctx context.Context, a *agent) *term {
	t := &term{agent: a, pods: loadPods(a.Folder, a.Node)}
	t.publisher = newPublisher(t)
	t.offer = &devices.Offer{Folder: a.DevicePlugins, Cards: a.Folder.Cards, Admit: t.admit}
	t.offer.Problem.Set(errors.New("it has not offered its resources to the kubelet yet"))
	t.feed = feed.New(t.plan(ctx), a.view.CurrentFor)
	return t
}

func (t *term) run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	server := feed.Server{Feed: t.feed, StartPod: t.startPod, Problem: func() error {
		return cmp.Or(t.view.Check(), t.policy.problem.Get(), t.plugin.Problem.Get(), t.offer.Problem.Get(), t.publisher.problem.Get())
	}}
	group.Go(func() error { return server.Serve(ctx, t.Folder.OrchestratorSocket()) })
	for _, part := range []func(context.Context){t.follow, t.offer.Run, t.publisher.run, t.serveMetrics} {
		group.Go(func() error { part(ctx); return nil })
	}
	return group.Wait()
}

func (t *term) self() *cluster.Router {
	return &cluster.Router{ObjectMeta: metav1.ObjectMeta{Name: t.Node}, Spec: cluster.RouterSpec{Address: t.Address.String()}}
}

// This node's own NICs are taken as they should be, so a change to its pods needs no write first.
func (t *term) plan(ctx context.Context) *plan.State {
	remote := slices.DeleteFunc(t.view.Nics.All(), func(nic *cluster.Nic) bool { return nic.Spec.Node == t.Node })
	return t.planner.Plan(plan.Inputs{
		Self:       t.self(),
		Routers:    t.view.Routers.All(),
		Nics:       append(remote, t.pods.refresh(t.view.Pods)...),
		Policy:     t.policy.current(ctx),
		Namespace:  func(name string) *corev1.Namespace { return t.view.Namespaces.Get("", name) },
		PoliciesIn: t.view.Policies.In,
		ServicesIn: t.view.Services.In,
		SlicesIn:   t.view.Slices.In,
	})
}

func (t *term) replan(ctx context.Context) {
	t.planning.Lock()
	defer t.planning.Unlock()
	t.feed.Set(t.plan(ctx))
	t.publisher.wake()
}

// However busy the cluster is, planning takes at most half of a core.
func (t *term) follow(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-t.view.Changed:
		}
		start := time.Now()
		t.replan(ctx)
		time.Sleep(time.Since(start))
	}
}

// checkRouter is for a router that has nothing else to wait for.
func (t *term) checkRouter(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	return t.feed.AwaitRouter(ctx)
}

func (t *term) problem(ctx context.Context) error {
	return cmp.Or(t.checkRouter(ctx), t.offer.Problem.Get(), t.publisher.problem.Get(), t.serving.Get())
}

func (t *term) admit(ctx context.Context) (problem error) {
	ctx, cancel := context.WithTimeout(ctx, admissionTimeout)
	defer cancel()
	until(ctx, func() bool {
		problem = cmp.Or(t.view.Check(), t.plugin.Problem.Get(), t.checkRouter(ctx))
		return problem == nil
	})
	return problem
}

// A port that is taken is no reason to stop RDMA.
func (t *term) serveMetrics(ctx context.Context) {
	if t.Metrics == "" {
		return
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		t.serving.Set(nil)
		if err := metrics.Serve(ctx, t.Metrics, t.client, func() []byte { return t.page(ctx) }); err != nil {
			t.serving.Set(fmt.Errorf("cannot serve the metrics; give the chart's metrics.port another value: %w", err))
		}
	}, 5*time.Second)
}

// page has the router's metrics, and those of an orchestrator that mean something here.
func (t *term) page(ctx context.Context) []byte {
	routers, err := t.Folder.Metrics()
	if err != nil {
		slog.Warn("the router gives no metrics", "error", err)
		routers = nil
	}
	page, state := bytes.NewBuffer(routers), t.feed.State()
	family := func(name, help string) string {
		name = "freeflow_orchestrator_" + name
		fmt.Fprintf(page, "# HELP %s %s\n# TYPE %s gauge\n", name, help, name)
		return name
	}
	oneIfNil := map[bool]int{true: 1}
	fmt.Fprintln(page, family("store_up", "1 if it follows the API server's changes, and that takes its writes."),
		oneIfNil[cmp.Or(t.view.Check(), t.publisher.problem.Get()) == nil])
	fmt.Fprintln(page, family("policy_enforced", "1 if the chart's policy is valid, and this node's router has it."),
		oneIfNil[cmp.Or(t.policy.problem.Get(), t.checkRouter(ctx)) == nil])
	fmt.Fprintln(page, family("hosts", "Nodes in the cluster that have a router."), len(state.Hosts()))
	name := family("tenant_rate_bytes_per_second", "The tenant's rate in the policy, for the whole cluster.")
	for _, tenant := range state.Policy.Tenants {
		if tenant.RateBps != nil {
			fmt.Fprintf(page, "%s{tenant=%q} %d\n", name, tenant.Name, *tenant.RateBps/8)
		}
	}
	return page.Bytes()
}
