//go:build k8s

package k8s_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/waypost/waypost/e2e/internal/sandbox"
	"github.com/waypost/waypost/internal/jobtest"
	"github.com/waypost/waypost/internal/netnstest"
	"github.com/waypost/waypost/launch"
)

// A pod has the fields that a node needs.
type pod struct {
	Metadata struct {
		Name, UID, DeletionTimestamp string
		Labels, Annotations          map[string]string
	}
	Spec struct {
		Hostname, Subdomain string
		SecurityContext     struct{ RunAsUser int }
		Containers          []struct {
			Name, WorkingDir string
			Command          []string
			Env              []struct {
				Name, Value string
				ValueFrom   struct{ FieldRef struct{ FieldPath string } }
			}
			VolumeMounts   []struct{ Name, MountPath string }
			ReadinessProbe struct{ Exec struct{ Command []string } }
		}
		Volumes []volume
	}
}

type volume struct {
	Name                  string
	PersistentVolumeClaim struct{ ClaimName string }
	Secret                struct {
		SecretName string
		Items      []struct{ Key, Path string }
	}
	ConfigMap struct {
		Name  string
		Items []struct{ Key, Path string }
	}
}

// A container is a pod's command, running as process 1 of its own namespaces and as the pod's user.
type container struct {
	*jobtest.Job
	pod
	env               []string
	signalled, exited bool
}

// A node stands in for the scheduler, the kubelet and the cluster's DNS. It acts only within until.
type node struct {
	*space
	free       []*netnstest.Host
	hosts      map[string]*netnstest.Host // by host name
	containers []*container
}

func newNode(t *testing.T, pods int) *node {
	n := &node{space: newSpace(t), free: netnstest.Hosts(t, pods), hosts: map[string]*netnstest.Host{}}
	jobtest.Write(t, filepath.Join(n.dir, "hosts"), "127.0.0.1 localhost\n")
	return n
}

// until runs the pods until a condition is met.
func (n *node) until(what string, met func() bool) {
	n.t.Helper()
	sandbox.Poll(n.t, what, func() bool {
		n.sync()
		return met()
	})
}

// running waits for the count-th container of a host name to print an event, and returns it.
func (n *node) running(hostname string, count int, kind string) (c *container) {
	n.t.Helper()
	n.until(fmt.Sprintf("pod %d of %s has a %q event", count, hostname, kind), func() bool {
		if all := n.named(hostname); len(all) >= count {
			c = all[count-1]
		}
		return c != nil && len(c.Events(kind)) > 0
	})
	return c
}

func (n *node) named(hostname string) []*container {
	return slices.DeleteFunc(slices.Clone(n.containers), func(c *container) bool { return c.Spec.Hostname != hostname })
}

// ends runs the pods until the Job has ended, which must be in a condition, with so many failures.
func (n *node) ends(job, condition string, failures int) {
	n.t.Helper()
	n.until("the Job ends", func() bool { got, _ := n.outcome(job); return got != "" })
	if got, failed := n.outcome(job); got != condition || failed > failures {
		n.t.Fatalf("the Job is %s with %d failures, want %s with at most %d", got, failed, condition, failures)
	}
}

func (n *node) sync() {
	var list struct{ Items []pod }
	n.must(call("GET", n.path("pods"), nil, &list))
	for _, p := range list.Items {
		n.resolve(p)
	}
	for _, p := range list.Items {
		i := slices.IndexFunc(n.containers, func(c *container) bool { return c.Metadata.UID == p.Metadata.UID })
		if i < 0 && p.Metadata.DeletionTimestamp == "" {
			n.must(call("POST", n.path("pods/"+p.Metadata.Name+"/binding"), object{"metadata": object{"name": p.Metadata.Name}, "target": object{"name": "node"}}, nil))
			n.containers = append(n.containers, n.start(p))
			n.setStatus(p, object{"phase": "Running"})
		} else if i >= 0 {
			n.tend(n.containers[i], p.Metadata.DeletionTimestamp != "")
		}
	}
}

func (n *node) tend(c *container, deleted bool) {
	now, cancel := context.WithCancel(context.Background())
	cancel()
	code, err := c.Job.Job.Wait(now)
	switch {
	case err == nil && !c.exited:
		c.exited = true
		phase := map[bool]string{true: "Succeeded", false: "Failed"}[code == 0]
		n.setStatus(c.pod, object{"phase": phase, "containerStatuses": []object{{
			"name": c.Spec.Containers[0].Name, "state": object{"terminated": object{"exitCode": code & 0xff}},
		}}})
	case err == nil && deleted:
		_ = call("DELETE", n.path("pods/"+c.Metadata.Name+"?gracePeriodSeconds=0"), nil, nil) // it may have gone
	case deleted && !c.signalled:
		c.signalled = true
		c.signal(syscall.SIGTERM)
	}
}

func (n *node) setStatus(p pod, status object) {
	n.must(call("PATCH", n.path("pods/"+p.Metadata.Name+"/status"), object{"status": status}, nil))
}

