package cluster

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/util/flowcontrol"
)

const (
	// The API server forgets an event after an hour.
	repeatInterval  = 20 * time.Minute
	eventsPerSecond = 2
	eventBurst      = 50
	eventsKept      = 8192
)

// Fault is something wrong with an object, which its owner can mend.
type Fault struct {
	Object  corev1.ObjectReference
	Reason  string
	Message string
}

// Reporter shows faults as events.
type Reporter struct {
	client   *Client
	reported *cache.LRUExpireCache
	// By namespace, so that one's faults keep no other's from being shown.
	limiters *cache.LRUExpireCache
}

func NewReporter(client *Client) *Reporter {
	return &Reporter{client, cache.NewLRUExpireCache(eventsKept), cache.NewLRUExpireCache(eventsKept)}
}

// Report may be called for as long as a fault lasts, and does not block. All nodes give a fault's
// event the same name, so there is one however many of them find the fault.
func (r *Reporter) Report(ctx context.Context, fault Fault) {
	if _, done := r.reported.Get(fault); done || !r.admits(fault.Object.Namespace) {
		return
	}
	r.reported.Add(fault, nil, repeatInterval)
	object, now := fault.Object, metav1.Now()
	slog.Warn(fault.Message, "kind", object.Kind, "namespace", object.Namespace, "name", object.Name)
	digest := sha256.Sum256([]byte(string(object.UID) + fault.Message))
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: object.Namespace, Name: fmt.Sprintf("%s.%x", Name, digest[:12])},
		InvolvedObject: object, Type: corev1.EventTypeWarning, Reason: fault.Reason, Message: fault.Message,
		Source: corev1.EventSource{Component: Name}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
	go func() {
		if err := r.client.Create(ctx, Events, event); err != nil && !apierrors.IsAlreadyExists(err) {
			r.reported.Add(fault, nil, time.Minute)
		}
	}()
}

func (r *Reporter) admits(namespace string) bool {
	limiter, found := r.limiters.Get(namespace)
	if !found {
		limiter = flowcontrol.NewTokenBucketRateLimiter(eventsPerSecond, eventBurst)
		r.limiters.Add(namespace, limiter, repeatInterval)
	}
	return limiter.(flowcontrol.RateLimiter).TryAccept()
}
