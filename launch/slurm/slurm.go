// Package slurm runs a job through sbatch, with one agent on each node. Slurm signals the agents
// ahead of the time limit; they save and exit, and the batch script requeues the job.
package slurm

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"text/template"
	"time"

	"github.com/waypost/waypost/launch"
)

// DefaultWarning is how long before the time limit a job is told to save, unless Options say otherwise.
const DefaultWarning = 2 * time.Minute

// maxWarning is the most that sbatch --signal takes.
const maxWarning = 65535 * time.Second

// Options are what a site adds to a job.
type Options struct {
	// SbatchArgs become #SBATCH lines after the script's own, which they override.
	SbatchArgs []string
	Warning    time.Duration
	// Binary is the path of waypost on the nodes. The default is that of this program.
	Binary string
}

// The job's size is fixed for each allocation, so all agents share one outcome, and srun's exit code,
// the highest of theirs, is the job's. A node that fails makes Slurm itself requeue the job.
var script = template.Must(template.New("").Funcs(template.FuncMap{"quote": launch.Quote}).Parse(`#!/bin/bash
{{range .Directives}}#SBATCH {{.}}
{{end}}
cd {{quote .Dir}} || exit
{{- with .Setup}}
set -e
{{.}}
set +e
{{- end}}

{{if .Embedded -}}
first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
master=$(sinfo --all --noheader --nodes="$first" --format=%o | head -n 1)
{{end -}}
# The shell outlives a signal, so that the agents can finish their save.
trap : TERM USR1
srun --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 ${SLURM_CPUS_PER_TASK:+--cpus-per-task="$SLURM_CPUS_PER_TASK"} \
  --export=ALL --label --kill-on-bad-exit=0 --wait=60 \
  {{quote .Binary .Verb}} --nodes="$SLURM_JOB_NUM_NODES" {{if .Embedded}}--master="$master" {{end}}\
  {{.Args}}
code=$?

# scancel also ends in a save and code 75, but by then the job is no longer running.
if [ "$code" -eq 75 ] && [ "$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T)" = RUNNING ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$code"
`))

// Script returns the job's batch script. The nodes must share the job's folder, its secret file and
// the binary with this machine.
func Script(job *launch.Job, options Options) (string, error) {
	if err := job.CheckRepeatable(); err != nil {
		return "", err
	}
	secret, err := job.SecretPath()
	if err != nil {
		return "", err
	}
	lines, err := directives(job, options)
	if err != nil {
		return "", err
	}
	if options.Binary == "" {
		if options.Binary, err = os.Executable(); err != nil {
			return "", err
		}
	}
	var text strings.Builder
	err = script.Execute(&text, map[string]any{
		"Directives": lines, "Dir": job.Dir, "Setup": job.Setup, "Embedded": len(job.Coordinator) == 0,
		"Binary": options.Binary, "Verb": job.Verb, "Args": quoteForSbatch(job.Args(nil, "--secret-file="+secret)[1:]),
	})
	return text.String(), err
}

// quoteForSbatch keeps carriage returns out of the script, since sbatch refuses DOS line breaks.
func quoteForSbatch(words []string) string {
	return strings.ReplaceAll(launch.Quote(words...), "\r", `'$'\r''`)
}

func directives(job *launch.Job, options Options) ([]string, error) {
	warning := cmp.Or(options.Warning, DefaultWarning)
	if warning < time.Second || warning > maxWarning {
		return nil, launch.Usagef("--warning is %v; Slurm takes 1s to %v", warning, maxWarning)
	}
	least, most := job.Nodes(1)
	args := []string{
		"--job-name=" + job.Name, strings.Replace(launch.NodesFlag(least, most), ":", "-", 1),
		fmt.Sprint("--signal=USR1@", int(warning.Seconds())), "--requeue", "--open-mode=append",
	}
	if least == most { // with a range, this would make Slurm allocate the least
		args = append(args, "--ntasks-per-node=1")
	}
	var lines []string
	for _, arg := range append(args, options.SbatchArgs...) {
		if arg = strings.TrimSpace(arg); !strings.HasPrefix(arg, "-") || strings.ContainsAny(arg, "\r\n") {
			return nil, launch.Usagef("--sbatch-arg %q: want one option on one line, like --partition=gpu", arg)
		}
		lines = append(lines, directive(arg))
	}
	return lines, nil
}

// directive quotes the value of an option, written as --name=value or as "-n value", the way sbatch reads it.
func directive(arg string) string {
	cut := strings.IndexAny(arg, "= ") + 1
	name, value := arg[:cut], arg[cut:]
	if strings.ContainsAny(value, " \t\v\f#'\"\\") {
		value = `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value) + `"`
	}
	return name + value
}

// Submit passes the job's script to sbatch, and returns the job's id.
func Submit(ctx context.Context, job *launch.Job, options Options) (string, error) {
	text, err := Script(job, options)
	if err != nil {
		return "", err
	}
	if _, err := job.Secret(); err != nil {
		return "", err
	}
	output, err := launch.Call(ctx, []byte(text), "sbatch", "--parsable")
	id, _, _ := strings.Cut(strings.TrimSpace(output), ";") // the cluster's name may follow
	return id, err
}
