package k8s

import (
	"encoding/base64"
	"fmt"
	"os"
	"path"
	"slices"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/waypost/waypost/launch"
	"github.com/waypost/waypost/storage"
)

const (
	// filesDir holds the job's files, each under its absolute path on the launching machine.
	filesDir = "/waypost/files"
	// maxFileBytes leaves room for the names in a ConfigMap's 1 MiB.
	maxFileBytes = 1_000_000
)

// persistent lists the kinds of volume that outlive a pod and its node.
var persistent = []string{"persistentVolumeClaim", "nfs", "csi"}

func mount(template object, name, dir string, volume object) {
	spec, agent := child(template, "spec"), agentOf(template)
	volume["name"] = name
	spec["volumes"] = append(list(spec, "volumes"), volume)
	agent["volumeMounts"] = append(list(agent, "volumeMounts"), object{"name": name, "mountPath": dir})
}

// volumeAt returns the innermost mount that holds a path and its volume, or nils.
func volumeAt(template object, file string) (mount, volume object) {
	longest := ""
	for _, candidate := range objects(list(agentOf(template), "volumeMounts")) {
		if dir, _ := candidate["mountPath"].(string); launch.Within(file, dir) && len(dir) > len(longest) {
			mount, longest = candidate, dir
		}
	}
	for _, candidate := range objects(list(child(template, "spec"), "volumes")) {
		if mount != nil && fmt.Sprint(candidate["name"]) == fmt.Sprint(mount["name"]) {
			return mount, candidate
		}
	}
	return nil, nil
}

// checkOut refuses an output that would go with its pod.
func checkOut(template object, out string) error {
	if out == "" || !storage.IsLocal(out) {
		return nil
	}
	mount, volume := volumeAt(template, out)
	if !path.IsAbs(out) || !slices.ContainsFunc(persistent, func(kind string) bool { return volume[kind] != nil }) {
		return launch.Usagef("--out %s is not on a persistent volume, so a preemption would take the checkpoints along: "+
			"use gs://bucket/prefix, or an absolute path on a claim that --volume CLAIM:PATH or --pod-template mounts", out)
	}
	if mount["readOnly"] == true {
		return launch.Usagef("--out %s is on the volume %v, which is mounted read-only", out, mount["name"])
	}
	return nil
}

// mountFiles mounts those of the job's inputs that no volume has. It returns the fields of their
// ConfigMap, or nil, and where the pod finds each path.
func (m manifest) mountFiles(template object) (object, func(string) string, error) {
	inputs := slices.DeleteFunc(m.job.Inputs(), func(input string) bool {
		_, volume := volumeAt(template, input)
		return volume != nil && input != m.job.JobFile && !slices.Contains(m.job.Files, input)
	})
	files, err := m.job.List(inputs)
	if err != nil || len(files) == 0 {
		return nil, nil, err
	}
	fields := object{}
	var items []object
	var total int64
	for i, file := range files {
		if total += file.Size; total > maxFileBytes {
			return nil, nil, launch.Usagef("with %s (%s) the job's files pass the %s that a ConfigMap holds: put it in gs://, on a volume or in the image",
				file.Path, humanize.Bytes(uint64(file.Size)), humanize.Bytes(maxFileBytes))
		}
		content, err := os.ReadFile(file.Path)
		if err != nil {
			return nil, nil, launch.Usagef("the job's files: %w", err)
		}
		key := fmt.Sprint("file-", i)
		if utf8.Valid(content) {
			child(fields, "data")[key] = quoted(string(content))
		} else {
			child(fields, "binaryData")[key] = base64.StdEncoding.EncodeToString(content)
		}
		item := object{"key": key, "path": quoted(file.Path[1:])}
		if file.Mode&0o100 != 0 {
			item["mode"] = 0o555
		}
		items = append(items, item)
	}
	mount(template, "waypost-files", filesDir, object{"configMap": object{"name": m.name + "-files", "items": items}})
	// A program finds its files as it did here.
	if len(m.job.Program) > 0 && slices.ContainsFunc(files, func(f launch.File) bool { return launch.Within(f.Path, m.job.Dir) }) {
		setDefaults(agentOf(template), object{"workingDir": path.Join(filesDir, m.job.Dir)})
	}
	return fields, func(file string) string {
		if launch.Among(file, inputs) {
			return path.Join(filesDir, file)
		}
		return file
	}, nil
}
