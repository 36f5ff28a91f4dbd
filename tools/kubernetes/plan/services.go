package plan

import (
	"bytes"
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"freeflow/kubernetes/cluster"
	"freeflow/kubernetes/pb"
)

// The most ports of one namespace's Services that RDMA-CM reaches, each counted for each backend.
const maxBackendsOfNamespace = 65536

type serviceKey struct {
	tenant string
	front  netip.AddrPort
	udp    bool
}

// servicesOf takes only cluster IPs, which the API server hands out, and only backends in the
// Service's own namespace. So no namespace can draw another's calls to itself.
func servicesOf(in Inputs, holders map[addressKey][]*cluster.Nic) map[serviceKey]*pb.Update_ServiceChange {
	backends := map[string]map[netip.Addr]string{} // by namespace, with their tenants
	for key, nics := range holders {
		for _, nic := range nics {
			if backends[nic.Namespace] == nil {
				backends[nic.Namespace] = map[netip.Addr]string{}
			}
			backends[nic.Namespace][key.address] = key.tenant
		}
	}
	table := serviceTable{changes: map[serviceKey]*pb.Update_ServiceChange{}}
	for namespace, tenants := range backends {
		services := map[string]*corev1.Service{}
		for _, service := range in.ServicesIn(namespace) {
			services[service.Name] = service
		}
		table.room = maxBackendsOfNamespace
		inOrder := slices.SortedFunc(slices.Values(in.SlicesIn(namespace)), func(a, b *discoveryv1.EndpointSlice) int {
			return cmp.Compare(a.Name, b.Name)
		})
		for _, slice := range inOrder {
			if service := services[slice.Labels[discoveryv1.LabelServiceName]]; service != nil {
				table.addSlice(service, slice, tenants)
			}
		}
	}
	for _, change := range table.changes {
		slices.SortFunc(change.Backends, func(a, b *pb.Update_Endpoint) int { return bytes.Compare(a.Address, b.Address) })
	}
	return table.changes
}

type serviceTable struct {
	changes map[serviceKey]*pb.Update_ServiceChange
	room    int
}

func (t *serviceTable) addSlice(service *corev1.Service, slice *discoveryv1.EndpointSlice, tenants map[netip.Addr]string) {
	targets := map[string]int32{}
	for _, port := range slice.Ports {
		targets[ptr.Deref(port.Name, "")] = ptr.Deref(port.Port, 0)
	}
	for _, endpoint := range slice.Endpoints {
		if len(endpoint.Addresses) == 0 || !ptr.Deref(endpoint.Conditions.Ready, true) {
			continue
		}
		address, _ := netip.ParseAddr(endpoint.Addresses[0])
		tenant, hasNic := tenants[address]
		for i := 0; hasNic && i < len(service.Spec.Ports) && t.room > 0; i++ {
			t.room--
			port := service.Spec.Ports[i]
			if target := targets[port.Name]; target != 0 && port.Protocol != corev1.ProtocolSCTP {
				t.add(tenant, service, port, netip.AddrPortFrom(address, uint16(target)))
			}
		}
	}
}

func (t *serviceTable) add(tenant string, service *corev1.Service, port corev1.ServicePort, backend netip.AddrPort) {
	for _, text := range service.Spec.ClusterIPs {
		front, err := netip.ParseAddr(text) // a headless Service has "None"
		if err != nil || front.Is4() != backend.Addr().Is4() {
			continue
		}
		key := serviceKey{tenant, netip.AddrPortFrom(front, uint16(port.Port)), port.Protocol == corev1.ProtocolUDP}
		if t.changes[key] == nil {
			t.changes[key] = &pb.Update_ServiceChange{Tenant: tenantID(tenant), Front: endpointOf(key.front), Udp: key.udp}
		}
		t.changes[key].Backends = append(t.changes[key].Backends, endpointOf(backend))
	}
}

func endpointOf(address netip.AddrPort) *pb.Update_Endpoint {
	return &pb.Update_Endpoint{Address: gidOf(address.Addr()), Port: uint32(address.Port())}
}
