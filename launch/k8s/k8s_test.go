package k8s_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"

	"github.com/waypost/waypost/launch"
	"github.com/waypost/waypost/launch/k8s"
)

type podSpec struct {
	Grace           int            `yaml:"terminationGracePeriodSeconds"`
	SecurityContext map[string]any `yaml:"securityContext"`
	Containers      []struct {
		Name, Image string
		Command     []string
	}
}

// podOf returns the pod of the last manifest, which is the Job.
func podOf(job *launch.Job, options k8s.Options) (podSpec, error) {
	text, err := k8s.Manifests(job, options)
	var last struct {
		Spec struct{ Template struct{ Spec podSpec } }
	}
	if err == nil {
		err = yaml.Unmarshal(text[bytes.LastIndex(text, []byte("\n---\n")):], &last)
	}
	return last.Spec.Template.Spec, err
}

func TestArgumentsSurviveYAMLAndTheKubelet(t *testing.T) {
	word := rapid.OneOf(rapid.String(), rapid.StringOf(rapid.RuneFrom([]rune("A$() '\"\\\n\r#:-"))))
	rapid.Check(t, func(t *rapid.T) {
		words := rapid.SliceOfN(word, 1, 8).Draw(t, "words")
		pod, err := podOf(&launch.Job{Name: "j", Verb: "run", Program: words}, k8s.Options{Image: "i"})
		if err != nil {
			t.Fatal(err)
		}
		command := pod.Containers[0].Command
		for i, word := range command[len(command)-len(words):] {
			if got := strings.NewReplacer("$$", "$", "$(", "EXPANDED").Replace(word); got != words[i] {
				t.Fatalf("%q arrives as %q", words[i], got)
			}
		}
	})
}

func TestTheTemplateIsKept(t *testing.T) {
	const spec = "{spec: {terminationGracePeriodSeconds: 90, securityContext: {runAsUser: 7}, containers: [{name: mine, image: ours}]}}"
	for _, template := range []string{
		"# empty\n---\n---\n" + spec + "\n---\n", "status: {}\n<<: " + strings.Replace(spec, "90", `"90"`, 1), "template: " + strings.Replace(spec, "90", "90.0", 1),
		spec, "\ufeffapiVersion: v1\r\nkind: Pod\r\n<<: " + spec, "{kind: PodTemplate, template: " + spec + "}",
	} {
		pod, err := podOf(&launch.Job{Name: "j", Verb: "train", Out: "gs://b/j"}, k8s.Options{PodTemplate: []byte(template)})
		if err != nil {
			t.Fatal(err)
		}
		if c := pod.Containers[0]; c.Name != "mine" || c.Image != "ours" || pod.Grace != 90 || len(pod.SecurityContext) != 1 || !slices.Contains(c.Command, "--grace=1m30s") {
			t.Errorf("%s gave %+v", template, pod)
		}
	}
}

func TestRefusals(t *testing.T) {
	const volumes = `spec:
  volumes: [{name: a, persistentVolumeClaim: {claimName: a}}, {name: b, emptyDir: {}}, {name: c, hostPath: {path: /c}}]
  containers: [{volumeMounts: [{name: a, mountPath: /a}, {name: b, mountPath: /a/b}, {name: c, mountPath: /c}, {name: a, mountPath: /r, readOnly: true}]}]`
	for _, test := range []struct{ out, template, want string }{
		{"/a/run", volumes, ""},
		{"gs://b/run", "# nothing", ""},
		{"run", volumes, "not on a persistent volume"},
		{"/ab/run", volumes, "not on a persistent volume"},
		{"/a/../run", volumes, "not on a persistent volume"},
		{"/a/b/run", volumes, "not on a persistent volume"},
		{"/c/run", volumes, "not on a persistent volume"},
		{"/r/run", volumes, "read-only"},
		{"", "kind: Job", "holds a Job"},
		{"", "containers: []", "line 1: containers is out of place; did you mean spec.containers?"},
		{"", "# pod\nSpec: {}", "line 2: Spec is out of place; want a section named spec"},
		{"", "spec: {}\n---\nkind: Service", "line 3 starts a second object"},
		{"", "spec:\n\thostname: a", "not tabs"},
		{"", "spec: {terminationGracePeriodSeconds: 2m}", "whole number of seconds"},
		{"", "spec: {containers: [{}, {}]}", "sidecar"},
		{"", "spec: {containers: [{command: [x]}]}", "--setup"},
		{"", "spec: {volumes: 3}", "must be a list"},
		{"", "spec: [", "line 1"},
	} {
		_, err := podOf(&launch.Job{Name: "j", Verb: "train", Dir: "/a", Out: test.out}, k8s.Options{Image: "i", PodTemplate: []byte(test.template)})
		if test.want == "" && err != nil || test.want != "" && (!errors.As(err, new(launch.UsageError)) || !strings.Contains(err.Error(), test.want)) {
			t.Errorf("--out %q, %.30q: got %v, want %q", test.out, test.template, err, test.want)
		}
	}
}

func TestNames(t *testing.T) {
	for name, want := range map[string]string{"GPT_2.small": "gpt-2-small", "7b": "job-7b", "--": "job", strings.Repeat("a-", 40): strings.Repeat("a-", 24) + "a"} {
		if got := k8s.Name(&launch.Job{Name: name}); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}
