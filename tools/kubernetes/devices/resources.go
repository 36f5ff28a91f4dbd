// Package devices offers the node's rails to the kubelet as resources that pods ask for.
package devices

import (
	"math"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
)

// AllRails gives a pod a device for each of its node's cards.
const AllRails corev1.ResourceName = "freeflow/nic"

const maxRails = 16

// OneRail gives a pod the device of that card.
func OneRail(rail int) corev1.ResourceName {
	return corev1.ResourceName("freeflow/rail" + strconv.Itoa(rail))
}

func railsOf(container corev1.Container) (rails uint32) {
	asksFor := func(resource corev1.ResourceName) bool {
		quantity := container.Resources.Limits[resource]
		return quantity.Sign() > 0
	}
	if asksFor(AllRails) {
		return math.MaxUint32
	}
	for rail := range maxRails {
		if asksFor(OneRail(rail)) {
			rails |= 1 << rail
		}
	}
	return rails
}

// RailsOf has a bit for each rail that any of the pod's containers asks for.
func RailsOf(pod *corev1.Pod) (rails uint32) {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		rails |= railsOf(container)
	}
	return rails
}

// IsInUse says whether a container that asks for a rail is running.
func IsInUse(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool {
		return status.State.Running != nil && slices.ContainsFunc(pod.Spec.Containers, func(container corev1.Container) bool {
			return container.Name == status.Name && railsOf(container) != 0
		})
	})
}