// resolve gives a pod an address and, if a headless Service publishes it, the names that DNS would.
func (n *node) resolve(p pod) {
	name := p.Spec.Hostname
	if n.hosts[name] != nil {
		return
	}
	n.hosts[name], n.free = n.free[0], n.free[1:]
	var service struct {
		Spec struct {
			ClusterIP                string
			PublishNotReadyAddresses bool
			Selector                 map[string]string
		}
	}
	n.must(call("GET", n.path("services/"+p.Spec.Subdomain), nil, &service))
	published := service.Spec.ClusterIP == "None" && service.Spec.PublishNotReadyAddresses && len(service.Spec.Selector) > 0
	for key, value := range service.Spec.Selector {
		published = published && p.Metadata.Labels[key] == value
	}
	if published {
		line := fmt.Sprintf("%s %s.%s.%s.svc.cluster.local %[2]s.%[3]s.%[4]s.svc %[2]s.%[3]s %[2]s", n.hosts[name].IP, name, p.Spec.Subdomain, n.name)
		sandbox.Run(n.t, "sh", "-c", `echo "$1" >>"$0"`, filepath.Join(n.dir, "hosts"), line)
	}
}

var reference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

func (n *node) start(p pod) *container {
	spec := p.Spec.Containers[0]
	fields := map[string]string{"metadata.name": p.Metadata.Name, "metadata.namespace": n.name}
	for key, value := range p.Metadata.Labels {
		fields["metadata.labels['"+key+"']"] = value
	}
	values := map[string]string{"$$": "$", "$(HOME)": "/"}
	expand := func(text string) string {
		return reference.ReplaceAllStringFunc(text, func(match string) string {
			if value, ok := values[match]; ok {
				return value
			}
			return match
		})
	}
	c := &container{pod: p, env: []string{"env", "-i", "-C", "/" + spec.WorkingDir, "PATH=/opt:/usr/bin", "HOME=/", "WAYPOST_SCOPE=", "GORACE=atexit_sleep_ms=0"}}
	for _, variable := range spec.Env {
		value := expand(variable.Value) + fields[variable.ValueFrom.FieldRef.FieldPath]
		values["$("+variable.Name+")"], c.env = value, append(c.env, variable.Name+"="+value)
	}
	command := append([]string{"chroot", fmt.Sprintf("--userspec=%d:%[1]d", p.Spec.SecurityContext.RunAsUser), "."}, c.env...)
	for _, word := range spec.Command {
		command = append(command, expand(word))
	}

	binary, err := exec.LookPath("waypost")
	n.must(err)
	script := []string{
		"mkdir -p usr dev proc etc opt tmp; chmod 1777 tmp; ln -s usr/bin usr/lib usr/lib64 .; touch etc/hosts opt/waypost",
		"mount --bind /usr usr; mount --rbind /dev dev; mount -t proc proc proc; hostname " + p.Spec.Hostname,
		launch.Quote("mount", "--bind", filepath.Join(n.dir, "hosts"), "etc/hosts"), launch.Quote("mount", "--bind", binary, "opt/waypost"),
	}
	for _, mount := range spec.VolumeMounts {
		v := p.Spec.Volumes[slices.IndexFunc(p.Spec.Volumes, func(v volume) bool { return v.Name == mount.Name })]
		script = append(script, launch.Quote("mount", "--mkdir", "--bind", n.provide(v), "."+mount.MountPath))
	}
	cmd := n.hosts[p.Spec.Hostname].Command(append([]string{"unshare", "--uts", "--pid", "--kill-child",
		"sh", "-ec", strings.Join(append(script, `exec "$@"`), "\n"), "sh"}, command...)...)
	cmd.Dir = sandbox.Dir(n.t)
	c.Job = jobtest.StartCommand(n.t, cmd)
	return c
}

// provide returns a folder with a volume's content.
func (n *node) provide(v volume) string {
	if claim := v.PersistentVolumeClaim.ClaimName; claim != "" {
		sandbox.Run(n.t, "mkdir", "-p", "-m", "777", n.claim(claim, ""))
		return n.claim(claim, "")
	}
	dir := sandbox.Dir(n.t)
	if v.Secret.SecretName != "" {
		var secret struct{ Data map[string][]byte }
		sandbox.Poll(n.t, "the Secret is filled", func() bool {
			n.must(call("GET", n.path("secrets/"+v.Secret.SecretName), nil, &secret))
			return len(secret.Data) > 0
		})
		for _, item := range v.Secret.Items {
			jobtest.Write(n.t, filepath.Join(dir, item.Path), string(secret.Data[item.Key]))
		}
		for key, content := range secret.Data {
			if v.Secret.Items == nil {
				jobtest.Write(n.t, filepath.Join(dir, key), string(content))
			}
		}
	}
	if v.ConfigMap.Name != "" {
		var files struct {
			Data       map[string]string
			BinaryData map[string][]byte
		}
		n.must(call("GET", n.path("configmaps/"+v.ConfigMap.Name), nil, &files))
		for _, item := range v.ConfigMap.Items {
			jobtest.Write(n.t, filepath.Join(dir, item.Path), files.Data[item.Key]+string(files.BinaryData[item.Key]))
		}
	}
	return dir
}

// init returns the id of the container's process 1, or 0 if that has ended.
func (c *container) init() int {
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", c.PID()))
	pid, _ := strconv.Atoi(strings.TrimSpace(string(children)))
	return pid
}

func (c *container) signal(signal syscall.Signal) {
	if pid := c.init(); pid != 0 {
		_ = syscall.Kill(pid, signal) // it may have just ended
	}
}

// exec is `kubectl exec`.
func (c *container) exec(command ...string) error {
	user := fmt.Sprint(c.Spec.SecurityContext.RunAsUser)
	args := slices.Concat([]string{"--target", fmt.Sprint(c.init()), "--mount", "--net", "--pid", "--root", "--setuid", user, "--setgid", user}, c.env, command)
	if output, err := exec.Command("nsenter", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%q: %w\n%s", command, err, output)
	}
	return nil
}
