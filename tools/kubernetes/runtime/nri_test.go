package runtime

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/adaptation"
	"github.com/containerd/nri/pkg/api"
)

// standIn is CRI-O's side of NRI, which is this library. It has no folder of hooks, and no CNI.
type standIn struct {
	*adaptation.Adaptation
	pod *api.PodSandbox
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// The hook's `freeflow` is echo, so it prints its arguments.
func start(t *testing.T, plugin *Plugin) standIn {
	folder := t.TempDir()
	in := func(name string) string { return filepath.Join(folder, name) }
	for _, name := range []string{"bin/freeflow", "lib/libffl.so"} {
		must(0, errors.Join(os.Mkdir(filepath.Dir(in(name)), 0o755), os.WriteFile(in(name), must(os.ReadFile("/bin/echo")), 0o755)))
	}
	plugin.Hook, plugin.Folder = must(InstallHook(folder, in("builds"))), "/router"
	must(0, os.RemoveAll(in("bin")))

	joined := make(chan struct{}, 2)
	runtime := must(adaptation.New("cri-o", "1.34.0",
		func(ctx context.Context, synchronize adaptation.SyncCB) error {
			_, err := synchronize(ctx, nil, nil)
			joined <- struct{}{}
			return err
		},
		func(context.Context, []*api.ContainerUpdate) ([]*api.ContainerUpdate, error) { return nil, nil },
		adaptation.WithSocketPath(in("nri.sock")), adaptation.WithPluginPath(in("none")), adaptation.WithPluginConfigPath(in("none"))))
	must(0, runtime.Start())
	t.Cleanup(runtime.Stop)
	<-joined // for the plugins that it starts itself
	go plugin.Serve(t.Context(), in("nri.sock"))
	select {
	case <-joined:
	case <-time.After(time.Minute):
		t.Fatal(plugin.Problem.Get())
	}
	runtime.BlockPluginSync().Unblock()
	return standIn{runtime, &api.PodSandbox{Id: "box", Namespace: "shop", Name: "a $(pod)", Uid: "uid", Ips: []string{"10.0.0.1"}}}
}

func (s standIn) create(t *testing.T, annotations map[string]string) ([]*api.Hook, error) {
	response, err := s.CreateContainer(t.Context(), &api.CreateContainerRequest{
		Pod: s.pod, Container: &api.Container{Id: "main", PodSandboxId: s.pod.Id, Annotations: annotations},
	})
	return response.GetAdjust().GetHooks().GetCreateRuntime(), err
}

func TestARuntimeWithNoFolderOfHooksGetsAHookThatRunsAndNamesThePod(t *testing.T) {
	stopped := make(chan string, 1)
	runtime := start(t, &Plugin{Check: func(Sandbox) error { return nil }, OnStopped: func(id string) { stopped <- id }})
	hooks := must(runtime.create(t, map[string]string{Annotation: "true"}))
	if len(hooks) != 1 {
		t.Fatal(hooks)
	}
	command := exec.Cmd{Path: hooks[0].Path, Args: hooks[0].Args, Env: []string{}}
	text, found := strings.CutPrefix(string(must(command.Output())), "oci-hook --dir=/router --pod=")
	if pod, _ := ParseSandbox(text); !found || pod.Name != runtime.pod.Name || !slices.Equal(pod.Addresses, runtime.pod.Ips) {
		t.Error(text)
	}
	must(0, runtime.StopPodSandbox(t.Context(), &api.StopPodSandboxRequest{Pod: runtime.pod}))
	if len(stopped) != 1 || <-stopped != "box" {
		t.Error("the agent was not told of the pod's end")
	}
}

func TestARefusalStopsOnlyAContainerThatHasAsked(t *testing.T) {
	runtime := start(t, &Plugin{Check: func(Sandbox) error { return errors.New("no such tenant") }})
	if _, err := runtime.create(t, map[string]string{Annotation: "true"}); err == nil || !strings.Contains(err.Error(), "no such tenant") {
		t.Error(err)
	}
	if hooks, err := runtime.create(t, nil); err != nil || len(hooks) != 0 {
		t.Error(hooks, err)
	}
}
