package plan

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/proto"

	"freeflow/kubernetes/pb"
)

// UpdateFrom brings a router from an earlier state to this one, or with nil from any. It is one
// message, since a router that had half of a change could cut a connection that both states allow.
func (s *State) UpdateFrom(before *State) *pb.Update {
	update := &pb.Update{StartsOver: before == nil, Complete: true}
	if before == s {
		return update
	}
	if before == nil {
		before = &State{}
	}
	if !same(before.Policy, s.Policy) {
		update.Policy = s.Policy
	}
	if !same(before.elsewhere, s.elsewhere) {
		update.Elsewhere = s.elsewhere
	}
	update.Hosts = changes(before.hostChanges(), s.hostChanges(), same,
		func(gone *pb.Update_HostChange) *pb.Update_HostChange { return &pb.Update_HostChange{Node: gone.Node} })
	update.Addresses = changes(before.addresses, s.addresses, sameAddress,
		func(gone *pb.Update_AddressChange) *pb.Update_AddressChange {
			return &pb.Update_AddressChange{Tenant: gone.Tenant, Address: gone.Address}
		})
	update.Services = changes(before.services, s.services, same,
		func(gone *pb.Update_ServiceChange) *pb.Update_ServiceChange {
			return &pb.Update_ServiceChange{Tenant: gone.Tenant, Front: gone.Front, Udp: gone.Udp}
		})
	return update
}

func (s *State) hostChanges() map[uint64]*pb.Update_HostChange {
	hosts := map[uint64]*pb.Update_HostChange{}
	for name, host := range s.hosts {
		hosts[host.id] = &pb.Update_HostChange{Node: host.id, Name: fitName(name)}
	}
	return hosts
}

func changes[K comparable, V any](before, after map[K]*V, equal func(a, b *V) bool, removal func(*V) *V) (list []*V) {
	for key, now := range after {
		if was := before[key]; was == nil || !equal(was, now) {
			list = append(list, now)
		}
	}
	for key, was := range before {
		if after[key] == nil {
			list = append(list, removal(was))
		}
	}
	return list
}

func same[M interface {
	proto.Message
	comparable
}](a, b M) bool {
	return a == b || proto.Equal(a, b)
}

func sameAddress(a, b *pb.Update_AddressChange) bool {
	return a.Node == b.Node && bytes.Equal(a.OtherAddress, b.OtherAddress) && slices.EqualFunc(a.Profiles, b.Profiles, same)
}
