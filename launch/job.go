// Package launch describes a job that is to run on other machines. Its subpackages ssh, slurm and
// k8s place one agent of a [Job] on each of them.
package launch

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/waypost/waypost/storage"
)

// A Job is a `waypost train` or `waypost run` command, taken apart as far as the launchers need.
type Job struct {
	Name string
	Verb string // train or run
	// Flags are passed on as they are. They hold none of what the other fields stand for.
	Flags []string
	// Program is the command that run starts.
	Program []string

	// Dir is the absolute path of the folder that the job is launched from.
	Dir string
	// Out is a URL or a path, which may be relative to Dir. It is optional for run.
	Out string
	// JobFile, Data, Validation and Init are what train reads, as absolute paths or URLs.
	JobFile    string
	Data       []string
	Validation []string
	Init       string
	// Files are the absolute paths of further files and folders that the hosts need.
	Files []string

	MinNodes, MaxNodes int // zero if not given
	Coordinator        []string
	SecretFile         string        // absolute; if empty, the launcher keeps a secret for the job
	Grace              time.Duration // zero if not given
	StartOver          bool
	// Setup is shell text that runs on each host before the agent, which inherits its environment.
	Setup string
}

// Args returns the arguments of an agent, with more flags added. Each local path that train reads
// is replaced by what locate returns for it, unless locate is nil.
func (j *Job) Args(locate func(path string) string, more ...string) []string {
	there := func(path string) string {
		if locate == nil || !storage.IsLocal(path) {
			return path
		}
		return locate(path)
	}
	args := slices.Concat([]string{j.Verb, "--job=" + j.Name}, j.Flags)
	add := func(wanted bool, flag string) {
		if wanted {
			args = append(args, flag)
		}
	}
	add(j.Out != "", "--out="+j.AbsoluteOut())
	for _, path := range j.Data {
		args = append(args, "--data="+there(path))
	}
	if len(j.Validation) > 0 {
		var paths []string
		for _, path := range j.Validation {
			paths = append(paths, strconv.Quote(there(path)))
		}
		args = append(args, "--set=validation.files=["+strings.Join(paths, ", ")+"]")
	}
	if j.Init != "" {
		args = append(args, "--set=model.init="+there(j.Init))
	}
	add(len(j.Coordinator) > 0, "--coordinator="+strings.Join(j.Coordinator, ","))
	add(j.Grace > 0, "--grace="+j.Grace.String())
	add(j.StartOver, "--start-over")
	args = append(args, more...)
	switch {
	case j.JobFile != "":
		return append(args, "--", there(j.JobFile))
	case len(j.Program) > 0:
		return slices.Concat(args, []string{"--"}, j.Program)
	}
	return args
}

// Nodes returns the least and the most hosts, which are both fallback if the job does not say.
func (j *Job) Nodes(fallback int) (least, most int) {
	return cmp.Or(j.MinNodes, fallback), cmp.Or(j.MaxNodes, fallback)
}

// NodesFlag returns an agent's --nodes.
func NodesFlag(least, most int) string {
	if least == most {
		return fmt.Sprint("--nodes=", most)
	}
	return fmt.Sprint("--nodes=", least, ":", most)
}

// CheckRepeatable refuses a job that would lose work each time a scheduler starts it again.
func (j *Job) CheckRepeatable() error {
	if j.StartOver {
		return Usagef("--start-over would apply again after each preemption, and lose the job's progress: choose a new --out instead")
	}
	return nil
}

// A UsageError is a mistake in a job or in a launcher's options.
type UsageError struct{ error }

func (e UsageError) Unwrap() error { return e.error }

// Usagef formats a [UsageError].
func Usagef(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }
