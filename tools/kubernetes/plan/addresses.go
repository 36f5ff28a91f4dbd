package plan

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"

	"freeflow/kubernetes/cluster"
	"freeflow/kubernetes/netpol"
	"freeflow/kubernetes/pb"
)

type addressKey struct {
	tenant  string
	address netip.Addr
}

// holdersOf says which pods have each address. Only pods on a node's network share one. Otherwise
// it is this node's pod or the newest, since the last owner's NIC may outlive its node.
func holdersOf(nics []*cluster.Nic, self string) map[addressKey][]*cluster.Nic {
	holders := make(map[addressKey][]*cluster.Nic, len(nics))
	for _, nic := range nics {
		for _, address := range addressesOf(nic) {
			key := addressKey{nic.Spec.Tenant, address}
			holders[key] = append(holders[key], nic)
		}
	}
	remoteness := func(nic *cluster.Nic) int {
		if nic.Spec.Node == self {
			return 0
		}
		return 1
	}
	for key, rivals := range holders {
		slices.SortFunc(rivals, func(a, b *cluster.Nic) int {
			return cmp.Or(remoteness(a)-remoteness(b), b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
		})
		first := rivals[0]
		holders[key] = slices.DeleteFunc(rivals, func(nic *cluster.Nic) bool {
			return nic != first && !(first.Spec.HostNetwork && nic.Spec.HostNetwork && nic.Spec.Node == first.Spec.Node)
		})
	}
	return holders
}

// profileCache has what the last plan made, so that a pod's change costs one profile.
type profileCache struct {
	namespaces map[string]compiled
	tenants    map[string]*tenant
}

type compiled struct {
	from []*networkingv1.NetworkPolicy
	*netpol.Namespace
}

type tenant struct {
	namespaces []*netpol.Namespace // that have NetworkPolicies
	profiles   map[netpol.Pod]profile
	before     map[netpol.Pod]profile
}

type profile struct {
	*pb.Profile
	overflowing []string
}

// refresh compiles the NetworkPolicies that have changed, of the namespaces that have a NIC.
func (c *profileCache) refresh(in Inputs, withNics map[string]bool) {
	namespaces, tenants := map[string]compiled{}, map[string]*tenant{}
	for _, name := range slices.Sorted(maps.Keys(withNics)) {
		tenantName := cluster.TenantOf(in.Namespace(name))
		if tenants[tenantName] == nil {
			tenants[tenantName] = &tenant{profiles: map[netpol.Pod]profile{}}
		}
		objects := in.PoliciesIn(name)
		if len(objects) == 0 {
			continue
		}
		slices.SortFunc(objects, func(a, b *networkingv1.NetworkPolicy) int { return cmp.Compare(a.Name, b.Name) })
		namespace := c.namespaces[name]
		if !slices.Equal(namespace.from, objects) {
			namespace = compiled{objects, netpol.Compile(name, objects)}
		}
		namespaces[name] = namespace
		tenants[tenantName].namespaces = append(tenants[tenantName].namespaces, namespace.Namespace)
	}
	for name, now := range tenants {
		if before := c.tenants[name]; before != nil && slices.Equal(before.namespaces, now.namespaces) {
			now.before = before.profiles
		}
	}
	c.namespaces, c.tenants = namespaces, tenants
}

// The pod is in the tenant that it started in, whose NetworkPolicies are no longer its namespace's.
const hasMoved = "the pod's namespace has moved to another tenant, so the pod has no RDMA; start it again"

var profileOfMoved = &pb.Profile{IngressIsolation: hasMoved, EgressIsolation: hasMoved}

func (c *profileCache) profileOf(pod netpol.Pod) profile {
	if cluster.TenantOf(pod.Namespace) != pod.Nic.Spec.Tenant {
		return profile{Profile: profileOfMoved}
	}
	tenant := c.tenants[pod.Nic.Spec.Tenant]
	made, found := tenant.before[pod]
	if !found {
		made.Profile, made.overflowing = netpol.ProfileOf(pod, tenant.namespaces)
	}
	tenant.profiles[pod] = made
	return made
}

func (c *profileCache) describe(in Inputs, hosts map[string]host, holders map[addressKey][]*cluster.Nic) (map[addressKey]*pb.Update_AddressChange, []cluster.Fault) {
	withNics := map[string]bool{} // true if one of them is on this node
	for _, nics := range holders {
		for _, nic := range nics {
			withNics[nic.Namespace] = withNics[nic.Namespace] || nic.Spec.Node == in.Self.Name
		}
	}
	c.refresh(in, withNics)
	var faults []cluster.Fault
	for name, namespace := range c.namespaces {
		if withNics[name] {
			faults = append(faults, namespace.Faults...)
		}
	}

	addresses := make(map[addressKey]*pb.Update_AddressChange, len(holders))
	for key, nics := range holders {
		change := &pb.Update_AddressChange{Tenant: tenantID(key.tenant), Address: gidOf(key.address), Node: hosts[nics[0].Spec.Node].id}
		for _, other := range addressesOf(nics[0]) {
			if other.Is4() != key.address.Is4() {
				change.OtherAddress = gidOf(other)
			}
		}
		for _, nic := range nics {
			made := c.profileOf(netpol.Pod{Nic: nic, Namespace: in.Namespace(nic.Namespace), Address: key.address})
			change.Profiles = append(change.Profiles, made.Profile)
			if nic.Spec.Node == in.Self.Name {
				faults = append(faults, made.faultsOf(nic)...)
			}
		}
		addresses[key] = change
	}
	return addresses, faults
}

func (p profile) faultsOf(nic *cluster.Nic) (faults []cluster.Fault) {
	pod := nic.PodReference()
	if p.Profile == profileOfMoved {
		faults = append(faults, cluster.Fault{Object: pod, Reason: "TenantChanged", Message: hasMoved})
	}
	for _, namespace := range p.overflowing {
		faults = append(faults, cluster.Fault{Object: pod, Reason: "TooManyRules", Message: fmt.Sprintf(
			"RDMA: too many different peers and ports in the NetworkPolicies of the namespace %s apply to this pod, "+
				"so the newest allow nothing; merge some", namespace)})
	}
	return faults
}
