package k8s

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const graceKey = "terminationGracePeriodSeconds"

// decodeOne returns the one YAML document in a text, and the line of each key at its top.
func decodeOne(text []byte) (document object, lines map[string]int, err error) {
	document, lines = object{}, map[string]int{}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var node yaml.Node
		switch err := decoder.Decode(&node); {
		case errors.Is(err, io.EOF):
			return document, lines, nil
		case err != nil && bytes.Contains(text, []byte("\n\t")):
			return nil, nil, fmt.Errorf("%w; indent with spaces, not tabs", err)
		case err != nil:
			return nil, nil, err
		}
		switch body := node.Content[0]; {
		case body.ShortTag() == "!!null":
		case body.Kind != yaml.MappingNode:
			return nil, nil, fmt.Errorf("line %d: want the sections metadata and spec, as in a Pod", body.Line)
		case len(document) > 0:
			return nil, nil, fmt.Errorf("line %d starts a second object; keep only the pod, and apply the rest yourself", body.Line)
		default:
			for pair := range slices.Chunk(body.Content, 2) {
				lines[pair[0].Value] = pair[0].Line
			}
			if err := body.Decode(&document); err != nil {
				return nil, nil, err
			}
		}
	}
}

// parseTemplate reads a pod template, a Pod or a PodTemplate, and gives it a first container.
func parseTemplate(text []byte) (object, error) {
	template, lines, err := decodeOne(text)
	if err != nil {
		return nil, err
	}
	if template["kind"] == "PodTemplate" || template["kind"] == nil && template["template"] != nil && len(template) == 1 {
		template = child(object{"template": template["template"]}, "template")
	}
	if kind := template["kind"]; kind != nil && kind != "Pod" {
		return nil, fmt.Errorf("it holds a %v; want a Pod, or only a pod's metadata and spec", kind)
	}
	delete(template, "apiVersion")
	delete(template, "kind")
	delete(template, "status") // which kubectl prints
	for _, key := range slices.Sorted(maps.Keys(template)) {
		if _, isObject := template[key].(object); key != "metadata" && key != "spec" || !isObject && template[key] != nil {
			return nil, misplaced(key, lines[key])
		}
	}
	delete(child(template, "metadata"), "name")
	spec := child(template, "spec")
	if grace := spec[graceKey]; grace != nil {
		if spec[graceKey], err = strconv.Atoi(strings.TrimSpace(fmt.Sprint(grace))); err != nil {
			return nil, fmt.Errorf("spec.%s is %v; want a whole number of seconds", graceKey, grace)
		}
	}
	if spec["containers"] == nil {
		spec["containers"] = []any{object{}}
	}
	if containers := list(spec, "containers"); len(containers) != 1 || len(objects(containers)) != 1 {
		return nil, fmt.Errorf("spec.containers must list one container, the agent's; " +
			"make any other a sidecar (in initContainers, with restartPolicy: Always), so that the pod ends with the agent")
	}
	agent := agentOf(template)
	for key, value := range map[string]any{"volumes": spec["volumes"], "volumeMounts": agent["volumeMounts"], "env": agent["env"]} {
		if _, isList := value.([]any); !isList && value != nil {
			return nil, fmt.Errorf("%s must be a list", key)
		}
	}
	if agent["command"] != nil || agent["args"] != nil {
		return nil, fmt.Errorf("the container's command and args are the job's: remove them, and put what must come first in --setup")
	}
	return template, nil
}

func misplaced(key string, line int) error {
	where, hint := key, "did you mean spec."+key+"?"
	if line > 0 {
		where = fmt.Sprintf("line %d: %s", line, key)
	}
	switch lower := strings.ToLower(key); lower {
	case "metadata", "spec":
		hint = "want a section named " + lower + ", with its keys indented below"
	case "labels", "annotations":
		hint = "did you mean metadata." + lower + "?"
	case "image", "resources", "env", "volumemounts":
		hint = "did you mean spec.containers[0]." + key + "?"
	}
	return fmt.Errorf("%s is out of place; %s", where, hint)
}
