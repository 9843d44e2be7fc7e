//go:build k8s

// Package k8s_test runs `waypost launch k8s` and deploy/ against etcd, the API server and the
// controller manager. There is no kubelet: the tests run the pods' commands themselves.
package k8s_test

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/waypost/waypost/e2e/internal/sandbox"
	"github.com/waypost/waypost/internal/jobtest"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

// The sandbox's loopback is its own, so the ports are free and the token guards nothing.
const (
	server     = "https://127.0.0.1:6443"
	token      = "test"
	kubeconfig = `{apiVersion: v1, kind: Config, current-context: test,
  clusters: [{name: test, cluster: {server: "` + server + `", insecure-skip-tls-verify: true}}],
  users: [{name: test, user: {token: ` + token + `}}],
  contexts: [{name: test, context: {cluster: test, user: test}}]}`
)

var web = &http.Client{Timeout: jobtest.Patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}

func startCluster(t *testing.T) {
	dir := sandbox.Dir(t)
	t.Setenv("KUBECONFIG", jobtest.Write(t, filepath.Join(dir, "kubeconfig"), kubeconfig))
	jobtest.Write(t, filepath.Join(dir, "tokens"), token+",admin,admin,system:masters\n")
	sandbox.Run(t, "ssh-keygen", "-q", "-t", "ecdsa", "-m", "PEM", "-N", "", "-f", filepath.Join(dir, "key"))
	start := func(line string) {
		cmd := exec.Command("sh", "-c", "exec "+line+" 2>>log")
		cmd.Dir = dir
		jobtest.StartCommand(t, cmd)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(sandbox.Run(t, "tail", "-n", "20", filepath.Join(dir, "log")))
		}
	})
	start("etcd --data-dir=etcd --log-level=warn")
	start("kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=192.0.2.1 " +
		"--endpoint-reconciler-type=none --cert-dir=certs --token-auth-file=tokens --service-cluster-ip-range=10.96.0.0/24 " +
		"--service-account-issuer=test --service-account-key-file=key --service-account-signing-key-file=key")
	sandbox.Poll(t, "the API server is ready", func() bool { return call("GET", "/readyz", nil, nil) == nil })
	start("kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false --secure-port=0 " +
		"--controllers=job,statefulset,serviceaccount,serviceaccount-token --service-account-private-key-file=key")
}

// call sends a request to the API server. A PATCH is a strategic merge.
func call(method, path string, body, reply any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	if body == nil {
		encoded = nil
	}
	request, err := http.NewRequest(method, server+path, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	if request.Header.Set("Content-Type", "application/json"); method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	}
	response, err := web.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	switch {
	case err == nil && response.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %s", method, path, text)
	case err == nil && reply != nil:
		return json.Unmarshal(text, reply)
	}
	return err
}

type object = map[string]any

// A space is a namespace that admits only restricted pods, and warns of anything that would make others.
type space struct {
	t         *testing.T
	name, dir string
}

func newSpace(t *testing.T) *space {
	s := &space{t, strings.ToLower(filepath.Base(t.Name())), sandbox.Dir(t)}
	s.must(call("POST", "/api/v1/namespaces", object{"metadata": object{"name": s.name, "labels": object{
		"pod-security.kubernetes.io/enforce": "restricted", "pod-security.kubernetes.io/warn": "restricted",
	}}}, nil))
	sandbox.Poll(t, "the namespace has its service account", func() bool { return call("GET", s.path("serviceaccounts/default"), nil, nil) == nil })
	return s
}

func (s *space) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *space) path(resource string) string { return "/api/v1/namespaces/" + s.name + "/" + resource }

func (s *space) kubectl(args ...string) string {
	s.t.Helper()
	return sandbox.Run(s.t, append([]string{"kubectl", "--namespace=" + s.name, "--warnings-as-errors"}, args...)...)
}

// launch runs `waypost launch k8s` in the space's folder, with the claim "ckpt" at /ckpt.
func (s *space) launch(args ...string) *jobtest.Job {
	cmd := exec.Command("waypost", append([]string{"launch", "k8s", "--namespace", s.name, "--image=waypost",
		"--volume=ckpt:/ckpt", "--kubectl-arg=--warnings-as-errors"}, args...)...)
	cmd.Dir = s.dir
	return jobtest.StartCommand(s.t, cmd)
}

// claim returns the path of a file on a persistent volume.
func (s *space) claim(name, file string) string { return filepath.Join(s.dir, "claims", name, file) }

// outcome returns the Job's final condition, or "", and how many of its pods counted as failed.
func (s *space) outcome(name string) (condition string, failed int) {
	var job struct {
		Status struct {
			Failed     int
			Conditions []struct{ Type string }
		}
	}
	s.must(call("GET", "/apis/batch/v1/namespaces/"+s.name+"/jobs/"+name, nil, &job))
	for _, c := range job.Status.Conditions {
		if c.Type == "Complete" || c.Type == "Failed" {
			condition = c.Type
		}
	}
	return condition, job.Status.Failed
}
