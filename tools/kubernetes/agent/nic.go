package agent

import (
	"fmt"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"freeflow/kubernetes/cluster"
	"freeflow/kubernetes/router"
)

const (
	// Every node keeps a copy of both.
	maxLabels     = 256
	maxNamedPorts = 256
	// The kubelet's bounds, in bits a second.
	leastRate = 1e3
	mostRate  = 1e15
)

// The parser's time grows with an exponent's value.
var shortQuantity = regexp.MustCompile(`^\+?[0-9.]{1,24}([a-zA-Z]{0,2}|[eE][+-]?[0-9]{1,2})$`)

func faultOf(pod *corev1.Pod, reason, message string) cluster.Fault {
	return cluster.Fault{Object: cluster.Pods.Reference(pod), Reason: reason, Message: "RDMA: " + message}
}

// nicOf returns nil for a pod that can have none.
func nicOf(pod *corev1.Pod, record router.Record, node string) (*cluster.Nic, []cluster.Fault) {
	nic := &cluster.Nic{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: string(pod.UID), OwnerReferences: cluster.Pods.AsOwner(pod)},
		Spec: cluster.NicSpec{
			Pod: pod.Name, Node: node, Tenant: record.Tenant, Addresses: record.Addresses,
			HostNetwork: pod.Spec.HostNetwork, Labels: pod.Labels, Ports: namedPortsOf(pod),
		},
	}
	if err := checkSize(pod); err != nil {
		return nil, []cluster.Fault{faultOf(pod, "TooLarge", err.Error())}
	}
	var faults []cluster.Fault
	for annotation, rate := range map[string]*int64{
		"kubernetes.io/egress-bandwidth": &nic.Spec.Rate, "kubernetes.io/ingress-bandwidth": &nic.Spec.IngressRate,
	} {
		text, given := pod.Annotations[annotation]
		if *rate = parseRate(text); given && *rate == 0 {
			faults = append(faults, faultOf(pod, "BadBandwidth",
				fmt.Sprintf("%s %.40q is ignored; write bits a second from 1k to 1P, such as 10G", annotation, text)))
		}
	}
	return nic, faults
}

func checkSize(pod *corev1.Pod) error {
	if len(pod.Labels) > maxLabels || len(namedPortsOf(pod)) > maxNamedPorts {
		return fmt.Errorf("a pod with a NIC may have %d labels and %d named ports; remove some", maxLabels, maxNamedPorts)
	}
	return nil
}

// As for a Service, a sidecar's ports count.
func namedPortsOf(pod *corev1.Pod) (ports []cluster.NamedPort) {
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c corev1.Container) bool { return c.RestartPolicy == nil })
	for _, container := range slices.Concat(pod.Spec.Containers, sidecars) {
		for _, port := range container.Ports {
			if port.Name != "" {
				ports = append(ports, cluster.NamedPort{Name: port.Name, Protocol: port.Protocol, Port: port.ContainerPort})
			}
		}
	}
	return ports
}

// parseRate returns 0 for what is no rate.
func parseRate(text string) int64 {
	if !shortQuantity.MatchString(text) {
		return 0
	}
	quantity, err := resource.ParseQuantity(text)
	if rate := quantity.AsApproximateFloat64(); err != nil || rate < leastRate || rate > mostRate {
		return 0
	}
	return quantity.Value()
}
