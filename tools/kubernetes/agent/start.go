package agent

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"freeflow/kubernetes/cluster"
	"freeflow/kubernetes/devices"
	"freeflow/kubernetes/pb"
	"freeflow/kubernetes/plan"
	"freeflow/kubernetes/router"
	"freeflow/kubernetes/runtime"
)

const (
	// With the time for which the hook waits for an agent, it is within the hook's own timeout.
	startTimeout       = 60 * time.Second
	startRetryInterval = 250 * time.Millisecond
)

// refusal is a failure that another try cannot mend.
type refusal struct{ error }

func (a *agent) findPod(sandbox runtime.Sandbox) (pod *corev1.Pod, tenant string) {
	pod, namespace := a.view.Pods.Get(sandbox.Namespace, sandbox.Name), a.view.Namespaces.Get("", sandbox.Namespace)
	if pod == nil || string(pod.UID) != sandbox.UID || namespace == nil {
		return nil, ""
	}
	return pod, cluster.TenantOf(namespace)
}

func (a *agent) checkAdmission(pod *corev1.Pod, tenant string) error {
	if devices.RailsOf(pod) == 0 {
		return fmt.Errorf("the pod has not asked for a NIC; give a container the limit `%s: 1`", devices.AllRails)
	}
	if !plan.Admits(a.policy.current(context.Background()), tenant) {
		return fmt.Errorf("the policy has no tenant %s; add it there, or give the namespace the label %s", tenant, cluster.TenantLabel)
	}
	return checkSize(pod)
}

// checkPod is runtime.Plugin's Check.
func (a *agent) checkPod(sandbox runtime.Sandbox) error {
	pod, tenant := a.findPod(sandbox)
	if pod == nil {
		return nil
	}
	_, err := assignedAddresses(pod, sandbox, a.Address.Addr())
	return errors.Join(a.checkAdmission(pod, tenant), err)
}

func (a *agent) onSandboxStopped(sandbox string) {
	if t := a.term.Load(); t != nil && t.pods.removeSandbox(sandbox) {
		a.view.Touch()
	}
}

// startPod answers the OCI hook, before the container's first instruction. By then this node's
// router has the pod's rules and rates, and the other nodes are being told of the pod.
func (t *term) startPod(ctx context.Context, request *pb.PodStart) (string, error) {
	sandbox, err := runtime.ParseSandbox(request.Pod)
	if err != nil {
		return "", err
	}
	if request.Finding != "" {
		if pod, _ := t.findPod(sandbox); pod != nil {
			t.reporter.Report(ctx, faultOf(pod, "BadImage", request.Finding))
		}
		return "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		id, err := t.tryToStart(ctx, sandbox, request.Addresses)
		if err == nil || errors.As(err, &refusal{}) {
			return id, err
		}
		select {
		case <-ctx.Done():
			return "", err
		case <-time.After(startRetryInterval):
		}
	}
}

func (t *term) tryToStart(ctx context.Context, sandbox runtime.Sandbox, found []*pb.PodStart_Address) (string, error) {
	if err := errors.Join(t.view.Check(), t.view.CatchUpOn(ctx, sandbox.Namespace, sandbox.Name)); err != nil {
		return "", err
	}
	pod, tenant := t.findPod(sandbox)
	if pod == nil || hasEnded(pod) {
		return "", refusal{errors.New("the API server has no such pod running on this node, and a static pod can have no NIC")}
	}
	// A pod's containers share its NIC.
	if t.pods.snapshot()[sandbox.UID].record.Sandbox != sandbox.ID {
		record, err := t.recordOf(pod, tenant, sandbox, found)
		if err != nil {
			return "", err
		}
		if err := t.pods.add(record, pod.Spec.HostNetwork); err != nil {
			return "", refusal{err}
		}
	}
	t.replan(ctx)
	local := t.pods.snapshot()[sandbox.UID]
	if local.nic == nil {
		return "", errors.New("the pod has just ended or changed")
	}
	if err := t.client.Apply(ctx, cluster.Nics, local.nic); err != nil {
		return "", fmt.Errorf("cannot tell the other nodes of the pod: %w", err)
	}
	if err := t.feed.AwaitRouter(ctx); err != nil {
		return "", err
	}
	return local.record.ID, t.pods.attach(local.record)
}

func (t *term) recordOf(pod *corev1.Pod, tenant string, sandbox runtime.Sandbox, found []*pb.PodStart_Address) (router.Record, error) {
	digest := sha256.Sum256([]byte(sandbox.UID + "/" + sandbox.ID))
	record := router.Record{
		ID: fmt.Sprintf("%x", digest[:16]), Name: plan.ContainerName(tenant, pod.Namespace, pod.Name), Tenant: tenant,
		Rails: devices.RailsOf(pod), Sandbox: sandbox.ID, Namespace: pod.Namespace, Pod: pod.Name, UID: sandbox.UID,
	}
	if err := t.checkAdmission(pod, tenant); err != nil {
		return record, refusal{err}
	}
	assigned, err := assignedAddresses(pod, sandbox, t.Address.Addr())
	if err != nil {
		return record, err
	}
	if record.Addresses, record.Interface, err = chooseAddresses(found, assigned); err != nil {
		return record, refusal{err}
	}
	return record, nil
}
