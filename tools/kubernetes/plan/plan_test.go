package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"freeflow/kubernetes/cluster"
	"freeflow/kubernetes/pb"
)

// world is a cluster as the agent of n1 has it.
type world struct {
	Planner
	routers    []*cluster.Router
	nics       []*cluster.Nic
	policy     *pb.Policy
	namespaces map[string]*corev1.Namespace
	policies   []*networkingv1.NetworkPolicy
	services   []*corev1.Service
	slices     []*discoveryv1.EndpointSlice
	clock      int64
}

func newWorld() *world {
	w := &world{policy: &pb.Policy{AdmitsUnknownTenants: true}, namespaces: map[string]*corev1.Namespace{}}
	for i := 1; i <= 3; i++ {
		w.addRouter(fmt.Sprint("n", i), fmt.Sprintf("192.0.2.%d:7460", i))
	}
	return w
}

func (w *world) meta(namespace, name string) metav1.ObjectMeta {
	w.clock++
	return metav1.ObjectMeta{Namespace: namespace, Name: name, CreationTimestamp: metav1.NewTime(time.Unix(w.clock, 0))}
}

func (w *world) addRouter(name, address string) {
	w.routers = append(w.routers, &cluster.Router{ObjectMeta: w.meta("", name), Spec: cluster.RouterSpec{Address: address}})
}

func (w *world) join(namespace, tenant string) {
	w.namespaces[namespace] = &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace, Labels: map[string]string{cluster.TenantLabel: tenant}}}
}

// A pod's label `app` is its name.
func (w *world) addPod(namespace, name, node, address string) *cluster.Nic {
	if w.namespaces[namespace] == nil {
		w.join(namespace, "shop")
	}
	nic := &cluster.Nic{ObjectMeta: w.meta(namespace, fmt.Sprint("uid", w.clock)), Spec: cluster.NicSpec{
		Pod: name, Node: node, Tenant: cluster.TenantOf(w.namespaces[namespace]), Addresses: []string{address}, Labels: map[string]string{"app": name},
	}}
	w.nics = append(w.nics, nic)
	return nic
}

func (w *world) isolate(namespace, app string) {
	own := metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
	w.policies = append(w.policies, &networkingv1.NetworkPolicy{ObjectMeta: w.meta(namespace, app), Spec: networkingv1.NetworkPolicySpec{
		PodSelector: own, PolicyTypes: []networkingv1.PolicyType{"Ingress"},
		Ingress: []networkingv1.NetworkPolicyIngressRule{{From: []networkingv1.NetworkPolicyPeer{{PodSelector: &own}}}},
	}})
}

func in[T metav1.Object](objects []T) func(string) []T {
	return func(namespace string) []T {
		return slices.DeleteFunc(slices.Clone(objects), func(object T) bool { return object.GetNamespace() != namespace })
	}
}

func (w *world) plan() *State {
	return w.Plan(Inputs{
		Self: w.routers[0], Routers: w.routers, Nics: w.nics, Policy: w.policy,
		Namespace:  func(name string) *corev1.Namespace { return w.namespaces[name] },
		PoliciesIn: in(w.policies), ServicesIn: in(w.services), SlicesIn: in(w.slices),
	})
}

func (s *State) at(address string) *pb.Update_AddressChange {
	return s.addresses[addressKey{"shop", netip.MustParseAddr(address)}]
}

func (s *State) isIsolated(address string) bool {
	return s.at(address).Profiles[0].IngressIsolation != ""
}

func TestAPodsChangeIsOneAddressWhateverTheClustersSize(t *testing.T) {
	var sizes []int
	for _, pods := range []int{20, 2000} {
		w := newWorld()
		for i := range pods {
			w.addPod("shop", fmt.Sprint("app", i/10), "n2", fmt.Sprintf("10.0.%d.%d", i>>8, i&255))
			if i%10 == 0 {
				w.isolate("shop", fmt.Sprint("app", i/10))
			}
		}
		before := w.plan()
		relabelled := *w.nics[0]
		relabelled.Spec.Labels, w.nics[0] = map[string]string{"app": "app1"}, &relabelled
		update := w.plan().UpdateFrom(before)
		if len(update.Addresses) != 1 || update.Policy != nil || update.Hosts != nil {
			t.Fatal(update)
		}
		sizes = append(sizes, proto.Size(update))
	}
	if sizes[0] != sizes[1] {
		t.Error(sizes)
	}
}

func TestAChangedPolicyReachesPodsThatHaveNotChanged(t *testing.T) {
	w := newWorld()
	w.addPod("shop", "server", "n2", "10.0.0.1")
	open := w.plan()
	w.isolate("shop", "server")
	closed := w.plan()
	w.policies = nil
	if open.isIsolated("10.0.0.1") || !closed.isIsolated("10.0.0.1") || w.plan().isIsolated("10.0.0.1") {
		t.Error("a profile was kept")
	}
}

