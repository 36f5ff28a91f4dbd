package netpol

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"freeflow/kubernetes/cluster"
	"freeflow/kubernetes/pb"
)

func podOf(namespace string, number int, labels map[string]string) Pod {
	return Pod{
		Nic:       &cluster.Nic{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}, Spec: cluster.NicSpec{Labels: labels}},
		Namespace: &corev1.Namespace{},
		Address:   netip.AddrFrom4([4]byte{10, 0, byte(number >> 8), byte(number)}),
	}
}

func policyOf(namespace, name string, spec networkingv1.NetworkPolicySpec) *networkingv1.NetworkPolicy {
	return &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: spec}
}

func app(name any) map[string]string { return map[string]string{"app": fmt.Sprint(name)} }

func podsOf(name any) networkingv1.NetworkPolicyPeer {
	return networkingv1.NetworkPolicyPeer{PodSelector: &metav1.LabelSelector{MatchLabels: app(name)}}
}

func admitting(namespace string, subject any, peers ...networkingv1.NetworkPolicyPeer) *networkingv1.NetworkPolicy {
	return policyOf(namespace, fmt.Sprint(subject), networkingv1.NetworkPolicySpec{
		PodSelector: metav1.LabelSelector{MatchLabels: app(subject)},
		PolicyTypes: []networkingv1.PolicyType{"Ingress"},
		Ingress:     []networkingv1.NetworkPolicyIngressRule{{From: peers}},
	})
}

type tenant []*Namespace

func tenantOf(policies ...*networkingv1.NetworkPolicy) (compiled tenant) {
	byNamespace := map[string][]*networkingv1.NetworkPolicy{}
	for _, policy := range policies {
		byNamespace[policy.Namespace] = append(byNamespace[policy.Namespace], policy)
	}
	for _, name := range slices.Sorted(maps.Keys(byNamespace)) {
		compiled = append(compiled, Compile(name, byNamespace[name]))
	}
	return compiled
}

// between judges as FindIsolation() in core/policy/profile.cc does.
func (t tenant) between(from, to Pod) func(corev1.Protocol, int32) bool {
	source, _ := ProfileOf(from, t)
	destination, _ := ProfileOf(to, t)
	return func(protocol corev1.Protocol, port int32) bool {
		fits := func(opening *pb.Profile_Opening) bool {
			return opening.Udp == (protocol == "UDP") && opening.First <= uint32(port) && uint32(port) <= opening.Last &&
				slices.Contains(source.Tags, opening.Tag)
		}
		return (source.EgressIsolation == "" || slices.ContainsFunc(destination.Egress, fits)) &&
			(destination.IngressIsolation == "" || slices.ContainsFunc(destination.Ingress, fits))
	}
}

func (t tenant) allows(from, to Pod) bool { return t.between(from, to)("TCP", 1) }

func (t tenant) reasons() (reasons []string) {
	for _, namespace := range t {
		for _, fault := range namespace.Faults {
			reasons = append(reasons, fault.Object.Namespace+"/"+fault.Object.Name+" "+fault.Reason)
		}
	}
	return reasons
}

func TestAThousandSmallApplicationsEachReachOnlyThemselves(t *testing.T) {
	var policies []*networkingv1.NetworkPolicy
	for i := range 1000 {
		policies = append(policies, admitting("shop", i, podsOf(i)))
	}
	shop := tenantOf(policies...)
	for i := range 1000 {
		client := podOf("shop", 1, app(i))
		if !shop.allows(client, podOf("shop", 2, app(i))) || shop.allows(client, podOf("shop", 3, app((i+1)%1000))) {
			t.Fatalf("application %d", i)
		}
	}
}

func TestASubnetThatCannotBeReadAllowsNothingAndLeavesTheOtherPeers(t *testing.T) {
	for _, block := range []networkingv1.IPBlock{
		{CIDR: "10.0.0.0/8", Except: []string{"10.0.000.0/24"}}, {CIDR: "10.0.0.0/8", Except: []string{"10.0.0.1"}},
		{CIDR: "10.0.0.0/8", Except: []string{"::ffff:10.0.0.0/120"}}, {CIDR: "010.0.0.0/8"}, {},
	} {
		shop := tenantOf(admitting("shop", "server", networkingv1.NetworkPolicyPeer{IPBlock: &block}, podsOf("friend")))
		server := podOf("shop", 9, app("server"))
		if shop.allows(podOf("shop", 1, nil), server) || !shop.allows(podOf("shop", 2, app("friend")), server) ||
			!slices.Equal(shop.reasons(), []string{"shop/server BadPeer"}) {
			t.Errorf("%v: %v", block, shop.reasons())
		}
	}
}

func TestASelectorThatCannotBeReadIsolatesItsNamespaceAndNoOther(t *testing.T) {
	both := tenantOf(admitting("shop", "not a value"))
	if both.allows(podOf("bank", 1, nil), podOf("shop", 2, nil)) || !both.allows(podOf("shop", 2, nil), podOf("bank", 1, nil)) ||
		!slices.Equal(both.reasons(), []string{"shop/not a value BadSelector"}) {
		t.Error(both.reasons())
	}
}

func TestANewPolicyOverTheLimitAllowsNothingAndOlderOnesStillDo(t *testing.T) {
	huge := admitting("shop", "huge", slices.Repeat([]networkingv1.NetworkPolicyPeer{podsOf("friend")}, MaxTerms/2-1)...)
	huge.CreationTimestamp.Time = time.Unix(1, 0)
	friend := podOf("shop", 1, app("friend"))
	if alone := tenantOf(huge); alone.reasons() != nil || !alone.allows(friend, podOf("shop", 2, app("huge"))) {
		t.Error("it is within the limit by itself")
	}
	shop := tenantOf(huge, admitting("shop", "server", podsOf("friend")))
	if shop.allows(friend, podOf("shop", 2, app("huge"))) || !shop.allows(friend, podOf("shop", 3, app("server"))) ||
		!slices.Equal(shop.reasons(), []string{"shop/huge TooLarge"}) {
		t.Error(shop.reasons())
	}
}

func TestOneNamespaceCannotCrowdAnothersRulesOutOfAProfile(t *testing.T) {
	var everybody []networkingv1.NetworkPolicyPeer
	for i := range 2 * MaxEntriesFromOwnNamespace {
		everybody = append(everybody, networkingv1.NetworkPolicyPeer{
			IPBlock: &networkingv1.IPBlock{CIDR: "0.0.0.0/0", Except: []string{fmt.Sprintf("11.0.%d.%d/32", i>>8, i&255)}},
		})
	}
	both := tenantOf(admitting("greedy", "x", everybody...), admitting("shop", "server", podsOf("friend")))
	friend := podOf("shop", 1, app("friend"))
	profile, overflowing := ProfileOf(friend, both)
	if len(profile.Tags) != MaxEntriesFromOtherNamespace+1 || !slices.Equal(overflowing, []string{"greedy"}) ||
		!both.allows(friend, podOf("shop", 2, app("server"))) {
		t.Error(len(profile.Tags), overflowing)
	}
}
