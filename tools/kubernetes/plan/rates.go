package plan

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"freeflow/kubernetes/cluster"
	"freeflow/kubernetes/pb"
)

// Admits says whether the operator's policy lets that tenant's pods have a NIC.
func Admits(policy *pb.Policy, tenant string) bool {
	return policy.AdmitsUnknownTenants || findNamed(policy.Tenants, tenant) != nil
}

func findNamed[T interface{ GetName() string }](list []T, name string) (found T) {
	if i := slices.IndexFunc(list, func(item T) bool { return item.GetName() == name }); i >= 0 {
		return list[i]
	}
	return found
}

// withRates adds the rates of this node's pods to the operator's policy.
func withRates(operators *pb.Policy, own []*cluster.Nic) *pb.Policy {
	policy := operators
	slices.SortFunc(own, func(a, b *cluster.Nic) int { return cmp.Compare(a.Name, b.Name) })
	for _, nic := range own {
		if nic.Spec.Rate == 0 && nic.Spec.IngressRate == 0 || !Admits(operators, nic.Spec.Tenant) {
			continue
		}
		if policy == operators {
			policy = proto.CloneOf(operators)
		}
		tenant := findNamed(policy.Tenants, nic.Spec.Tenant)
		if tenant == nil {
			tenant = &pb.TenantPolicy{Name: nic.Spec.Tenant}
			policy.Tenants = append(policy.Tenants, tenant)
		}
		container := findNamed(tenant.Containers, nameOf(nic))
		if container == nil {
			container = &pb.ContainerPolicy{Name: nameOf(nic)}
			tenant.Containers = append(tenant.Containers, container)
		}
		limit(container, nic.Spec)
	}
	return policy
}

// The operator's own rates have the last word.
func limit(container *pb.ContainerPolicy, spec cluster.NicSpec) {
	if container.RateBps == nil && spec.Rate != 0 {
		container.RateBps = proto.Uint64(uint64(spec.Rate))
		if container.GetMinRateBps() > *container.RateBps {
			container.MinRateBps = container.RateBps
		}
	}
	if container.IngressRateBps == nil && spec.IngressRate != 0 {
		container.IngressRateBps = proto.Uint64(uint64(spec.IngressRate))
	}
	// The direct data path would pass both by.
	container.Direct = proto.Bool(false)
}
