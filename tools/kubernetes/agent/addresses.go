package agent

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"freeflow/kubernetes/pb"
	"freeflow/kubernetes/runtime"
)

// CNI's name for the interface of the cluster's own network. Multus adds others.
const primaryInterface = "eth0"

var errAddressUnreported = errors.New("the pod may change its own address, so it gets its NIC once the kubelet has reported the real one")

// mayChangeAddresses leaves out privileged containers, which own the node anyway.
func mayChangeAddresses(pod *corev1.Pod) bool {
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	for _, ephemeral := range pod.Spec.EphemeralContainers {
		containers = append(containers, corev1.Container(ephemeral.EphemeralContainerCommon))
	}
	return slices.ContainsFunc(containers, func(container corev1.Container) bool {
		security := container.SecurityContext
		return security != nil && security.Capabilities != nil &&
			slices.ContainsFunc(security.Capabilities.Add, func(capability corev1.Capability) bool {
				name := strings.ToUpper(string(capability))
				return name == "ALL" || strings.HasSuffix(name, "NET_ADMIN")
			})
	})
}

// assignedAddresses returns those that the pod was given. It returns none if only its interface can
// say, which holds for a pod that cannot change that.
func assignedAddresses(pod *corev1.Pod, sandbox runtime.Sandbox, node netip.Addr) (assigned []string, err error) {
	switch {
	case pod.Spec.HostNetwork:
		assigned = []string{node.String()}
		for _, address := range pod.Status.HostIPs {
			assigned = append(assigned, address.IP)
		}
	case len(sandbox.Addresses) != 0:
		assigned = sandbox.Addresses
	case mayChangeAddresses(pod):
		for _, address := range pod.Status.PodIPs {
			assigned = append(assigned, address.IP)
		}
		if assigned == nil {
			return nil, errAddressUnreported
		}
	}
	return assigned, nil
}

// chooseAddresses takes at most one of each family, from those that the hook has found.
func chooseAddresses(found []*pb.PodStart_Address, assigned []string) (addresses []string, iface string, err error) {
	taken := map[bool]bool{}
	for _, candidate := range found {
		address, _ := netip.AddrFromSlice(candidate.Address)
		address = address.Unmap()
		fits := slices.Contains(assigned, address.String()) || assigned == nil && candidate.Interface == primaryInterface
		if !fits || taken[address.Is4()] {
			continue
		}
		taken[address.Is4()] = true
		addresses = append(addresses, address.String())
		if iface == "" || address.Is4() {
			iface = candidate.Interface
		}
	}
	if addresses == nil && assigned == nil {
		err = errors.New("the pod has no address on " + primaryInterface)
	} else if addresses == nil {
		err = fmt.Errorf("no interface of the pod has its address %s", assigned[0])
	}
	return addresses, iface, err
}
