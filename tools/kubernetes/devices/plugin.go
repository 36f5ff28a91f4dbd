package devices

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"freeflow/kubernetes/runtime"
)

const (
	// Pods share a card, so this only has to be more than a node's containers.
	slots           = 1000
	checkInterval   = 200 * time.Millisecond
	registerTimeout = 5 * time.Second
)

// plugin is the device plugin of one resource.
type plugin struct {
	api.UnimplementedDevicePluginServer
	socket    string
	server    *grpc.Server
	admit     func(context.Context) error
	isHealthy atomic.Bool
	isDropped atomic.Bool
}

// Each has a socket of its own, so that one that ends removes no other's.
func start(ctx context.Context, folder, resource string, isHealthy bool, admit func(context.Context) error) (*plugin, error) {
	p := &plugin{socket: filepath.Join(folder, "freeflow-"+rand.Text()[:12]+".sock"), server: grpc.NewServer(), admit: admit}
	p.isHealthy.Store(isHealthy)
	listener, err := net.Listen("unix", p.socket)
	if err != nil {
		return nil, err
	}
	api.RegisterDevicePluginServer(p.server, p)
	go func() { _ = p.server.Serve(listener) }()
	if err := p.register(ctx, folder, resource); err != nil {
		p.stop()
		return nil, fmt.Errorf("the kubelet does not take the resource %s in %s: %w", resource, folder, err)
	}
	return p, nil
}

func (p *plugin) register(ctx context.Context, folder, resource string) error {
	kubelet, err := grpc.NewClient("unix://"+filepath.Join(folder, "kubelet.sock"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer kubelet.Close()
	ctx, cancel := context.WithTimeout(ctx, registerTimeout)
	defer cancel()
	_, err = api.NewRegistrationClient(kubelet).Register(ctx, &api.RegisterRequest{
		Version: api.Version, Endpoint: filepath.Base(p.socket), ResourceName: resource, Options: options(),
	})
	return err
}

func (p *plugin) stop() {
	p.server.Stop()
	os.Remove(p.socket)
}

// A kubelet that starts removes all sockets.
func (p *plugin) isRegistered() bool {
	_, err := os.Stat(p.socket)
	return !errors.Is(err, os.ErrNotExist) && !p.isDropped.Load()
}

func options() *api.DevicePluginOptions { return &api.DevicePluginOptions{PreStartRequired: true} }

func (p *plugin) GetDevicePluginOptions(context.Context, *api.Empty) (*api.DevicePluginOptions, error) {
	return options(), nil
}

func (p *plugin) ListAndWatch(_ *api.Empty, stream api.DevicePlugin_ListAndWatchServer) error {
	defer p.isDropped.Store(true)
	for told := ""; stream.Context().Err() == nil; time.Sleep(checkInterval) {
		state := api.Unhealthy
		if p.isHealthy.Load() {
			state = api.Healthy
		}
		if state == told {
			continue
		}
		list := &api.ListAndWatchResponse{}
		for slot := range slots {
			list.Devices = append(list.Devices, &api.Device{ID: strconv.Itoa(slot), Health: state})
		}
		if err := stream.Send(list); err != nil {
			return err
		}
		told = state
	}
	return nil
}

func (p *plugin) Allocate(_ context.Context, request *api.AllocateRequest) (*api.AllocateResponse, error) {
	response := &api.AllocateResponse{}
	for range request.ContainerRequests {
		response.ContainerResponses = append(response.ContainerResponses,
			&api.ContainerAllocateResponse{Annotations: map[string]string{runtime.Annotation: "true"}})
	}
	return response, nil
}

// The runtime would start a container without a plugin that is away. The kubelet does not, so this
// keeps a container from starting with no NIC.
func (p *plugin) PreStartContainer(ctx context.Context, _ *api.PreStartContainerRequest) (*api.PreStartContainerResponse, error) {
	return &api.PreStartContainerResponse{}, p.admit(ctx)
}
