//go:build slurm

// Package slurm_test runs `waypost launch slurm` against slurmctld, five slurmd and munged.
package slurm_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/waypost/waypost/e2e/internal/sandbox"
	"github.com/waypost/waypost/internal/jobtest"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

// The nodes' names resolve nowhere, as at sites that give addresses only here.
const config = `ClusterName=test
SlurmctldHost=sandbox(10.78.0.1)
SlurmUser=root
AuthInfo=cred_expire=5
StateSaveLocation=/run/slurm/state
SlurmctldPidFile=/run/slurm/slurmctld.pid
SlurmdSpoolDir=/run/slurm/%n
SlurmdPidFile=/run/slurm/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
MessageTimeout=60
BatchStartTimeout=120
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName=n1 NodeHostname=n1 NodeAddr=10.78.0.1 Port=17001 CPUs=16
NodeName=n2 NodeHostname=n2 NodeAddr=10.78.0.1 Port=17002 CPUs=16
NodeName=n3 NodeHostname=n3 NodeAddr=10.78.0.1 Port=17003 CPUs=1
NodeName=n4 NodeHostname=n4 NodeAddr=10.78.0.1 Port=17004 CPUs=1
NodeName=n5 NodeHostname=n5 NodeAddr=10.78.0.1 Port=17005 CPUs=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=spot Nodes=n3 PriorityTier=1 GraceTime=120
PartitionName=urgent Nodes=n3 PriorityTier=2
PartitionName=main Nodes=n[1-2] Default=YES
PartitionName=fragile Nodes=n[4-5]
PartitionName=other Nodes=n[1-2]
`

func startCluster(t *testing.T) {
	jobtest.Write(t, "/etc/slurm/slurm.conf", config)
	sandbox.Run(t, "sh", "-ec", `ip link add eth0 up type veth peer name eth1; ip link set eth1 up; ip address add 10.78.0.1/24 dev eth0
		mkdir -p /run/slurm/state /run/munge
		ln -sf slurmstepd-wlm /usr/sbin/slurmstepd
		mungekey --create --keyfile=/run/munge/key`)
	start := func(line string) {
		words := strings.Fields(line)
		jobtest.StartCommand(t, exec.Command(words[0], words[1:]...))
	}
	start("munged --foreground --force --key-file=/run/munge/key --seed-file=/run/munge/seed")
	jobtest.Eventually(t, "munged answers", func() bool { return exec.Command("munge", "--no-input").Run() == nil })
	start("slurmctld-wlm -D")
	for _, node := range []string{"n1", "n2", "n3", "n4", "n5"} {
		sandbox.Run(t, "mkdir", "/run/slurm/"+node)
		start("slurmd-wlm -D -N " + node)
	}
	sandbox.Poll(t, "the nodes are idle", func() bool {
		output, _ := exec.Command("sinfo", "--noheader", "--format=%D %T").Output()
		return string(output) == "5 idle\n"
	})
}

// A batch is a submitted job, and the launcher that waits for it.
type batch struct {
	*jobtest.Job
	t       *testing.T
	id, dir string
}

// submit runs `waypost launch slurm --wait` in dir.
func submit(t *testing.T, dir string, flags, job []string) *batch {
	t.Helper()
	cmd := exec.Command("waypost", slices.Concat([]string{"launch", "slurm", "--wait", "--json"}, flags, []string{"--"}, job)...)
	cmd.Dir = dir
	b := &batch{Job: jobtest.StartCommand(t, cmd), t: t, dir: dir}
	var submitted struct{ ID string }
	if err := json.Unmarshal([]byte(b.Await("submitted").Line), &submitted); err != nil {
		t.Fatal(err)
	}
	b.id = submitted.ID
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("job %s printed:\n%s", b.id, regexp.MustCompile(`(?m)^.*"event":"step".*\n`).ReplaceAllString(b.log(), ""))
			sandbox.Run(t, "scancel", b.id)
		}
	})
	return b
}

func (b *batch) log() string {
	text, _ := os.ReadFile(filepath.Join(b.dir, "slurm-"+b.id+".out")) // absent until the job runs
	return string(text)
}

// steps waits for the first agent to report a kind of event so many times, and returns their steps.
func (b *batch) steps(kind string, count int) (steps []int64) {
	b.t.Helper()
	pattern := regexp.MustCompile(fmt.Sprintf(`(?m)^0: \{"event":%q,"step":(\d+)\D`, kind))
	sandbox.Poll(b.t, fmt.Sprintf("%d %q events", count, kind), func() bool {
		steps = nil
		for _, match := range pattern.FindAllStringSubmatch(b.log(), count) {
			step, _ := strconv.ParseInt(match[1], 10, 64)
			steps = append(steps, step)
		}
		return len(steps) == count
	})
	return steps
}

// shows requires the job's description to hold each text.
func (b *batch) shows(texts ...string) {
	b.t.Helper()
	description := sandbox.Run(b.t, "scontrol", "show", "job", b.id)
	for _, text := range texts {
		if !strings.Contains(description, text) {
			b.t.Errorf("%q is not in\n%s", text, description)
		}
	}
}
