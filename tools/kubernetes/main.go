// The programs of FreeFlow's pod on a Kubernetes node. docs/kubernetes.md says how they work.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"freeflow/kubernetes/agent"
	"freeflow/kubernetes/health"
	"freeflow/kubernetes/router"
)

const usage = `the Helm chart runs this program as one of:
       kubernetes agent FLAG...
       kubernetes router FLAG... -- FLAG_OF_FFR...
       kubernetes ready|alive FILE
       kubernetes watchdog FOLDER`

func addSharedFlags(flags *flag.FlagSet, folder *router.Folder, pod *health.PodFolder) {
	flags.StringVar((*string)(folder), "dir", "/run/nri/freeflow", "the router's folder, at its path on the node")
	flags.StringVar((*string)(pod), "pod-dir", "/run/pod", "a folder that only this pod's containers share")
}

func runAgent(terminating context.Context, arguments []string) error {
	var config agent.Config
	flags := flag.NewFlagSet("agent", flag.ExitOnError)
	addSharedFlags(flags, &config.Folder, &config.Pod)
	flags.StringVar(&config.Node, "node", "", "the name of this node")
	flags.TextVar(&config.Address, "advertise", &config.Address, "ADDR:PORT of this node's router")
	flags.StringVar(&config.Namespace, "namespace", "kube-system", "the chart's namespace")
	flags.Uint64Var(&config.Generation, "generation", 0, "an agent hands its node to one with a higher number")
	flags.StringVar(&config.Kubeconfig, "kubeconfig", "", "by default, the pod's own account")
	flags.StringVar(&config.Tree, "tree", "/usr", "FreeFlow's installed tree")
	flags.StringVar(&config.NRISocket, "nri-socket", "/run/nri/nri.sock", "the container runtime's")
	flags.StringVar(&config.DevicePlugins, "device-plugins", "/var/lib/kubelet/device-plugins", "the kubelet's folder, at its path on the node")
	flags.StringVar(&config.Metrics, "metrics", "", "ADDR:PORT at which to serve metrics")
	flags.DurationVar(&config.MaxPolicyAge, "max-policy-age", 10*time.Second, "new connections wait once the API server has been out of reach for this long")
	if err := flags.Parse(arguments); err != nil {
		return err
	}
	if config.Node == "" || !config.Address.Addr().Is4() {
		return errors.New("give --node, and --advertise with an IPv4 address; routers do not link over IPv6")
	}
	if config.MaxPolicyAge < 5*time.Second {
		return errors.New("--max-policy-age is under 5s, which a healthy API server would exceed; raise it")
	}
	return agent.Run(terminating, config)
}

func runRouter(terminating context.Context, arguments []string) error {
	var supervisor router.Supervisor
	flags := flag.NewFlagSet("router", flag.ExitOnError)
	addSharedFlags(flags, &supervisor.Folder, &supervisor.Pod)
	flags.StringVar(&supervisor.Program, "ffr", "/usr/bin/ffr", "the router's program")
	if err := flags.Parse(arguments); err != nil {
		return err
	}
	supervisor.Flags = flags.Args()
	return supervisor.Run(terminating)
}

func run(arguments []string) error {
	terminating, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	if len(arguments) < 2 {
		return errors.New(usage)
	}
	switch command, rest := arguments[0], arguments[1:]; command {
	case "agent":
		return runAgent(terminating, rest)
	case "router":
		return runRouter(terminating, rest)
	case "ready":
		return health.File(rest[0]).CheckReady()
	case "alive":
		return health.File(rest[0]).CheckAlive()
	case "watchdog":
		return health.PodFolder(rest[0]).EndStuckAgent()
	}
	return errors.New(usage)
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
