// Package netpol turns NetworkPolicies into the profiles that a router enforces
// (core/policy/profile.h). It does no I/O.
//
// Each distinct peer of a rule becomes a tag. The source of some traffic has the tag, and the
// destination has an opening for it, since a named port means what the destination says.
package netpol

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"freeflow/kubernetes/cluster"
)

// MaxTerms bounds the work that one namespace can make for each pod of its tenant. A term is a
// label or value in a selector, a subnet, or a pair of a peer and a port.
const MaxTerms = 16384

// Namespace is the compiled form of one namespace's NetworkPolicies.
type Namespace struct {
	Faults []cluster.Fault

	name     string
	policies []policy
	sources  []peer // of all ingress rules
	targets  []peer // of all egress rules
}

type policy struct {
	subject          labels.Selector
	ingressIsolation string
	egressIsolation  string
	sources          []peer
	targets          []peer
}

type peer struct {
	tag   uint64
	ports []networkingv1.NetworkPolicyPort

	// Either these, where nil stands for the policy's own namespace,
	namespaces labels.Selector
	pods       labels.Selector
	// or these.
	block  netip.Prefix
	except []netip.Prefix
}

// Compile never fails. Whatever it cannot take allows nothing, and is among the faults.
func Compile(name string, objects []*networkingv1.NetworkPolicy) *Namespace {
	n := &Namespace{name: name}
	// The oldest come first, so that a new one cannot push out those that work.
	objects = slices.SortedFunc(slices.Values(objects), func(a, b *networkingv1.NetworkPolicy) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	room := MaxTerms
	for _, object := range objects {
		if terms := termsOf(&object.Spec); terms <= room {
			room -= terms
			n.policies = append(n.policies, n.compile(object))
			continue
		}
		n.complain(object, "TooLarge", fmt.Sprintf("with it, the namespace's NetworkPolicies have over %d terms, "+
			"so it isolates all the namespace's pods and allows nothing; use fewer selectors, peers or ports", MaxTerms))
		n.policies = append(n.policies, isolating(object, labels.Everything()))
	}
	for _, compiled := range n.policies {
		n.sources = append(n.sources, compiled.sources...)
		n.targets = append(n.targets, compiled.targets...)
	}
	n.sources, n.targets = distinct(n.sources), distinct(n.targets)
	return n
}

func distinct(peers []peer) []peer {
	seen := map[uint64]bool{}
	return slices.DeleteFunc(peers, func(p peer) bool {
		defer func() { seen[p.tag] = true }()
		return seen[p.tag]
	})
}

func (n *Namespace) complain(object *networkingv1.NetworkPolicy, reason, message string) {
	n.Faults = append(n.Faults, cluster.Fault{
		Object: cluster.NetworkPolicies.Reference(object), Reason: reason, Message: "RDMA: " + message,
	})
}

func termsOfSelector(selector *metav1.LabelSelector) int {
	if selector == nil {
		return 0
	}
	terms := len(selector.MatchLabels)
	for _, expression := range selector.MatchExpressions {
		terms += max(1, len(expression.Values))
	}
	return terms
}

func termsOfRule(peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort) int {
	terms := max(1, len(peers)) * max(1, len(ports))
	for _, given := range peers {
		terms += termsOfSelector(given.PodSelector) + termsOfSelector(given.NamespaceSelector)
		if given.IPBlock != nil {
			terms += 1 + len(given.IPBlock.Except)
		}
	}
	return terms
}

func termsOf(spec *networkingv1.NetworkPolicySpec) int {
	terms := max(1, termsOfSelector(&spec.PodSelector))
	for _, rule := range spec.Ingress {
		terms += termsOfRule(rule.From, rule.Ports)
	}
	for _, rule := range spec.Egress {
		terms += termsOfRule(rule.To, rule.Ports)
	}
	return terms
}

func isolating(object *networkingv1.NetworkPolicy, subject labels.Selector) policy {
	isolation := func(direction networkingv1.PolicyType, end string) string {
		if !slices.Contains(object.Spec.PolicyTypes, direction) {
			return ""
		}
		return fmt.Sprintf("the NetworkPolicy %s/%s isolates the %s, and none allows this", object.Namespace, object.Name, end)
	}
	return policy{
		subject:          subject,
		ingressIsolation: isolation(networkingv1.PolicyTypeIngress, "destination"),
		egressIsolation:  isolation(networkingv1.PolicyTypeEgress, "source"),
	}
}

func (n *Namespace) compile(object *networkingv1.NetworkPolicy) policy {
	subject, err := metav1.LabelSelectorAsSelector(&object.Spec.PodSelector)
	if err != nil {
		n.complain(object, "BadSelector", fmt.Sprintf("it isolates all the namespace's pods and allows nothing: %.200v", err))
		return isolating(object, labels.Everything())
	}
	compiled := isolating(object, subject)
	for _, rule := range object.Spec.Ingress {
		if compiled.ingressIsolation != "" {
			compiled.sources = append(compiled.sources, n.peersOf(object, rule.From, rule.Ports, "")...)
		}
	}
	for _, rule := range object.Spec.Egress {
		// The destination has the opening, for all that have the tag. So other ports need another tag.
		if compiled.egressIsolation != "" {
			compiled.targets = append(compiled.targets, n.peersOf(object, rule.To, rule.Ports, "to "+describe(rule.Ports))...)
		}
	}
	return compiled
}

func describe(ports []networkingv1.NetworkPolicyPort) (text string) {
	for _, port := range ports {
		text += port.String()
	}
	return text
}

func (n *Namespace) peersOf(object *networkingv1.NetworkPolicy, given []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort, salt string) []peer {
	if len(given) == 0 {
		given = []networkingv1.NetworkPolicyPeer{{NamespaceSelector: &metav1.LabelSelector{}}}
	}
	if len(ports) == 0 {
		tcp, udp := corev1.ProtocolTCP, corev1.ProtocolUDP
		ports = []networkingv1.NetworkPolicyPort{{Protocol: &tcp}, {Protocol: &udp}}
	}
	saltDigest := sha256.Sum256([]byte(salt))
	var peers []peer
	for _, one := range given {
		compiled, err := peerOf(one)
		if err != nil {
			n.complain(object, "BadPeer", fmt.Sprintf("one of its peers allows nothing: %.200v", err))
			continue
		}
		digest := sha256.Sum256(append(saltDigest[:], n.name+"/"+one.String()...))
		compiled.tag, compiled.ports = binary.LittleEndian.Uint64(digest[:]), ports
		peers = append(peers, compiled)
	}
	return peers
}

func peerOf(given networkingv1.NetworkPolicyPeer) (compiled peer, err error) {
	if given.IPBlock != nil {
		for _, text := range append([]string{given.IPBlock.CIDR}, given.IPBlock.Except...) {
			// API servers take leading zeros, which programs read as decimal or as octal.
			subnet, err := netip.ParsePrefix(text)
			if err != nil || subnet.Addr().Is4In6() {
				return peer{}, fmt.Errorf("%.60q is ambiguous; write it as 10.1.0.0/16 or fd00:1::/64", text)
			}
			compiled.except = append(compiled.except, subnet)
		}
		compiled.block, compiled.except = compiled.except[0], compiled.except[1:]
		return compiled, nil
	}
	if given.PodSelector == nil && given.NamespaceSelector == nil {
		return peer{}, fmt.Errorf("it has no podSelector, namespaceSelector or ipBlock")
	}
	if given.NamespaceSelector != nil {
		if compiled.namespaces, err = metav1.LabelSelectorAsSelector(given.NamespaceSelector); err != nil {
			return peer{}, err
		}
	}
	compiled.pods, err = metav1.LabelSelectorAsSelector(cmp.Or(given.PodSelector, &metav1.LabelSelector{}))
	return compiled, err
}
