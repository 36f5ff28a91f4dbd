package plan

import (
	"cmp"
	"encoding/binary"
	"maps"
	"net/netip"
	"slices"

	"google.golang.org/protobuf/proto"

	"freeflow/kubernetes/cluster"
	"freeflow/kubernetes/pb"
)

type host struct {
	id    uint64 // as in ffo/base/names/node_address.h
	usage []byte
}

// A node may have the address of one that has died and has not been deleted yet.
func hostsOf(in Inputs) map[string]host {
	others := slices.SortedFunc(slices.Values(in.Routers), func(a, b *cluster.Router) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	hosts := map[string]host{}
	taken := map[uint64]bool{}
	for _, router := range append([]*cluster.Router{in.Self}, others...) {
		address, err := netip.ParseAddrPort(router.Spec.Address)
		if _, known := hosts[router.Name]; known || err != nil || !address.Addr().Is4() {
			continue
		}
		id := uint64(binary.BigEndian.Uint32(address.Addr().AsSlice()))<<16 | uint64(address.Port())
		if !taken[id] {
			taken[id] = true
			hosts[router.Name] = host{id, router.Spec.Usage}
		}
	}
	return hosts
}

func usageElsewhere(self string, hosts map[string]host) *pb.Usage {
	sums := map[uint64]*pb.Holdings{}
	for name, host := range hosts {
		var usage pb.Usage
		if name == self || proto.Unmarshal(host.usage, &usage) != nil {
			continue
		}
		for _, held := range usage.Tenants {
			sum := cmp.Or(sums[held.Tenant], &pb.Holdings{Tenant: held.Tenant})
			sum.Qps += held.Qps
			sum.Cqs += held.Cqs
			sum.Regions += held.Regions
			sum.MemoryBytes += held.MemoryBytes
			sums[held.Tenant] = sum
		}
	}
	elsewhere := &pb.Usage{}
	for _, tenant := range slices.Sorted(maps.Keys(sums)) {
		elsewhere.Tenants = append(elsewhere.Tenants, sums[tenant])
	}
	return elsewhere
}
