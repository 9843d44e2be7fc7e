package train_test

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
)

// contents returns every file under a folder.
func contents(t *testing.T, folder string) map[string]string {
	t.Helper()
	files := map[string]string{}
	_ = filepath.WalkDir(folder, func(path string, _ fs.DirEntry, _ error) error {
		if content, err := os.ReadFile(path); err == nil {
			files[path] = string(content)
		}
		return nil
	})
	return files
}

func steps(t *testing.T, out string) []int64 {
	t.Helper()
	var steps []int64
	for _, info := range list(t, out) {
		steps = append(steps, info.Step)
	}
	return steps
}

func TestResumeOfAnotherJobIsRefusedByKey(t *testing.T) {
	out, job := jobtest.Out(t), append(opticks(t, 500), "train.steps=4")
	jobtest.Run(t, 0, jobtest.Tiny(out, job...)...)
	before := contents(t, out)
	for _, change := range []string{
		"model.layers=3", "model.heads=3", "model.context=6", "model.dropout=0", "data.shuffle=false",
		"train.seed=1", "train.batch=8", "train.micro_batch=3",
	} {
		key, _, _ := strings.Cut(change, "=")
		jobtest.Run(t, 2, jobtest.Tiny(out, append(job, change)...)...).Says(key + " was ")
	}
	jobtest.Run(t, 2, jobtest.Tiny(out, append(opticks(t, 501), "train.steps=4")...)...).Says("data.files was ")
	if !maps.Equal(before, contents(t, out)) {
		t.Error("a refused resume changed the output")
	}
	// The same text under another name is the same data, and a finished job has nothing to do.
	again := jobtest.Run(t, 0, jobtest.Tiny(out, append(opticks(t, 500), "train.steps=4")...)...)
	if len(again.Events("step", "checkpoint", "changed")) > 0 || again.Last("done").Step != 4 {
		t.Error("a finished job did more")
	}
}

func TestChangedStepsAndOptimizerAreReported(t *testing.T) {
	out := jobtest.Out(t)
	jobtest.Run(t, 0, jobtest.Tiny(out, "train.steps=3")...)
	job := jobtest.Run(t, 0, jobtest.Tiny(out, "train.steps=5", "optimizer.name=sgd", "optimizer.lr=0.5", "checkpoint.every=4", "mesh.fsdp=2")...)
	var keys []string
	for _, e := range job.Events("changed") {
		keys = append(keys, e.Key)
	}
	if want := []string{"optimizer.lr", "optimizer.name", "train.steps"}; !slices.Equal(keys, want) {
		t.Errorf("reported %v, want %v", keys, want)
	}
	if names := readTensors(t, out); names["optimizer.momentum_buffer.transformer.wte.weight"] == nil || names["optimizer.exp_avg.transformer.wte.weight"] != nil {
		t.Error("the checkpoint does not hold the new optimizer's slots")
	}
}

