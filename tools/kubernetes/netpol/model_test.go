package netpol

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"freeflow/kubernetes/cluster"
)

// reading judges one packet by Kubernetes' own description of NetworkPolicies, with no tags.
type reading struct {
	from, to Pod
	protocol corev1.Protocol
	port     int32
}

func matches(selector *metav1.LabelSelector, set map[string]string) bool {
	parsed, _ := metav1.LabelSelectorAsSelector(selector)
	return selector == nil || parsed.Matches(labels.Set(set))
}

func isPeer(pod Pod, namespace string, peer networkingv1.NetworkPolicyPeer) bool {
	holds := func(subnet string) bool { return netip.MustParsePrefix(subnet).Contains(pod.Address) }
	if peer.IPBlock != nil {
		return holds(peer.IPBlock.CIDR) && !slices.ContainsFunc(peer.IPBlock.Except, holds)
	}
	return (peer.NamespaceSelector != nil || pod.Nic.Namespace == namespace) &&
		matches(peer.NamespaceSelector, pod.Namespace.Labels) && matches(peer.PodSelector, pod.Nic.Spec.Labels)
}

func (r reading) isPort(port networkingv1.NetworkPolicyPort) bool {
	switch {
	case *port.Protocol != r.protocol:
		return false
	case port.Port == nil:
		return true
	case port.Port.Type == intstr.String:
		return slices.Contains(r.to.Nic.Spec.Ports, cluster.NamedPort{Name: port.Port.StrVal, Protocol: r.protocol, Port: r.port})
	}
	return port.Port.IntVal <= r.port && r.port <= ptr.Deref(port.EndPort, port.Port.IntVal)
}

func (r reading) passes(policies []*networkingv1.NetworkPolicy, direction networkingv1.PolicyType, subject, other Pod) bool {
	isolated, allowed := false, false
	for _, policy := range policies {
		if policy.Namespace != subject.Nic.Namespace || !slices.Contains(policy.Spec.PolicyTypes, direction) ||
			!matches(&policy.Spec.PodSelector, subject.Nic.Spec.Labels) {
			continue
		}
		isolated = true
		consider := func(peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort) {
			isOther := func(peer networkingv1.NetworkPolicyPeer) bool { return isPeer(other, policy.Namespace, peer) }
			allowed = allowed || (peers == nil || slices.ContainsFunc(peers, isOther)) && (ports == nil || slices.ContainsFunc(ports, r.isPort))
		}
		if direction == networkingv1.PolicyTypeIngress {
			for _, rule := range policy.Spec.Ingress {
				consider(rule.From, rule.Ports)
			}
		} else {
			for _, rule := range policy.Spec.Egress {
				consider(rule.To, rule.Ports)
			}
		}
	}
	return allowed || !isolated
}

type dice struct{ *rand.Rand }

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func some[T any](d dice, most int, make func() T) (list []T) {
	for range d.IntN(most + 1) {
		list = append(list, make())
	}
	return list
}

func (d dice) labels() map[string]string {
	return oneOf(d, nil, map[string]string{"k": "a"}, map[string]string{"k": "b"}, map[string]string{"k": "a", "j": "b"})
}

func (d dice) selector() *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: oneOf(d, nil, d.labels()), MatchExpressions: some(d, 1, func() metav1.LabelSelectorRequirement {
		return oneOf(d, []metav1.LabelSelectorRequirement{
			{Key: "k", Operator: "In", Values: []string{"a", "b"}}, {Key: "k", Operator: "NotIn", Values: []string{"a"}},
			{Key: "j", Operator: "Exists"}, {Key: "j", Operator: "DoesNotExist"},
		}...)
	})}
}

func (d dice) peer() networkingv1.NetworkPolicyPeer {
	subnet := func() string { return fmt.Sprintf("10.0.0.%d/%d", d.IntN(8), 29+d.IntN(4)) }
	return oneOf(d, []networkingv1.NetworkPolicyPeer{
		{PodSelector: d.selector()}, {NamespaceSelector: d.selector()}, {PodSelector: d.selector(), NamespaceSelector: d.selector()},
		{IPBlock: &networkingv1.IPBlock{CIDR: oneOf(d, "0.0.0.0/0", "::/0", subnet()), Except: some(d, 2, subnet)}},
	}...)
}

func (d dice) protocol() corev1.Protocol {
	return oneOf(d, corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP)
}

func (d dice) port() networkingv1.NetworkPolicyPort {
	number := ptr.To(intstr.FromInt(1 + d.IntN(3)))
	port := oneOf(d, []networkingv1.NetworkPolicyPort{
		{}, {Port: number}, {Port: number, EndPort: ptr.To[int32](3)}, {Port: ptr.To(intstr.FromString("named"))},
	}...)
	port.Protocol = ptr.To(d.protocol())
	return port
}

func (d dice) policy(namespace string) *networkingv1.NetworkPolicy {
	return policyOf(namespace, fmt.Sprint(d.Uint32()), networkingv1.NetworkPolicySpec{
		PodSelector: *d.selector(),
		PolicyTypes: oneOf(d, [][]networkingv1.PolicyType{{"Ingress"}, {"Egress"}, {"Ingress", "Egress"}}...),
		Ingress: some(d, 2, func() networkingv1.NetworkPolicyIngressRule {
			return networkingv1.NetworkPolicyIngressRule{From: some(d, 2, d.peer), Ports: some(d, 2, d.port)}
		}),
		Egress: some(d, 2, func() networkingv1.NetworkPolicyEgressRule {
			return networkingv1.NetworkPolicyEgressRule{To: some(d, 2, d.peer), Ports: some(d, 2, d.port)}
		}),
	})
}

func (d dice) cluster() (pods []Pod, policies []*networkingv1.NetworkPolicy) {
	for _, name := range []string{"one", "two"} {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: d.labels()}}
		for range 4 {
			pod := podOf(name, len(pods), d.labels())
			pod.Namespace = namespace
			pod.Nic.Spec.Ports = some(d, 1, func() cluster.NamedPort {
				return cluster.NamedPort{Name: "named", Protocol: d.protocol(), Port: 1 + d.Int32N(4)}
			})
			pods = append(pods, pod)
		}
		policies = append(policies, some(d, 3, func() *networkingv1.NetworkPolicy { return d.policy(name) })...)
	}
	return pods, policies
}

func TestProfilesAllowExactlyWhatRandomPoliciesDo(t *testing.T) {
	verdicts := map[bool]int{}
	for seed := range uint64(300) {
		pods, policies := dice{rand.New(rand.NewPCG(seed, 0))}.cluster()
		tenant := tenantOf(policies...)
		for pair := range len(pods) * len(pods) {
			from, to := pods[pair/len(pods)], pods[pair%len(pods)]
			judge := tenant.between(from, to)
			// Port 0 stands for traffic that has none.
			for i := int32(0); i < 10 && from != to; i++ {
				r := reading{from, to, []corev1.Protocol{"TCP", "UDP"}[i%2], i / 2}
				wanted := r.passes(policies, "Egress", from, to) && r.passes(policies, "Ingress", to, from)
				if judge(r.protocol, r.port) != wanted {
					t.Fatalf("seed %d: %v to %v, %s %d: allowed is not %t", seed, from.Address, to.Address, r.protocol, r.port, wanted)
				}
				verdicts[wanted]++
			}
		}
	}
	if verdicts[true] < 20000 || verdicts[false] < 20000 {
		t.Errorf("the policies are one-sided: %v", verdicts)
	}
}
