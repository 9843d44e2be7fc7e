// Package k8s runs a job on Kubernetes 1.31 or later, as an Indexed Job with one agent in each pod.
// A pod that is preempted, or that stops because another was, is replaced without counting as a failure.
package k8s

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/waypost/waypost/internal/exitcode"
	"github.com/waypost/waypost/launch"
)

const (
	// maxName leaves room in a pod's name for its index and a random suffix.
	maxName = 50
	// retries is how often one pod may fail before the job does.
	retries   = 6
	secretKey = "secret"
)

// Options are what a site adds to a job.
type Options struct {
	// Image has waypost on its PATH. It may come from PodTemplate instead.
	Image     string
	Namespace string
	// PodTemplate is the YAML of a pod or of a pod template. The agent runs in its first container.
	PodTemplate []byte
	// Volumes are persistent volume claims to mount, each as CLAIM:PATH.
	Volumes []string
	// Secret names a Secret in the cluster that has the job's secret under the key "secret". If it
	// is empty, Apply makes one.
	Secret string
	// KubectlArgs go before each of kubectl's commands.
	KubectlArgs []string
}

type object = map[string]any

var unfitForName = regexp.MustCompile(`[^a-z0-9]+`)

// Name returns the name of the job's Job and Service.
func Name(job *launch.Job) string {
	name := strings.Trim(unfitForName.ReplaceAllString(strings.ToLower(job.Name), "-"), "-")
	if name == "" || name[0] < 'a' {
		name = "job-" + name
	}
	return strings.TrimRight(name[:min(len(name), maxName)], "-")
}

// A manifest is a job on its way to becoming objects.
type manifest struct {
	Options
	job  *launch.Job
	name string
	// minted has the cluster make the job's secret, as the token of an account that has no rights.
	minted bool
}

func (m manifest) secretName() string { return cmp.Or(m.Secret, m.name+"-secret") }

func (m manifest) secretVolume() object {
	if m.minted {
		return object{"secretName": m.name + "-token", "items": []object{{"key": "token", "path": secretKey}}}
	}
	return object{"secretName": m.secretName()}
}

// mint returns the objects from which the cluster makes a secret.
func (m manifest) mint() []object {
	name := m.name + "-token"
	secret := m.object("v1", "Secret", name, object{"type": "kubernetes.io/service-account-token"})
	child(secret, "metadata")["annotations"] = object{"kubernetes.io/service-account.name": name}
	return []object{m.object("v1", "ServiceAccount", name, object{}), secret}
}

// label is on all that belongs to the job.
func (m manifest) label() object { return object{"waypost/job": m.name} }

func (m manifest) object(version, kind, name string, fields object) object {
	metadata := object{"name": name, "labels": m.label()}
	if m.Namespace != "" {
		metadata["namespace"] = m.Namespace
	}
	fields["apiVersion"], fields["kind"], fields["metadata"] = version, kind, metadata
	return fields
}

// objects returns all but the Secret.
func (m manifest) objects() ([]object, error) {
	if err := m.job.CheckRepeatable(); err != nil {
		return nil, err
	}
	template, files, err := m.pod()
	if err != nil {
		return nil, err
	}
	objects := []object{m.object("v1", "Service", m.name, object{"spec": object{
		"clusterIP": "None", "publishNotReadyAddresses": true, "selector": m.label(),
	}})}
	if files != nil {
		objects = append(objects, m.object("v1", "ConfigMap", m.name+"-files", files))
	}
	onExit := func(action string, codes ...int) object {
		return object{"action": action, "onExitCodes": object{"containerName": agentOf(template)["name"], "operator": "In", "values": codes}}
	}
	_, pods := m.job.Nodes(1)
	return append(objects, m.object("batch/v1", "Job", m.name, object{"spec": object{
		"completionMode": "Indexed", "completions": pods, "parallelism": pods,
		// A shared limit would also share the delay before a replacement, which doubles with each pod that stops.
		"backoffLimitPerIndex": retries, "maxFailedIndexes": 0,
		"podReplacementPolicy": "Failed",
		"podFailurePolicy": object{"rules": []object{
			onExit("FailJob", exitcode.Usage, exitcode.Cancelled),
			onExit("Ignore", exitcode.Preempted),
			{"action": "Ignore", "onPodConditions": []object{{"type": "DisruptionTarget", "status": "True"}}},
		}},
		// An agent exits with 0 only once the whole job is done, and a pod that comes later would wait in vain.
		"successPolicy": object{"rules": []object{{"succeededCount": 1}}},
		"template":      template,
	}})), nil
}

func encode(objects []object) ([]byte, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	for _, o := range objects {
		if err := encoder.Encode(o); err != nil {
			return nil, err
		}
	}
	err := encoder.Close()
	return text.Bytes(), err
}

// Manifests returns the job as YAML that holds no secret. Where Apply would make one, the cluster
// does. For a job's own SecretFile, a comment gives the command that stores it.
func Manifests(job *launch.Job, options Options) ([]byte, error) {
	m := manifest{options, job, Name(job), options.Secret == "" && job.SecretFile == "" && len(job.Coordinator) == 0}
	objects, err := m.objects()
	if err != nil {
		return nil, err
	}
	if m.minted {
		objects = append(m.mint(), objects...)
	}
	text, err := encode(objects)
	if err != nil || m.minted || options.Secret != "" {
		return text, err
	}
	path, err := job.SecretPath()
	if err != nil {
		return nil, err
	}
	create := Kubectl(options, "create", "secret", "generic", m.secretName(), "--from-file="+secretKey+"="+path)
	return slices.Concat(fmt.Appendf(nil, "# Your secret is never printed. Store it first:\n#   %s\n",
		strings.ReplaceAll(launch.Quote(create...), "\n", "\n# ")), text), nil
}

// Kubectl returns a kubectl command for the job's cluster and namespace.
func Kubectl(options Options, args ...string) []string {
	command := append([]string{"kubectl"}, options.KubectlArgs...)
	if options.Namespace != "" {
		command = append(command, "--namespace="+options.Namespace)
	}
	return append(command, args...)
}

// Apply creates the job with kubectl. It changes nothing if a Job of that name exists.
func Apply(ctx context.Context, job *launch.Job, options Options) error {
	m := manifest{Options: options, job: job, name: Name(job)}
	objects, err := m.objects()
	if err != nil {
		return err
	}
	if options.Secret == "" {
		secret, err := job.Secret()
		if err != nil {
			return err
		}
		data := object{secretKey: base64.StdEncoding.EncodeToString(secret.Bytes())}
		objects = slices.Insert(objects, 0, m.object("v1", "Secret", m.secretName(), object{"data": data}))
	}
	text, err := encode(objects)
	if err != nil {
		return err
	}
	existing, err := launch.Call(ctx, nil, Kubectl(options, "get", "job", m.name, "--ignore-not-found", "--output=name")...)
	if err != nil {
		return err
	}
	if strings.TrimSpace(existing) != "" {
		return fmt.Errorf("the Job %s exists: choose another --job name, or run `%s` first, which keeps its checkpoints",
			m.name, launch.Quote(Kubectl(options, "delete", "job", m.name, "--cascade=foreground")...))
	}
	// A client-side apply would copy the Secret and the files into annotations.
	apply := Kubectl(options, "apply", "--server-side", "--field-manager=waypost", "--validate=strict", "--filename=-")
	// The trial run keeps a Job that is refused from leaving its other objects behind.
	if _, err = launch.Call(ctx, text, append(slices.Clone(apply), "--dry-run=server")...); err == nil {
		_, err = launch.Call(ctx, text, apply...)
	}
	return err
}
