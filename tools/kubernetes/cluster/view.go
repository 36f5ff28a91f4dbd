package cluster

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
)

const (
	pingInterval        = 2 * time.Second
	pingIntervalInDoubt = 250 * time.Millisecond
)

// View is all that a node knows of the cluster, and how recently that was known to be current.
type View struct {
	Pods       *Mirror[corev1.Pod] // of this node
	Namespaces *Mirror[corev1.Namespace]
	Policies   *Mirror[networkingv1.NetworkPolicy]
	Services   *Mirror[corev1.Service]
	Slices     *Mirror[discoveryv1.EndpointSlice]
	Nics       *Mirror[Nic]
	Routers    *Mirror[Router]
	// Changed has a value after anything that may matter has changed.
	Changed chan struct{}

	namespace  string
	configMaps *Mirror[corev1.ConfigMap]
	maxAge     time.Duration

	mutex     sync.Mutex
	currentAt time.Time
	problem   error
}

// Watch starts to follow the cluster. The namespace is the chart's.
func Watch(ctx context.Context, client *Client, node, namespace string, maxAge time.Duration) *View {
	v := &View{Changed: make(chan struct{}, 1), namespace: namespace, maxAge: maxAge}
	always := func(string) { v.Touch() }
	v.Nics = newMirror[Nic](ctx, client, Nics, "", "", always)
	// A namespace's first NIC is a change itself, and so is each step of a pod on this node.
	withNics := func(namespace string) {
		if len(v.Nics.In(namespace)) != 0 {
			v.Touch()
		}
	}
	v.Routers = newMirror[Router](ctx, client, Routers, "", "", always)
	v.Pods = newMirror[corev1.Pod](ctx, client, Pods, "", "spec.nodeName="+node, always)
	v.Namespaces = newMirror[corev1.Namespace](ctx, client, Namespaces, "", "", always)
	v.configMaps = newMirror[corev1.ConfigMap](ctx, client, ConfigMaps, namespace, "metadata.name="+Name, always)
	v.Policies = newMirror[networkingv1.NetworkPolicy](ctx, client, NetworkPolicies, "", "", always)
	v.Services = newMirror[corev1.Service](ctx, client, Services, "", "", withNics)
	v.Slices = newMirror[discoveryv1.EndpointSlice](ctx, client, EndpointSlices, "", "", withNics)
	go v.ping(ctx, client)
	return v
}

// Touch reports a change that the API server has no part in.
func (v *View) Touch() {
	select {
	case v.Changed <- struct{}{}:
	default:
	}
}

// ConfigMap returns the chart's, or nil.
func (v *View) ConfigMap() *corev1.ConfigMap { return v.configMaps.Get(v.namespace, Name) }

// A watch on a dead connection is silent, so only an answer from the server shows that nothing was
// missed.
func (v *View) ping(ctx context.Context, client *Client) {
	for ctx.Err() == nil {
		asked := time.Now()
		problem := cmp.Or(client.Ping(ctx), v.Nics.check(), v.Routers.check(), v.Pods.check(),
			v.Namespaces.check(), v.configMaps.check(), v.Policies.check(), v.Services.check(), v.Slices.check())
		wasStale := v.CurrentFor() == 0
		v.mutex.Lock()
		v.problem = problem
		if problem == nil {
			v.currentAt = asked
		}
		v.mutex.Unlock()
		if problem != nil {
			time.Sleep(pingIntervalInDoubt)
			continue
		}
		if wasStale {
			v.Touch()
		}
		time.Sleep(pingInterval)
	}
}

// CurrentFor says how much longer the view counts as current without news.
func (v *View) CurrentFor() time.Duration {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	return max(0, time.Until(v.currentAt.Add(v.maxAge)))
}

// Check fails while the view does not count as current.
func (v *View) Check() error {
	if v.CurrentFor() > 0 {
		return nil
	}
	v.mutex.Lock()
	defer v.mutex.Unlock()
	return fmt.Errorf("this node is out of touch with the API server, so new RDMA connections wait: %w",
		cmp.Or(v.problem, context.DeadlineExceeded))
}

// CatchUpOn returns once the view has the pod, its namespace, that namespace's NetworkPolicies and
// the operator's policy, as they were at the call or later. Each has a watch of its own, so a pod
// could otherwise overtake a policy that was made before it.
func (v *View) CatchUpOn(ctx context.Context, namespace, pod string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return v.Pods.catchUp(ctx, namespace, pod) })
	group.Go(func() error { return v.Namespaces.catchUp(ctx, "", namespace) })
	group.Go(func() error { return v.Policies.catchUp(ctx, namespace, "") })
	group.Go(func() error { return v.configMaps.catchUp(ctx, v.namespace, Name) })
	return group.Wait()
}
