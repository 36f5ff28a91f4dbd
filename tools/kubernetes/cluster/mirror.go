package cluster

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

const (
	// The informer's own delay grows to a minute, for which new connections would wait.
	retryInterval = time.Second
	// A watch that has just begun may have yet to bring what was missed, or to be refused.
	settlingTime = 100 * time.Millisecond
)

// Mirror is a copy of the objects of one kind. A change replaces an object, so an object that has
// the same pointer is the same. Nobody may modify one.
type Mirror[T any] struct {
	client   *Client
	kind     Kind
	informer cache.SharedIndexInformer

	mutex         sync.Mutex
	latest        uint64 // of the resource versions that it has had
	watchingSince time.Time
	problem       error // why it is not watching
}

// newMirror calls onChange with the namespace of each object that has come, changed or gone.
func newMirror[T any](ctx context.Context, client *Client, kind Kind, namespace, fields string, onChange func(string)) *Mirror[T] {
	m := &Mirror[T]{client: client, kind: kind, problem: fmt.Errorf("no list of %s has come yet", kind.Resource.Resource)}
	source := client.at(kind, namespace)
	m.informer = cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.FieldSelector = fields
			var list runtime.Object
			err := m.persist(ctx, func() (err error) { list, err = source.List(ctx, options); return err })
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = fields
			var events watch.Interface
			if err := m.persist(ctx, func() (err error) { events, err = source.Watch(ctx, options); return err }); err != nil {
				return nil, err
			}
			m.setProblem(nil)
			return observedWatch{events, func() { m.setProblem(fmt.Errorf("the watch of %s has ended", kind.Resource.Resource)) }}, nil
		},
	}, &unstructured.Unstructured{}, 0, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})

	note := func(item any) {
		if gone, ok := item.(cache.DeletedFinalStateUnknown); ok {
			item = gone.Obj
		}
		object := item.(metav1.Object)
		m.mutex.Lock()
		m.latest = max(m.latest, versionOf(object.GetResourceVersion()))
		m.mutex.Unlock()
		onChange(object.GetNamespace())
	}
	// These fail only for an informer that has started.
	_ = m.informer.SetTransform(typed[T])
	_, _ = m.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: note, DeleteFunc: note, UpdateFunc: func(_, item any) { note(item) },
	})
	go m.informer.RunWithContext(ctx)
	return m
}

func typed[T any](item any) (any, error) {
	raw, ok := item.(*unstructured.Unstructured)
	if !ok {
		return item, nil
	}
	raw.SetManagedFields(nil)
	object := new(T)
	return object, decode(raw, object)
}

func versionOf(text string) uint64 {
	version, _ := strconv.ParseUint(text, 10, 64)
	return version
}

type observedWatch struct {
	watch.Interface
	onStop func()
}

func (w observedWatch) Stop() {
	w.onStop()
	w.Interface.Stop()
}

// persist repeats a request until it succeeds, or fails in a way that needs another list.
func (m *Mirror[T]) persist(ctx context.Context, request func() error) error {
	return wait.PollUntilContextCancel(ctx, retryInterval, true, func(context.Context) (bool, error) {
		err := request()
		if err == nil || apierrors.IsResourceExpired(err) || apierrors.IsGone(err) || apierrors.IsTimeout(err) {
			return true, err
		}
		m.setProblem(fmt.Errorf("cannot watch %s: %w", m.kind.Resource.Resource, err))
		return false, nil
	})
}

func (m *Mirror[T]) setProblem(err error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.problem, m.watchingSince = err, time.Now()
}

func (m *Mirror[T]) check() error {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.problem == nil && (!m.informer.HasSynced() || time.Since(m.watchingSince) < settlingTime) {
		return fmt.Errorf("the watch of %s is catching up", m.kind.Resource.Resource)
	}
	return m.problem
}

func cast[T any](items []any) []*T {
	objects := make([]*T, len(items))
	for i, item := range items {
		objects[i] = item.(*T)
	}
	return objects
}

func (m *Mirror[T]) All() []*T { return cast[T](m.informer.GetStore().List()) }

func (m *Mirror[T]) In(namespace string) []*T {
	items, _ := m.informer.GetIndexer().ByIndex(cache.NamespaceIndex, namespace) // it has that index
	return cast[T](items)
}

// Get returns nil if there is no such object.
func (m *Mirror[T]) Get(namespace, name string) *T {
	item, _, _ := m.informer.GetStore().GetByKey(cache.NewObjectName(namespace, name).String())
	object, _ := item.(*T)
	return object
}

// catchUp returns once the mirror has every change to the namespace's objects that the server had
// made before the call. With a name, it is about only that object.
func (m *Mirror[T]) catchUp(ctx context.Context, namespace, name string) error {
	var options metav1.ListOptions
	if name != "" {
		options.FieldSelector = "metadata.name=" + name
	}
	list, err := m.client.at(m.kind, namespace).List(ctx, options)
	if err != nil {
		return err
	}
	var newest uint64
	listed := map[string]bool{}
	for _, item := range list.Items {
		newest = max(newest, versionOf(item.GetResourceVersion()))
		listed[item.GetName()] = true
	}
	wasDeleted := func(item *T) bool {
		object := any(item).(metav1.Object)
		return (name == "" || name == object.GetName()) && !listed[object.GetName()] &&
			versionOf(object.GetResourceVersion()) <= versionOf(list.GetResourceVersion())
	}
	return wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true, func(context.Context) (bool, error) {
		m.mutex.Lock()
		latest := m.latest
		m.mutex.Unlock()
		return latest >= newest && !slices.ContainsFunc(m.In(namespace), wasDeleted), nil
	})
}
