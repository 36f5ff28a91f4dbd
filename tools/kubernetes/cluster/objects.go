// Package cluster is the agent's side of the API server, which is FreeFlow's store on Kubernetes.
package cluster

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// TenantLabel on a namespace names its tenant. Without it, the namespace's own name does.
	TenantLabel = "freeflow/tenant"
	// Name is that of the chart's ConfigMap, and of the agent in what it writes.
	Name = "freeflow"
)

// Kind is a kind of object, and where the API server has it.
type Kind struct {
	Resource schema.GroupVersionResource
	Name     string
}

func kind(group, resource, name string) Kind {
	return Kind{schema.GroupVersionResource{Group: group, Version: "v1", Resource: resource}, name}
}

var (
	ConfigMaps      = kind("", "configmaps", "ConfigMap")
	Events          = kind("", "events", "Event")
	Namespaces      = kind("", "namespaces", "Namespace")
	Nodes           = kind("", "nodes", "Node")
	Pods            = kind("", "pods", "Pod")
	Services        = kind("", "services", "Service")
	EndpointSlices  = kind("discovery.k8s.io", "endpointslices", "EndpointSlice")
	NetworkPolicies = kind("networking.k8s.io", "networkpolicies", "NetworkPolicy")
	TokenReviews    = kind("authentication.k8s.io", "tokenreviews", "TokenReview")
	AccessReviews   = kind("authorization.k8s.io", "subjectaccessreviews", "SubjectAccessReview")
	// chart/templates/definitions.yaml defines these two.
	Nics    = kind("rdma.freeflow", "nics", "Nic")
	Routers = kind("rdma.freeflow", "routers", "Router")
)

func (k Kind) apiVersion() string { return k.Resource.GroupVersion().String() }

// Reference names an object of this kind in an event.
func (k Kind) Reference(object metav1.Object) corev1.ObjectReference {
	return corev1.ObjectReference{
		APIVersion: k.apiVersion(), Kind: k.Name,
		Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(),
	}
}

// AsOwner makes the garbage collector delete another object along with this one.
func (k Kind) AsOwner(object metav1.Object) []metav1.OwnerReference {
	return []metav1.OwnerReference{
		{APIVersion: k.apiVersion(), Kind: k.Name, Name: object.GetName(), UID: object.GetUID()},
	}
}

// Nic is all that other nodes need to know of a pod, so no agent watches the cluster's pods. Its
// name is the pod's UID, and only the agent of the pod's node writes it.
type Nic struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              NicSpec `json:"spec"`
}

func (n *Nic) PodReference() corev1.ObjectReference {
	return Pods.Reference(&metav1.ObjectMeta{Namespace: n.Namespace, Name: n.Spec.Pod, UID: types.UID(n.Name)})
}

type NicSpec struct {
	Pod         string            `json:"pod"`
	Node        string            `json:"node"`
	Tenant      string            `json:"tenant"`
	Addresses   []string          `json:"addresses"`
	HostNetwork bool              `json:"hostNetwork,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	Ports       []NamedPort       `json:"ports,omitempty"`
	// From the pod's annotations, in bits a second.
	Rate        int64 `json:"rate,omitempty"`
	IngressRate int64 `json:"ingressRate,omitempty"`
}

type NamedPort struct {
	Name     string          `json:"name"`
	Protocol corev1.Protocol `json:"protocol"`
	Port     int32           `json:"port"`
}

// Router makes a node a member. It has the node's name.
type Router struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              RouterSpec `json:"spec"`
}

type RouterSpec struct {
	Address string `json:"address"`
	// What the tenants with a quota hold there: a Usage of ffo/client/records.proto.
	Usage []byte `json:"usage,omitempty"`
}

// TenantOf returns the tenant that the namespace's new pods join.
func TenantOf(namespace *corev1.Namespace) string {
	if tenant := namespace.Labels[TenantLabel]; tenant != "" {
		return tenant
	}
	return namespace.Name
}
