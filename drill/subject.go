package drill

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"slices"

	"github.com/waypost/waypost/trainer/arch"
	"github.com/waypost/waypost/trainer/job"
)

// A Subject is what gets drilled: a [Train] or a [Script].
type Subject interface {
	// fit checks the subject, and returns it shortened to steps, if that is not 0, and ready for
	// so many faults in one run.
	fit(steps int64, faults int) (Subject, error)
	// arguments returns waypost's, with flags among them. workers, if not 0, asks for a size other
	// than the undisturbed run's, which had that many.
	arguments(flags []string, workers int) []string
}

// Train is a job for `waypost train`. Without a File it is a small one, on synthetic data unless
// Data is given; in a program with a model of its own, it is that program's default job, shortened.
type Train struct {
	File string
	Data []string // files in place of the job's
	Set  []string // overrides, like "mesh.fsdp=2"

	mesh job.Mesh
}

// small has dropout, uneven shards and a short last micro-batch, so that a resume has much to get wrong.
var small = []string{
	"model.layers=2", "model.width=36", "model.heads=2", "model.context=16", "model.dropout=0.1",
	"train.batch=7", "train.micro_batch=2", "optimizer.warmup=5",
}

func (t Train) fit(steps int64, faults int) (Subject, error) {
	var files []string
	if t.File != "" {
		files = []string{t.File}
	} else {
		base, usual := []string{"timeouts.heartbeat=3s", fmt.Sprint("train.steps=", stepsPerFault*(faults+1))}, job.Default()
		if !arch.IsCustom(usual) {
			base = append(base, small...)
		}
		if len(t.Data) == 0 && usual.Data.Format != job.OwnFormat {
			base = append(base, "data.format=synthetic")
		}
		t.Set = append(base, t.Set...)
	}
	if steps != 0 {
		t.Set = append(slices.Clone(t.Set), fmt.Sprint("train.steps=", steps))
	}
	j, err := job.Load(files, t.Data, t.Set)
	if err != nil {
		return nil, err
	} else if j.Train.Steps < minSteps {
		return nil, tooShort(j.Train.Steps)
	}
	// A fault in a save needs one to come before the next fault is due.
	every := j.Train.Steps / (min(int64(faults), j.Train.Steps/stepsPerFault) + 1) / 2
	t.Set = append(slices.Clone(t.Set), fmt.Sprint("checkpoint.every=", min(every, cmp.Or(j.Checkpoint.Every, every))))
	t.mesh = j.Mesh
	return t, nil
}

func (t Train) arguments(flags []string, workers int) []string {
	args, set := append([]string{"train"}, flags...), t.Set
	if workers != 0 {
		// More shards need no more memory on a device. The tensor axis stays, as it decides the rounding.
		mesh := t.mesh
		mesh.Data, mesh.FSDP = max(1, mesh.Data*mesh.FSDP/(mesh.FSDP+1)), mesh.FSDP+1
		set = append(slices.Clone(set), fmt.Sprint("mesh.data=", mesh.Data), fmt.Sprint("mesh.fsdp=", mesh.FSDP),
			fmt.Sprint("mesh.workers=", min(otherCount(workers), mesh.Devices())))
	}
	for _, file := range t.Data {
		args = append(args, "--data", file)
	}
	for _, assignment := range set {
		args = append(args, "--set", assignment)
	}
	if t.File != "" {
		args = append(args, "--", t.File)
	}
	return args
}

// Script is a program for `waypost run` that saves through the Python client. It must take its
// output from the variable WAYPOST_OUT.
type Script struct {
	Command []string
	Workers int
	Flags   []string // more for `waypost run`
}

func (s Script) fit(int64, int) (Subject, error) {
	if len(s.Command) == 0 || s.Workers < 1 {
		return nil, errors.New("a script needs a command, and at least one worker")
	}
	_, err := exec.LookPath(s.Command[0])
	return s, err
}

func (s Script) arguments(flags []string, workers int) []string {
	if workers != 0 {
		s.Workers = otherCount(workers)
	}
	return slices.Concat([]string{"run", "--workers", fmt.Sprint(s.Workers)}, s.Flags, flags, []string{"--"}, s.Command)
}

func otherCount(workers int) int {
	if workers == 1 {
		return 2
	}
	return workers - 1
}

func (d *drill) isScript() bool {
	switch d.Subject.(type) {
	case Script, *Script:
		return true
	}
	return false
}