func TestAReusedAddressHasOnlyItsNewOwnersProfile(t *testing.T) {
	w := newWorld()
	w.isolate("shop", "new")
	w.addPod("shop", "old", "n2", "10.0.0.1")
	before := w.plan()
	w.addPod("shop", "new", "n3", "10.0.0.1")
	after := w.plan()
	changed := after.UpdateFrom(before).Addresses
	if len(changed) != 1 || len(changed[0].Profiles) != 1 || !after.isIsolated("10.0.0.1") || changed[0].Node != after.hosts["n3"].id {
		t.Error(changed)
	}
}

func TestANodeThatHasGoneTakesItsAddressesAlong(t *testing.T) {
	for name, leave := range map[string]func(*world){
		"deleted":  func(w *world) { w.routers = w.routers[:2] },
		"replaced": func(w *world) { w.addRouter("n4", "192.0.2.3:7460") },
	} {
		w := newWorld()
		w.addPod("shop", "server", "n3", "10.0.0.1")
		before := w.plan()
		leave(w)
		if update := w.plan().UpdateFrom(before); len(update.Hosts) != 1 || len(update.Addresses) != 1 || update.Addresses[0].Node != 0 {
			t.Error(name, update)
		}
	}
}

func (w *world) addService(namespace, front string, ready map[string]bool) {
	w.services = append(w.services, &corev1.Service{ObjectMeta: w.meta(namespace, front), Spec: corev1.ServiceSpec{
		ClusterIPs: []string{front}, ExternalIPs: []string{"10.0.0.1"}, Ports: []corev1.ServicePort{{Port: 80, Protocol: "TCP"}},
	}})
	slice := &discoveryv1.EndpointSlice{ObjectMeta: w.meta(namespace, front), Ports: []discoveryv1.EndpointPort{{Port: ptr.To[int32](7174)}}}
	slice.Labels = map[string]string{discoveryv1.LabelServiceName: front}
	for address, isReady := range ready {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{address}, Conditions: discoveryv1.EndpointConditions{Ready: &isReady},
		})
	}
	w.slices = append(w.slices, slice)
}

func TestAServiceLeadsFromItsClusterIPToReadyPodsOfItsOwnNamespace(t *testing.T) {
	w := newWorld()
	w.addPod("shop", "ready", "n2", "10.0.0.1")
	w.addPod("shop", "starting", "n2", "10.0.0.2")
	w.addPod("annex", "foreign", "n2", "10.0.0.3")
	w.addService("shop", "10.96.0.9", map[string]bool{"10.0.0.1": true, "10.0.0.2": false, "10.0.0.3": true, "10.0.0.4": true})
	w.addService("shop", "None", map[string]bool{"10.0.0.1": true})
	before := w.plan()
	wanted := &pb.Update_ServiceChange{
		Tenant: tenantID("shop"), Front: endpointOf(netip.MustParseAddrPort("10.96.0.9:80")),
		Backends: []*pb.Update_Endpoint{endpointOf(netip.MustParseAddrPort("10.0.0.1:7174"))},
	}
	if services := before.UpdateFrom(nil).Services; len(services) != 1 || !proto.Equal(services[0], wanted) {
		t.Error(services)
	}
	w.services = nil
	if services := w.plan().UpdateFrom(before).Services; len(services) != 1 || services[0].Backends != nil {
		t.Error(services)
	}
}

func TestAnAnnotationSetsOnlyTheRatesThatTheOperatorHasNot(t *testing.T) {
	w := newWorld()
	w.policy.Tenants = []*pb.TenantPolicy{{Name: "shop", Containers: []*pb.ContainerPolicy{{Name: "server", RateBps: proto.Uint64(5000)}}}}
	given := proto.CloneOf(w.policy)
	for _, nic := range []*cluster.Nic{w.addPod("shop", "server", "n1", "10.0.0.1"), w.addPod("annex", "server", "n1", "10.0.0.2")} {
		nic.Spec.Rate, nic.Spec.IngressRate = 9000, 7000
	}
	var got []string
	for _, c := range w.plan().Policy.Tenants[0].Containers {
		got = append(got, fmt.Sprint(c.Name, " ", c.GetRateBps(), c.GetIngressRateBps(), *c.Direct))
	}
	if !slices.Equal(got, []string{"server 5000 7000 false", "annex_server 9000 7000 false"}) || !proto.Equal(given, w.policy) {
		t.Error(got, w.policy)
	}
}

func TestLongNamesStayApartAndFit(t *testing.T) {
	long := strings.Repeat("x", 250)
	if a, b := ContainerName("shop", "annex", long+"a"), ContainerName("shop", "annex", long+"b"); a == b || len(a) != 63 {
		t.Error(a, b)
	}
}
