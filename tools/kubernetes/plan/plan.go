// Package plan works out what a node's router must know, from what its agent knows of the cluster.
// It does no I/O. Every node's router has the profiles of all pods and judges both ends of a
// connection, so one node that is behind lets nothing through to a node that is not.
package plan

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"freeflow/kubernetes/cluster"
	"freeflow/kubernetes/pb"
)

// Inputs has objects that are never modified, so a Planner reuses what it made from the same ones.
type Inputs struct {
	Self    *cluster.Router
	Routers []*cluster.Router
	Nics    []*cluster.Nic
	Policy  *pb.Policy // the operator's

	Namespace  func(name string) *corev1.Namespace
	PoliciesIn func(namespace string) []*networkingv1.NetworkPolicy
	ServicesIn func(namespace string) []*corev1.Service
	SlicesIn   func(namespace string) []*discoveryv1.EndpointSlice
}

// State is never modified either.
type State struct {
	Policy *pb.Policy
	// Those that concern this node's pods.
	Faults []cluster.Fault

	hosts     map[string]host // by the node's name
	nics      []*cluster.Nic  // of those nodes
	addresses map[addressKey]*pb.Update_AddressChange
	services  map[serviceKey]*pb.Update_ServiceChange
	elsewhere *pb.Usage
}

// Planner is for one goroutine at a time.
type Planner struct {
	profiles profileCache
}

func (p *Planner) Plan(in Inputs) *State {
	in.Namespace = unchanging(in.Namespace)
	state := &State{hosts: hostsOf(in)}
	var own []*cluster.Nic
	for _, nic := range in.Nics {
		if _, isMember := state.hosts[nic.Spec.Node]; isMember && in.Namespace(nic.Namespace) != nil {
			state.nics = append(state.nics, nic)
		}
		if nic.Spec.Node == in.Self.Name {
			own = append(own, nic)
		}
	}
	holders := holdersOf(state.nics, in.Self.Name)
	state.addresses, state.Faults = p.profiles.describe(in, state.hosts, holders)
	state.services = servicesOf(in, holders)
	state.Policy = withRates(in.Policy, own)
	state.elsewhere = usageElsewhere(in.Self.Name, state.hosts)
	return state
}

// unchanging keeps a namespace from changing in the course of one plan.
func unchanging(lookUp func(string) *corev1.Namespace) func(string) *corev1.Namespace {
	seen := map[string]*corev1.Namespace{}
	return func(name string) *corev1.Namespace {
		if _, found := seen[name]; !found {
			seen[name] = lookUp(name)
		}
		return seen[name]
	}
}

// Containers lists the pods as `freeflow status` and `freeflow explain` take them.
func (s *State) Containers() (containers []*pb.Container) {
	for _, nic := range s.nics {
		container := &pb.Container{Node: s.hosts[nic.Spec.Node].id, Tenant: nic.Spec.Tenant, Name: nameOf(nic)}
		for _, address := range addressesOf(nic) {
			container.Addresses = append(container.Addresses, &pb.Subnet{Address: gidOf(address)})
		}
		containers = append(containers, container)
	}
	return containers
}

func (s *State) Hosts() (hosts []*pb.Host) {
	for _, name := range slices.Sorted(maps.Keys(s.hosts)) {
		hosts = append(hosts, &pb.Host{Node: s.hosts[name].id, Name: fitName(name)})
	}
	return hosts
}

// ContainerName is the pod's name in the policy and in the output of `freeflow`. No name in
// Kubernetes has an underscore, so a pod cannot take the name of another namespace's pod.
func ContainerName(tenant, namespace, pod string) string {
	if namespace == tenant {
		return fitName(pod)
	}
	return fitName(namespace + "_" + pod)
}

func nameOf(nic *cluster.Nic) string {
	return ContainerName(nic.Spec.Tenant, nic.Namespace, nic.Spec.Pod)
}

// As FitName() in tools/freeflow/engines/attachment.cc.
func fitName(name string) string {
	if len(name) <= 63 {
		return name
	}
	digest := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s-%x", name[:46], digest[:8])
}

// As TenantIdOf() in ffo/base/names/names.cc.
func tenantID(name string) uint64 {
	digest := sha256.Sum256([]byte(name))
	return binary.LittleEndian.Uint64(digest[:])
}

func gidOf(address netip.Addr) []byte {
	gid := address.As16()
	return gid[:]
}

func addressesOf(nic *cluster.Nic) (addresses []netip.Addr) {
	for _, text := range nic.Spec.Addresses {
		if address, err := netip.ParseAddr(text); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
