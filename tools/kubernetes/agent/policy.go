package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/google/renameio/v2"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	"freeflow/kubernetes/cluster"
	"freeflow/kubernetes/health"
	"freeflow/kubernetes/pb"
)

// policySource has the last valid version of the operator's policy. The `freeflow` command reads
// the file, so that it means what it does everywhere else.
type policySource struct {
	command  string
	saved    string // for the next agent
	view     *cluster.View
	reporter *cluster.Reporter
	problem  health.Problem

	mutex  sync.Mutex
	from   *corev1.ConfigMap
	policy *pb.Policy
}

func newPolicySource(config Config, view *cluster.View, reporter *cluster.Reporter) *policySource {
	s := &policySource{
		command: filepath.Join(config.Tree, "bin/freeflow"), saved: config.Folder.Path("policy"), view: view, reporter: reporter,
	}
	if record, err := os.ReadFile(s.saved); err == nil {
		_ = s.take(record) // the ConfigMap comes next
	}
	return s
}

func (s *policySource) hasSeenOne() bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.from != nil
}

// current is nil until there has been a valid one.
func (s *policySource) current(ctx context.Context) *pb.Policy {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	configMap := s.view.ConfigMap()
	if configMap == nil {
		s.problem.Set(errors.New("the ConfigMap `freeflow` is missing; run `helm upgrade`"))
		return s.policy
	}
	if configMap != s.from {
		s.from = configMap
		s.problem.Set(s.compile(configMap.Data["policy.yaml"]))
	}
	if problem := s.problem.Get(); problem != nil {
		s.reporter.Report(ctx, cluster.Fault{Object: cluster.ConfigMaps.Reference(configMap), Reason: "BadPolicy", Message: problem.Error()})
	}
	return s.policy
}

func (s *policySource) compile(text string) error {
	var complaints strings.Builder
	command := exec.Command(s.command, "compile-policy")
	command.Stdin, command.Stderr = strings.NewReader(text), &complaints
	record, err := command.Output()
	if err != nil {
		return fmt.Errorf("the last valid policy stays in force, since the chart's has an error: %.900s",
			cmp.Or(strings.TrimSpace(strings.TrimPrefix(complaints.String(), "freeflow: ")), err.Error()))
	}
	return errors.Join(s.take(record), os.MkdirAll(filepath.Dir(s.saved), 0o755), renameio.WriteFile(s.saved, record, 0o600))
}

func (s *policySource) take(record []byte) error {
	policy := &pb.Policy{}
	if err := proto.Unmarshal(record, policy); err != nil {
		return err
	}
	s.policy = policy
	return nil
}
