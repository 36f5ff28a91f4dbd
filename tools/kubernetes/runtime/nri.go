package runtime

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"

	"freeflow/kubernetes/health"
)

const (
	// Annotation is on each container that the device plugin has given a NIC. It proves nothing: the
	// agent goes by the pod's resources.
	Annotation = "freeflow/nic"

	hookTimeoutSeconds = 100
	redialInterval     = 250 * time.Millisecond
)

// Sandbox is a pod as the runtime has it. The hook passes it back to whichever agent runs the node.
type Sandbox struct {
	ID        string
	Namespace string
	Name      string
	UID       string
	// containerd 1.7 does not tell.
	Addresses []string
}

func ParseSandbox(text string) (sandbox Sandbox, err error) {
	err = json.Unmarshal([]byte(text), &sandbox)
	return sandbox, err
}

// Plugin is an NRI plugin. The runtime gives it two seconds for each call, and calls it for every
// pod, so it never waits for anything. The hook does the waiting.
type Plugin struct {
	Hook   Hook
	Folder string // the router's
	// Check says why the pod can have no NIC now, if that is known already. The kubelet then tries
	// again, whereas a hook that fails counts as a failure of the container.
	Check func(Sandbox) error
	// OnStopped is called before the sandbox's addresses are freed.
	OnStopped func(sandbox string)
	Problem   health.Problem
}

// Serve connects again whenever the runtime restarts.
func (p *Plugin) Serve(ctx context.Context, socket string) {
	for ; ctx.Err() == nil; time.Sleep(redialInterval) {
		plugin, err := stub.New(p, stub.WithPluginName("freeflow"), stub.WithPluginIdx("50"), stub.WithSocketPath(socket))
		if err == nil {
			err = plugin.Run(ctx)
		}
		p.Problem.Set(fmt.Errorf("the container runtime does not answer at %s; see that it has NRI on: %w",
			socket, cmp.Or(err, errors.New("it hung up"))))
	}
}

func (p *Plugin) Synchronize(context.Context, []*api.PodSandbox, []*api.Container) ([]*api.ContainerUpdate, error) {
	p.Problem.Set(nil)
	return nil, nil
}

func (p *Plugin) CreateContainer(_ context.Context, pod *api.PodSandbox, container *api.Container) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	if _, hasAsked := container.Annotations[Annotation]; !hasAsked {
		return nil, nil, nil
	}
	sandbox := Sandbox{pod.Id, pod.Namespace, pod.Name, pod.Uid, pod.Ips}
	if err := p.Check(sandbox); err != nil {
		return nil, nil, fmt.Errorf("freeflow: %w", err)
	}
	text, err := json.Marshal(sandbox)
	command := p.Hook.commandLine("--dir="+p.Folder, "--pod="+string(text))
	adjustment := &api.ContainerAdjustment{}
	adjustment.AddHooks(&api.Hooks{CreateRuntime: []*api.Hook{{Path: command[0], Args: command, Timeout: api.Int(hookTimeoutSeconds)}}})
	return adjustment, nil, err
}

func (p *Plugin) StopPodSandbox(_ context.Context, pod *api.PodSandbox) error {
	p.OnStopped(pod.Id)
	return nil
}
