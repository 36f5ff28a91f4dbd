package netpol

import (
	"cmp"
	"math"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"freeflow/kubernetes/cluster"
	"freeflow/kubernetes/pb"
)

// The most tags and openings that one namespace can put in a pod's profile. They matter only to
// traffic with that namespace, so the rest can be left out at no cost to another.
const (
	MaxEntriesFromOwnNamespace   = 1024
	MaxEntriesFromOtherNamespace = 128
)

// Pod is a pod at one of its addresses.
type Pod struct {
	Nic       *cluster.Nic
	Namespace *corev1.Namespace
	Address   netip.Addr
}

// ProfileOf takes the namespaces of the pod's tenant. It also names those that had more to say
// about the pod than they may.
func ProfileOf(pod Pod, tenant []*Namespace) (profile *pb.Profile, overflowing []string) {
	profile = &pb.Profile{}
	for _, namespace := range tenant {
		b := builder{pod: pod, profile: profile, room: MaxEntriesFromOtherNamespace}
		if namespace.name == pod.Nic.Namespace {
			b.room = MaxEntriesFromOwnNamespace
			b.addAsSubject(namespace)
		}
		b.addAsPeer(namespace)
		if b.room < 0 {
			overflowing = append(overflowing, namespace.name)
		}
	}
	return profile, overflowing
}

// entry is a tag if its protocol is empty, and otherwise an opening.
type entry struct {
	tag         uint64
	protocol    corev1.Protocol
	first, last uint32
}

type builder struct {
	pod     Pod
	profile *pb.Profile
	room    int
	added   map[entry]bool
}

func (b *builder) addAsSubject(namespace *Namespace) {
	for _, policy := range namespace.policies {
		if !policy.subject.Matches(labels.Set(b.pod.Nic.Spec.Labels)) {
			continue
		}
		b.profile.IngressIsolation = cmp.Or(b.profile.IngressIsolation, policy.ingressIsolation)
		b.profile.EgressIsolation = cmp.Or(b.profile.EgressIsolation, policy.egressIsolation)
		for i := range policy.sources {
			b.open(&b.profile.Ingress, &policy.sources[i])
		}
		for i := range policy.targets {
			b.addTag(policy.targets[i].tag)
		}
	}
}

func (b *builder) addAsPeer(namespace *Namespace) {
	for i := range namespace.sources {
		if source := &namespace.sources[i]; source.selects(b.pod, namespace.name) {
			b.addTag(source.tag)
		}
	}
	for i := range namespace.targets {
		if target := &namespace.targets[i]; target.selects(b.pod, namespace.name) {
			b.open(&b.profile.Egress, target)
		}
	}
}

func (p *peer) selects(pod Pod, ownNamespace string) bool {
	if p.pods == nil {
		holds := func(subnet netip.Prefix) bool { return subnet.Contains(pod.Address) }
		return holds(p.block) && !slices.ContainsFunc(p.except, holds)
	}
	inReach := pod.Nic.Namespace == ownNamespace
	if p.namespaces != nil {
		inReach = p.namespaces.Matches(labels.Set(pod.Namespace.Labels))
	}
	return inReach && p.pods.Matches(labels.Set(pod.Nic.Spec.Labels))
}

// takes says whether the entry is new and there is room for it.
func (b *builder) takes(e entry) bool {
	if b.room < 0 || b.added[e] {
		return false
	}
	if b.added == nil {
		b.added = map[entry]bool{}
	}
	b.added[e] = true
	b.room--
	return b.room >= 0
}

func (b *builder) addTag(tag uint64) {
	if b.takes(entry{tag: tag}) {
		b.profile.Tags = append(b.profile.Tags, tag)
	}
}

func (b *builder) open(openings *[]*pb.Profile_Opening, to *peer) {
	for _, port := range to.ports {
		e, exists := b.resolve(port)
		e.tag = to.tag
		if exists && b.takes(e) {
			*openings = append(*openings, &pb.Profile_Opening{
				Tag: e.tag, Udp: e.protocol == corev1.ProtocolUDP, First: e.first, Last: e.last,
			})
		}
	}
}

// RDMA has nothing like SCTP.
func (b *builder) resolve(port networkingv1.NetworkPolicyPort) (e entry, exists bool) {
	e.protocol = corev1.ProtocolTCP
	if port.Protocol != nil {
		e.protocol = *port.Protocol
	}
	switch {
	case e.protocol != corev1.ProtocolTCP && e.protocol != corev1.ProtocolUDP:
		return e, false
	case port.Port == nil:
		e.last = math.MaxUint16
	case port.Port.Type == intstr.Int:
		e.first = uint32(port.Port.IntVal)
		e.last = uint32(*cmp.Or(port.EndPort, &port.Port.IntVal))
	default:
		ports := b.pod.Nic.Spec.Ports
		i := slices.IndexFunc(ports, func(named cluster.NamedPort) bool {
			return named.Name == port.Port.StrVal && named.Protocol == e.protocol
		})
		if i < 0 {
			return e, false
		}
		e.first, e.last = uint32(ports[i].Port), uint32(ports[i].Port)
	}
	return e, true
}
