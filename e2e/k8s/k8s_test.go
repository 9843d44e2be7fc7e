//go:build k8s

package k8s_test

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/waypost/waypost/e2e/internal/sandbox"
	"github.com/waypost/waypost/internal/jobtest"
)

func TestKubernetes(t *testing.T) {
	startCluster(t)
	for name, test := range map[string]func(*testing.T){
		"eviction": eviction, "vanishing": vanishing, "cancel": cancel, "program": program, "cluster": cluster,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

// endless launches a job named "run" on two pods. Its job file gets a last step from endAfter.
func (n *node) endless(flags []string, changes ...string) *jobtest.Job {
	jobtest.Write(n.t, filepath.Join(n.dir, "job.yaml"), "train: {steps: 1e9}\n")
	return n.launch(slices.Concat([]string{"--nodes=2"}, flags, []string{"--"}, sandbox.Endless("/ckpt/run", changes...), []string{"job.yaml"})...)
}

// endAfter makes the next pods stop a few steps after those that c has made.
func (n *node) endAfter(c *jobtest.Job) int64 {
	last := c.Last("step").Step + 10
	n.must(call("PATCH", n.path("configmaps/run-files"), object{"data": object{"file-0": fmt.Sprintf("train: {steps: %d}\n", last)}}, nil))
	return last
}

func eviction(t *testing.T) {
	n := newNode(t, 2)
	n.endless(nil).Exits(0)
	first, second := n.running("run-0", 1, "step"), n.running("run-1", 1, "step")
	n.endless(nil).Exits(1).Says("the Job run exists")
	n.start(second.pod).Exits(1).Says("node index 1 is held")

	n.must(call("POST", n.path("pods/"+second.Metadata.Name+"/eviction"),
		object{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": object{"name": second.Metadata.Name}}, nil))
	n.until("the evicted pod is signalled", func() bool { return second.signalled })
	stopped := second.Exits(75).Last("preempted").Step
	last := n.endAfter(first.Exits(75))
	n.ends("run", "Complete", 0)
	if start := n.named("run-0")[1].Last("start"); start.Step != stopped || len(n.containers) != 4 {
		t.Errorf("after step %d, %d pods in all have run, and the job resumed with %s", stopped, len(n.containers), start.Line)
	}
	jobtest.Undisturbed(t, n.claim("ckpt", "run"), last)
}

// vanishing takes away the pod that has the coordinator, with no notice, as the loss of its node does.
func vanishing(t *testing.T) {
	n := newNode(t, 2)
	n.endless(nil, "checkpoint.every=3", "timeouts.heartbeat=8s").Exits(0)
	first, second := n.running("run-0", 1, "checkpoint"), n.running("run-1", 1, "checkpoint")
	n.setStatus(first.pod, object{"conditions": []object{{"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC"}}})
	first.signal(syscall.SIGKILL)
	first.Wait()
	last := n.endAfter(second.Exits(75))
	n.ends("run", "Complete", 0)
	jobtest.Undisturbed(t, n.claim("ckpt", "run"), last)
}

// cancel applies a dry run. It also stands for a user's own Indexed Job, since its agents are not told where pod 0 is.
func cancel(t *testing.T) {
	n := newNode(t, 2)
	manifests := n.endless([]string{"--dry-run"}).Exits(0).Stdout()
	own := regexp.MustCompile(`(?m)^.*--master=.*\n`).ReplaceAllString(manifests, "")
	if own == manifests {
		t.Fatalf("no --master in\n%s", manifests)
	}
	n.kubectl("apply", "--validate=strict", "--filename", jobtest.Write(t, filepath.Join(n.dir, "own.yaml"), own))
	first, second := n.running("run-0", 1, "step"), n.running("run-1", 1, "step")
	n.must(first.exec("waypost", "job", "cancel"))
	first.Exits(3)
	second.Exits(3)
	if n.ends("run", "Failed", 2); len(n.containers) != 2 {
		t.Errorf("%d pods have run, want 2", len(n.containers))
	}
}

func program(t *testing.T) {
	n := newNode(t, 2)
	n.kubectl("create", "serviceaccount", "trainer")
	jobtest.Write(t, filepath.Join(n.dir, "src", "main.sh"), "#!/bin/sh\necho $GREETING $NAME from $RANK of $WORLD_SIZE\ncp src/bytes /ckpt/$RANK\nexec \"$@\"\n")
	bytes := jobtest.Write(t, filepath.Join(n.dir, "src", "bytes"), "\xff\x00\r\n")
	jobtest.Write(t, filepath.Join(n.dir, "pod.yaml"), `
spec:
  serviceAccountName: trainer
  nodeSelector: {accelerator: h100}
  containers:
    - name: trainer
      env: [{name: NAME, value: pod}]
      resources: {limits: {nvidia.com/gpu: 8}}
`)
	n.launch(append([]string{"--pod-template=pod.yaml", "--file=src", "--setup=export GREETING=$(echo hello)", "--",
		"run", "--job=Main.sh", "--nodes=2", "--workers=1", "--", "src/main.sh"}, jobtest.RecordArgs("/ckpt/args")...)...).Exits(0)
	n.ends("main-sh", "Complete", 0)
	if second := n.named("main-sh-1")[0]; !strings.Contains(second.Stdout()+second.Stderr(), "hello pod from 1 of 2") {
		t.Error("the second worker did not greet")
	}
	jobtest.WantArgs(t, n.claim("ckpt", "args"))
	sandbox.Run(t, "cmp", bytes, n.claim("ckpt", "1"))
	if got := n.kubectl("get", "job", "main-sh", "--output=jsonpath={..serviceAccountName} {..accelerator} {..limits.*}"); !strings.HasPrefix(got, "trainer") || !strings.Contains(got, "h100") || !strings.Contains(got, "8") {
		t.Errorf("of the template, the Job has %q", got)
	}

	// The API server's checks are in force, and what it refuses leaves nothing behind.
	for template, complaint := range map[string]string{"spec: {hostPID: true}": "PodSecurity", "spec: {nodeSelecter: {}}": "nodeSelecter"} {
		jobtest.Write(t, filepath.Join(n.dir, "pod.yaml"), template)
		n.launch("--pod-template=pod.yaml", "--", "run", "--job=refused", "--workers=1", "--", "true").Exits(1).Says(complaint)
	}
	if left := n.kubectl("get", "job,service,secret", "--output=name"); strings.Contains(left, "refused") {
		t.Errorf("left behind:\n%s", left)
	}
}

// cluster runs deploy/kubernetes, and a job that outlives one of its nodes and its own pod 0.
func cluster(t *testing.T) {
	n := newNode(t, 5)
	n.kubectl("create", "secret", "generic", "waypost-coordinator", "--from-literal=secret=known to these pods alone")
	n.kubectl("apply", "--validate=strict", "--kustomize", "../../deploy/kubernetes")
	var addresses []string
	for i := range 3 {
		name := fmt.Sprint("waypost-coordinator-", i)
		c := n.running(name, 1, "") // any line
		n.until(name+" is ready", func() bool { return c.exec(c.Spec.Containers[0].ReadinessProbe.Exec.Command...) == nil })
		addresses = append(addresses, name+".waypost-coordinator:7070")
	}
	at := "--coordinator=" + strings.Join(addresses, ",")
	n.endless([]string{"--secret=waypost-coordinator", "--nodes=1:2"}, at).Exits(0)
	first, second := n.running("run-0", 1, "step"), n.running("run-1", 1, "step")

	n.must(call("DELETE", n.path("pods/waypost-coordinator-0"), nil, nil))
	n.running("waypost-coordinator-0", 2, "")
	n.must(call("DELETE", n.path("pods/"+first.Metadata.Name), nil, nil))
	n.running("run-0", 2, "step")
	first.Exits(75)
	n.must(second.exec("waypost", "job", "cancel", at, "--coordinator-timeout=1m"))
	jobtest.Undisturbed(t, n.claim("ckpt", "run"), second.Exits(3).Last("cancelled").Step)
}

func TestComposeFileAndUnitAreValid(t *testing.T) {
	t.Setenv("WAYPOST_SECRET", "unused")
	if services := sandbox.Run(t, "docker-compose", "--file=../../deploy/compose.yaml", "--profile=job", "config", "--services"); len(strings.Fields(services)) != 4 {
		t.Errorf("the services are %s", services)
	}
	sandbox.Run(t, "sh", "-c", `ln -sf "$(command -v waypost)" /usr/local/bin/waypost`)
	if complaints := sandbox.Run(t, "systemd-analyze", "verify", "../../deploy/waypost-coordinator.service"); strings.Contains(complaints, "waypost") {
		t.Error(complaints)
	}
}
