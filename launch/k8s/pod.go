package k8s

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/waypost/waypost/internal/auth"
	"github.com/waypost/waypost/launch"
	"github.com/waypost/waypost/preemption"
)

const (
	secretDir = "/waypost/secret"
	// user is the one in deploy/Dockerfile.
	user = 65532
)

// pod returns the Job's pod template, and the fields of the ConfigMap that holds its files, if any.
func (m manifest) pod() (template, files object, err error) {
	if template, err = parseTemplate(m.PodTemplate); err != nil {
		return nil, nil, launch.Usagef("--pod-template: %w", err)
	}
	spec, agent := child(template, "spec"), agentOf(template)
	if m.Image != "" {
		agent["image"] = m.Image
	}
	if agent["image"] == nil {
		return nil, nil, launch.Usagef("--image is missing: name an image that has waypost on its PATH (deploy/Dockerfile builds one)")
	}
	for i, volume := range m.Volumes {
		claim, dir, _ := strings.Cut(volume, ":")
		if claim == "" || !path.IsAbs(dir) {
			return nil, nil, launch.Usagef("--volume %s: want CLAIM:PATH, like checkpoints:/ckpt", volume)
		}
		mount(template, fmt.Sprint("waypost-volume-", i), dir, object{"persistentVolumeClaim": object{"claimName": claim}})
	}
	if err := checkOut(template, m.job.Out); err != nil {
		return nil, nil, err
	}
	files, locate, err := m.mountFiles(template)
	if err != nil {
		return nil, nil, err
	}
	mount(template, "waypost-secret", secretDir, object{"secret": m.secretVolume()})
	// `kubectl exec ... waypost job` finds the secret there too.
	agent["env"] = append(list(agent, "env"), object{"name": auth.Env, "value": path.Join(secretDir, secretKey)})

	job := *m.job
	given, _ := spec[graceKey].(int)
	job.Grace = cmp.Or(job.Grace, time.Duration(given)*time.Second, preemption.DefaultGrace)
	spec[graceKey] = int(math.Ceil(job.Grace.Seconds()))
	more := []string{launch.NodesFlag(job.Nodes(1)), "--supervised"}
	if _, pods := job.Nodes(1); pods > 1 && len(job.Coordinator) == 0 {
		more = append(more, fmt.Sprintf("--master=%s-0.%[1]s", m.name))
	}
	// With or without a set-up, the agent ends up as process 1, which gets the kubelet's SIGTERM.
	if agent["command"], err = literal(job.AfterSetup("/bin/sh", append([]string{"waypost"}, job.Args(locate, more...)...))); err != nil {
		return nil, nil, err
	}

	spec["restartPolicy"], spec["subdomain"] = "Never", m.name
	setDefaults(child(child(template, "metadata"), "labels"), m.label())
	if spec["hostNetwork"] == true {
		setDefaults(spec, object{"dnsPolicy": "ClusterFirstWithHostNet"})
	}
	// A template that has a security context keeps exactly that.
	if spec["securityContext"] == nil && agent["securityContext"] == nil {
		spec["securityContext"] = object{
			"runAsNonRoot": true, "runAsUser": user, "runAsGroup": user, "fsGroup": user, "fsGroupChangePolicy": "OnRootMismatch",
			"seccompProfile": object{"type": "RuntimeDefault"},
		}
	}
	setDefaults(agent, object{
		"name": "waypost", "terminationMessagePolicy": "FallbackToLogsOnError",
		"securityContext": object{"allowPrivilegeEscalation": false, "capabilities": object{"drop": []string{"ALL"}}},
	})
	return template, files, nil
}

// literal returns words that reach the container as they are: the kubelet expands $(NAME) and
// halves $$, and YAML 1.1 takes many bare words for other types.
func literal(words []string) ([]*yaml.Node, error) {
	nodes := make([]*yaml.Node, len(words))
	for i, word := range words {
		if !utf8.ValidString(word) {
			return nil, launch.Usagef("the argument %q is not UTF-8, which Kubernetes requires", word)
		}
		nodes[i] = quoted(strings.ReplaceAll(word, "$", "$$"))
	}
	return nodes, nil
}

func quoted(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: text}
}

func agentOf(template object) object { return list(child(template, "spec"), "containers")[0].(object) }

// child returns the object under key, which it makes if there is none.
func child(parent object, key string) object {
	o, ok := parent[key].(object)
	if !ok {
		o = object{}
		parent[key] = o
	}
	return o
}

func list(parent object, key string) []any {
	items, _ := parent[key].([]any)
	return slices.Clip(items)
}

// objects returns the items that are objects. The API server complains of any other.
func objects(items []any) []object {
	var found []object
	for _, item := range items {
		if o, ok := item.(object); ok {
			found = append(found, o)
		}
	}
	return found
}

func setDefaults(o, defaults object) {
	for key, value := range defaults {
		if o[key] == nil {
			o[key] = value
		}
	}
}