func TestDamagedCheckpointIsPassedOverLoudly(t *testing.T) {
	// The cosine schedule depends on the position in the run, so this covers resuming it too.
	out, job := jobtest.Out(t), []string{"train.steps=12", "checkpoint.every=4", "optimizer.schedule=cosine"}
	jobtest.Run(t, 0, jobtest.Tiny(out, job...)...)
	damage := func(url string) string {
		files, _ := filepath.Glob(filepath.Join(url, "*.safetensors"))
		content, err := os.ReadFile(files[0])
		if err == nil {
			content[len(content)-1] ^= 1
			err = os.WriteFile(files[0], content, 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
		return files[0]
	}
	file := damage(list(t, out)[2].URL)
	if start := jobtest.Run(t, 0, jobtest.Tiny(out, append(job, "mesh.fsdp=3")...)...).Says(file).Last("start"); start.Step != 8 {
		t.Errorf("resumed from step %d, want 8", start.Step)
	}
	jobtest.Undisturbed(t, out, 12, job...)

	for _, info := range list(t, out) {
		if info.Problem == "" {
			damage(info.URL)
		}
	}
	if job := jobtest.Run(t, 1, jobtest.Tiny(out, job...)...).Says("no checkpoint can be restored"); len(job.Events("step")) > 0 {
		t.Error("the job started from scratch beside its checkpoints")
	}
}

func TestRetentionAndTimedSaves(t *testing.T) {
	out := jobtest.Out(t)
	jobtest.Run(t, 0, jobtest.Tiny(out, "train.steps=23", "checkpoint.every=2", "checkpoint.keep=2", "checkpoint.keep_every=10", "checkpoint.compress=true")...)
	if got, want := steps(t, out), []int64{10, 20, 22, 23}; !slices.Equal(got, want) {
		t.Errorf("kept %v, want %v", got, want)
	}
	job := jobtest.Start(t, jobtest.Tiny(out, "checkpoint.interval=20ms")...)
	for range 3 {
		if saved := job.Await("checkpoint"); saved.Reason != "time" {
			t.Errorf("saved for the reason %q", saved.Reason)
		}
	}
	jobtest.Signal(t, job.PID(), syscall.SIGTERM)
	jobtest.Undisturbed(t, out, preempted(t, job, out))
}

func TestTimedSavesGoOnAfterOneWithNothingNew(t *testing.T) {
	// The validation holds the job at the step that it resumes from, where the timer finds it.
	out := jobtest.Out(t)
	jobtest.Run(t, 0, jobtest.Tiny(out, "train.steps=100")...)
	job := jobtest.Start(t, jobtest.Tiny(out, "validation.every=100", "validation.samples=5000", "checkpoint.interval=1ns")...)
	job.Await("checkpoint")
}

func TestACheckpointIsNoOutput(t *testing.T) {
	out := jobtest.Out(t)
	jobtest.Run(t, 0, jobtest.Tiny(out, "train.steps=2", "checkpoint.every=1")...)
	before := contents(t, filepath.Dir(out))
	for _, ref := range []string{out + "@1", list(t, out)[0].URL} {
		jobtest.Run(t, 2, jobtest.Tiny(ref, "train.steps=3")...).Says("names one checkpoint", "ckpt cp")
	}
	if !maps.Equal(before, contents(t, filepath.Dir(out))) {
		t.Error("a refused job wrote files")
	}
	fork := jobtest.Out(t)
	jobtest.Run(t, 0, "ckpt", "cp", out+"@1", fork)
	if start := jobtest.Run(t, 0, jobtest.Tiny(fork, "train.steps=2")...).Last("start"); start.Step != 1 {
		t.Errorf("the copy of step 1 resumed from step %d", start.Step)
	}
	jobtest.Run(t, 0, "ckpt", "diff", out, fork)
}

func TestStartingOver(t *testing.T) {
	out := jobtest.Out(t)
	jobtest.Run(t, 0, jobtest.Tiny(out, "train.steps=9")...)
	jobtest.Run(t, 0, jobtest.Tiny(out, "train.steps=2", "train.seed=5", "--start-over")...)
	jobtest.Run(t, 0, jobtest.Tiny(out, "train.steps=4", "train.seed=5")...)
	jobtest.Undisturbed(t, out, 4, "train.seed=5")
}

func TestFineTuningFromAnExportOrACheckpoint(t *testing.T) {
	base, folder := jobtest.Out(t), filepath.Join(t.TempDir(), "model")
	jobtest.Run(t, 0, jobtest.Tiny(base, "train.steps=3", "mesh.fsdp=2")...)
	jobtest.Run(t, 0, "ckpt", "export", base, folder)
	fromFolder, fromCheckpoint := jobtest.Out(t), jobtest.Out(t)
	jobtest.Run(t, 0, jobtest.Tiny(fromFolder, "train.steps=2", "model.init="+folder, "mesh.fsdp=3")...)
	jobtest.Run(t, 0, jobtest.Tiny(fromCheckpoint, "train.steps=2", "model.init="+base)...)
	jobtest.Run(t, 0, "ckpt", "diff", fromFolder, fromCheckpoint)

	// Neither job needs its origin again, but neither may be given another.
	jobtest.Run(t, 0, jobtest.Tiny(base, "train.steps=5")...)
	jobtest.Run(t, 2, jobtest.Tiny(fromFolder, "train.steps=4", "model.init="+base)...).Says("model.init was ")
	if err := os.RemoveAll(folder); err != nil {
		t.Fatal(err)
	}
	jobtest.Run(t, 0, jobtest.Tiny(fromFolder, "train.steps=4", "model.init="+folder)...)
	jobtest.Run(t, 0, jobtest.Tiny(fromCheckpoint, "train.steps=4", "model.init="+base)...)
	jobtest.Run(t, 0, "ckpt", "diff", fromFolder, fromCheckpoint)
}

func TestBadInputGetsOneMessageAndTouchesNothing(t *testing.T) {
	for want, changes := range map[string][]string{
		"did you mean mesh.fsdp?":    {"mesh.fsdb=2"},
		"train.steps: want a number": {"train.steps=ten"},
		"each worker needs a device": {"mesh.workers=5"},
		"does not exist":             {"data.format=text", "--data=absent.txt"},
		"too short":                  opticks(t, 20),
		"outside the model's vocab":  append(opticks(t, 500), "model.vocab=100"),
		"the job would fit with":     {"mesh.device_memory=150KB"},
		"no Hugging Face folder":     {"model.init=absent"},
		"s3:// is not supported":     {"--out=s3://bucket/run"},
		"--nodes is":                 {"--nodes=3:2"},
		"--node-rank is 1":           {"--node-rank=1"},
		"--advertise":                {"--advertise=127.0.0.1:5000"},
		"no secret":                  {"--nodes=2"},
	} {
		out := jobtest.Out(t)
		job := jobtest.Run(t, 2, jobtest.Tiny(out, changes...)...).Says(want)
		if _, err := os.Stat(out); err == nil || strings.Count(job.Stderr(), "\n") != 1 {
			t.Errorf("%v made the output, or printed more than one line", changes)
		}
	}
}

func TestBusyOrUnwritableOutputIsRefused(t *testing.T) {
	out := jobtest.Out(t)
	first := jobtest.Start(t, jobtest.Tiny(out, "--job=first")...)
	first.Await("step")
	file := strings.TrimPrefix(opticks(t, 10)[1], "--data=")
	for want, out := range map[string]string{`job "first"`: out, "not a directory": filepath.Join(file, "run")} {
		if job := jobtest.Run(t, 1, jobtest.Tiny(out)...).Says(want); len(job.Events("start")) > 0 {
			t.Error("the job started")
		}
	}
	stopAndCompare(t, first, out)
}
