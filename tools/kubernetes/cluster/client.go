package cluster

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const requestTimeout = 10 * time.Second

// Client makes all its requests on one connection, so Ping also tests that of the watches.
type Client struct {
	rest    *rest.RESTClient
	objects *dynamic.DynamicClient
}

// Connect uses the pod's own account if kubeconfig is empty.
func Connect(kubeconfig string) (*Client, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("no way to the API server: %w", err)
	}
	config = dynamic.ConfigFor(config)
	config.UserAgent = Name
	config.QPS, config.Burst = 100, 1000 // a node may start all its pods at once
	connection, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, err
	}
	return &Client{connection, dynamic.New(connection)}, nil
}

func (c *Client) at(kind Kind, namespace string) dynamic.ResourceInterface {
	return c.objects.Resource(kind.Resource).Namespace(namespace)
}

// Ping fails too if the API server has lost its etcd.
func (c *Client) Ping(ctx context.Context) error {
	return c.rest.Get().AbsPath("/livez").Timeout(requestTimeout / 2).Do(ctx).Error()
}

func encode(kind Kind, object metav1.Object) (*unstructured.Unstructured, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return nil, err
	}
	fields["apiVersion"], fields["kind"] = kind.apiVersion(), kind.Name
	return &unstructured.Unstructured{Object: fields}, nil
}

func decode(from *unstructured.Unstructured, into any) error {
	return runtime.DefaultUnstructuredConverter.FromUnstructured(from.Object, into)
}

// Get reads an object that is in no namespace.
func (c *Client) Get(ctx context.Context, kind Kind, name string, into metav1.Object) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	found, err := c.at(kind, "").Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	return decode(found, into)
}

// Create leaves the server's answer in the object.
func (c *Client) Create(ctx context.Context, kind Kind, object metav1.Object) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	sent, err := encode(kind, object)
	if err != nil {
		return err
	}
	answer, err := c.at(kind, object.GetNamespace()).Create(ctx, sent, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	return decode(answer, object)
}

// Apply makes or changes the object. The server writes nothing if it is so already.
func (c *Client) Apply(ctx context.Context, kind Kind, object metav1.Object) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	sent, err := encode(kind, object)
	if err != nil {
		return err
	}
	options := metav1.ApplyOptions{FieldManager: Name, Force: true}
	_, err = c.at(kind, object.GetNamespace()).Apply(ctx, object.GetName(), sent, options)
	return err
}

func (c *Client) Delete(ctx context.Context, kind Kind, namespace, name string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return c.at(kind, namespace).Delete(ctx, name, metav1.DeleteOptions{})
}
