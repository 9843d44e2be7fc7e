package checkpoint_test

import (
	"encoding/json"
	"errors"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/internal/manifest"
	"github.com/waypost/waypost/checkpoint/internal/outdir"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/storage/storagetest"
)

func (j *job) saveLoss(step int64, loss float64) []error {
	return j.saveWith(step, checkpoint.SaveOptions{Metrics: map[string]float64{"loss": loss}}, func(int, map[string]any) {})
}

func (j *job) saveNaN(step int64) []error {
	return j.saveWith(step, checkpoint.SaveOptions{}, func(host int, state map[string]any) {
		if host == len(j.managers)-1 {
			tensor.View[float32](state["weight"].(*tensor.Tensor).Shards[0].Data)[3] = float32(math.NaN())
		}
	})
}

func TestForgottenRestoreIsRefused(t *testing.T) {
	disk := newDisk(t)
	j := startJob(t, disk, 2, keepOne)
	ok(t, j.save(50_000)...)
	j.close()
	j = startJob(t, disk, 2, keepOne)
	fails(t, checkpoint.ErrNotRestored, "restore first", j.save(100)...)
	hasSteps(t, disk.Dir(), 50_000)
	j.close()

	j = startJob(t, disk, 2, checkpoint.Options{Keep: keepOne.Keep, StartOver: true})
	ok(t, j.save(100)...)
	ok(t, j.save(200)...)
	hasSteps(t, disk.Dir(), 50_000, 200)
	j.resume(t, 200)
}

func TestFailedSaveDeletesNothing(t *testing.T) {
	disk := newDisk(t)
	j := startJob(t, disk, 2, keepOne)
	ok(t, j.save(1)...)
	j.stores[1].Inject(storagetest.FailIf(isData, syscall.ENOSPC))
	fails(t, syscall.ENOSPC, "", j.save(2)...)
	j.stores[1].Inject(nil)
	j.resume(t, 1)
}

func TestLastFiniteCheckpointSurvives(t *testing.T) {
	disk := newDisk(t)
	j := startJob(t, disk, 2, keepOne)
	ok(t, j.saveLoss(1, 2.5)...)
	ok(t, j.saveLoss(2, 2.4)...)
	ok(t, j.saveNaN(3)...)
	ok(t, j.saveNaN(4)...)
	ok(t, j.saveLoss(5, math.NaN())...)
	hasSteps(t, disk.Dir(), 2, 5)
	text, err := json.Marshal(listed(t, disk.Dir()))
	if ok(t, err); !strings.Contains(string(text), `"finite":false,"metrics":{"loss":"NaN"}`) {
		t.Errorf("the listing is %s", text)
	}
	if restored := j.restore(t, checkpoint.RestoreOptions{Finite: true}); restored.Step != 2 {
		t.Errorf("restored %+v", restored)
	}
}

func TestDamagedCheckpointIsNotTheLastGoodOne(t *testing.T) {
	disk := newDisk(t)
	j := startJob(t, disk, 1, checkpoint.Options{Keep: checkpoint.Keep{Last: 2}})
	ok(t, j.save(1)...)
	ok(t, j.save(2)...)
	flip(t, glob(t, disk.Dir(), "step-00000002*", "rank-*")[0], -1)
	ok(t, j.saveNaN(3)...)
	ok(t, j.saveNaN(4)...)
	ok(t, verify(disk.Dir()+"@1"))

	ok(t, j.save(5)...)
	ok(t, j.save(6)...)
	j.close()
	flip(t, glob(t, disk.Dir(), "step-00000006*", "rank-*")[0], -1)
	ok(t, errorOf(checkpoint.GC(ctx, disk.Dir(), keepOne.Keep, false)))
	hasSteps(t, disk.Dir(), 5, 6)
	if infos := listed(t, disk.Dir()); infos[0].Problem != "" || infos[1].Problem == "" {
		t.Errorf("the listing is %+v", infos)
	}
}

func TestKeepRules(t *testing.T) {
	losses := []float64{5, 1, 4, 9, 2, 6, 7, 8}
	for _, test := range []struct {
		keep checkpoint.Keep
		want []int64
	}{
		{checkpoint.Keep{}, []int64{1, 2, 3, 4, 5, 6, 7, 8}},
		{checkpoint.Keep{Last: 3}, []int64{6, 7, 8}},
		{checkpoint.Keep{Every: 3}, []int64{3, 6, 8}},
		{checkpoint.Keep{Best: 2, Metric: "loss"}, []int64{2, 5, 8}},
		{checkpoint.Keep{Last: 2, Every: 5, Best: 1, Metric: "loss", Maximize: true}, []int64{4, 5, 7, 8}},
	} {
		disk := newDisk(t)
		j := startJob(t, disk, 1, checkpoint.Options{Keep: test.keep})
		for i, loss := range losses {
			ok(t, j.saveLoss(int64(i+1), loss)...)
		}
		hasSteps(t, disk.Dir(), test.want...)
	}
	fails(t, nil, "name of a metric", checkpoint.Keep{Best: 1}.Validate())
	fails(t, nil, "negative", checkpoint.Keep{Last: -1}.Validate())
}

func TestMisspeltMetricIsPointedOut(t *testing.T) {
	for metric, want := range map[string]int{"loss": 0, "los": 1} {
		var log strings.Builder
		j := startJob(t, newDisk(t), 1, checkpoint.Options{Keep: checkpoint.Keep{Best: 1, Metric: metric}, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		for step := range int64(4) {
			ok(t, j.saveLoss(step, 1)...)
		}
		if got := strings.Count(log.String(), "metric="+metric); got != want {
			t.Errorf("%s: the log is %q", metric, &log)
		}
	}
}

// record is what a test knows of one checkpoint.
type record struct {
	checkpoint.Info
	reader  *checkpoint.Reader
	foreign string
}

func TestAnyHistory(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		disk := newDisk(t)
		options := checkpoint.Options{Keep: checkpoint.Keep{Last: rapid.IntRange(1, 3).Draw(t, "keep")}}
		j := startJob(t, disk, 1, options)
		var live []*record
		var foreign []string
		step := int64(0)
		for range rapid.IntRange(1, 16).Draw(t, "actions") {
			action := rapid.SampledFrom([]string{"save", "save", "save", "nan", "import", "rollback", "pin", "read", "litter"}).Draw(t, "action")
			if len(live) == 0 || action == "save" || action == "nan" || action == "import" {
				step++
				metrics := map[string]float64{"loss": map[string]float64{"nan": math.NaN()}[action]}
				saved, err := j.managers[0].Save(ctx, step, stateAt(step, 1, 0), checkpoint.SaveOptions{Reason: action, Metrics: metrics})
				ok(t, err)
				before := len(live) + 1
				if live = survivors(append(live, &record{Info: saved.Info}), options.Keep.Last); before-len(live) != len(saved.Deleted) {
					t.Fatalf("deleted %+v, want %d", saved.Deleted, before-len(live))
				}
			} else if r := rapid.SampledFrom(live).Draw(t, "which"); action == "rollback" {
				j.close()
				j = startJob(t, disk, 1, options)
				step = j.restore(t, checkpoint.RestoreOptions{Step: &r.Step}).Step
			} else {
				r.apply(t, action)
				foreign = append(foreign, r.foreign)
			}
			if got := listed(t, disk.Dir()); !slices.EqualFunc(got, live, func(a checkpoint.Info, b *record) bool { return a.URL == b.URL && a.Pinned == b.Pinned }) {
				t.Fatalf("after %s, the output has %+v", action, got)
			}
		}
		for _, name := range slices.DeleteFunc(foreign, func(name string) bool { return name == "" }) {
			ok(t, errorOf(os.Stat(name)))
		}
	})
}

func (r *record) apply(t *rapid.T, action string) {
	var err error
	switch {
	case action == "litter":
		r.foreign = filepath.Join(r.URL, "notes.safetensors")
		err = os.WriteFile(r.foreign, nil, 0o666)
	case action == "pin" && r.Pinned:
		r.Info, err = checkpoint.Unpin(ctx, r.URL)
	case action == "pin":
		r.Info, err = checkpoint.Pin(ctx, r.URL)
	case r.reader != nil:
		err = r.reader.Verify(ctx, nil)
		r.reader.Close()
		r.reader = nil
	default:
		r.reader, err = checkpoint.Open(ctx, r.URL)
		t.Cleanup(r.reader.Close)
	}
	ok(t, err)
}

// survivors is the documented rule, written out.
func survivors(live []*record, keep int) (kept []*record) {
	finite := false
	for _, r := range slices.Backward(live) {
		ahead := r.Step > live[len(live)-1].Step
		if ahead || keep > 0 || r.Finite && !finite || r.Pinned || r.reader != nil || r.Reason == checkpoint.ReasonImport {
			kept = append(kept, r)
		}
		if !ahead {
			keep, finite = keep-1, finite || r.Finite
		}
	}
	slices.Reverse(kept)
	return kept
}

func TestRemoveAndGC(t *testing.T) {
	disk := newDisk(t)
	out := disk.Dir()
	j := startJob(t, disk, 1, checkpoint.Options{})
	for step := range int64(5) {
		ok(t, j.save(step)...)
	}
	ok(t, errorOf(checkpoint.Pin(ctx, out+"@0")))
	fails(t, checkpoint.ErrProtected, "pinned", errorOf(checkpoint.Remove(ctx, out+"@0")))
	r, err := checkpoint.Open(ctx, out+"@1")
	ok(t, err)
	fails(t, checkpoint.ErrProtected, "being read", errorOf(checkpoint.Remove(ctx, out+"@1")))
	r.Close()
	ok(t, errorOf(checkpoint.Remove(ctx, out+"@1")))
	fails(t, checkpoint.ErrBusy, "", errorOf(checkpoint.GC(ctx, out, checkpoint.Keep{}, false)))
	j.close()

	infos := listed(t, out)
	deadReader := filepath.Join(out, ".waypost", "marks", filepath.Base(infos[1].URL)+".reading.1000.TOKEN")
	ok(t, os.WriteFile(deadReader, nil, 0o666), os.Remove(filepath.Join(infos[3].URL, "manifest.json")), os.Remove(filepath.Join(infos[3].URL, "committed")))
	for _, dryRun := range []bool{true, false} {
		hasSteps(t, out, 0, 2, 3)
		swept, err := checkpoint.GC(ctx, out, keepOne.Keep, dryRun)
		if ok(t, err); len(swept.Checkpoints) != 1 || swept.Checkpoints[0].Step != 2 || !slices.Equal(swept.Leftovers, []string{infos[3].URL}) {
			t.Fatalf("swept %+v", swept)
		}
	}
	hasSteps(t, out, 0, 3)
	if folders, marks := glob(t, out, "step-*"), glob(t, out, ".waypost", "marks", "*"); len(folders) != 2 || len(marks) != 1 {
		t.Errorf("left: %v %v", folders, marks)
	}
}

func TestSchedule(t *testing.T) {
	s := checkpoint.Schedule{Steps: 4, Period: time.Minute}
	start := time.Now()
	for i, test := range []struct {
		seconds  time.Duration
		requests []string
		want     string
	}{
		{0, nil, ""}, {59, nil, ""}, {60, nil, "time"}, {61, nil, "interval"}, {120, nil, ""},
		{120, []string{""}, "demand"}, {121, []string{"preemption", "demand"}, "preemption"},
	} {
		for _, reason := range test.requests {
			s.Request(reason)
		}
		if reason, due := s.Due(int64(i+1), start.Add(test.seconds*time.Second)); reason != test.want || due != (reason != "") {
			t.Errorf("step %d: got %q, %v; want %q", i+1, reason, due, test.want)
		}
	}
}

func TestPinAtEachCallOfRetention(t *testing.T) {
	t.Parallel()
	for n, reached := 1, true; reached; n++ {
		disk := newDisk(t)
		j := startJob(t, disk, 1, keepOne)
		ok(t, j.save(1)...)
		hold, frozen, wake := storagetest.Hold(func(op storagetest.Op) bool { return op.N == n })
		j.stores[0].Inject(hold)
		pending := j.begin(t, 2)[0]
		select {
		case <-frozen:
		case <-pending.Done():
			reached = false
		}
		var err error
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			_, err = checkpoint.Pin(ctx, disk.Dir()+"@1")
		}()
		// Pin may rightly wait for a deletion under way; otherwise it ends while retention stands still.
		deleting := glob(t, disk.Dir(), ".waypost", "marks", "*.deleting") != nil
		for !closed(ended) && (!deleting || glob(t, disk.Dir(), ".waypost", "marks", "*.pinned") == nil) {
			time.Sleep(time.Millisecond)
		}
		wake()
		<-ended
		ok(t, errorOf(pending.Wait(ctx)))
		if err == nil {
			hasSteps(t, disk.Dir(), 1, 2)
			ok(t, verify(disk.Dir()+"@1"))
		} else if hasSteps(t, disk.Dir(), 2); !errors.Is(err, checkpoint.ErrRemoved) {
			fails(t, checkpoint.ErrNotFound, "", err)
		}
		j.close()
	}
}

func TestPinnedDataOutlivesItsManifest(t *testing.T) {
	disk := newDisk(t)
	j := startJob(t, disk, 1, keepOne)
	ok(t, j.save(1)...)
	pinned, err := checkpoint.Pin(ctx, disk.Dir())
	name, aside := filepath.Join(pinned.URL, "manifest.json"), filepath.Join(disk.Dir(), "aside")
	ok(t, err, os.Remove(filepath.Join(pinned.URL, "committed")), os.Rename(name, aside))
	ok(t, j.save(2)...)
	if info := listed(t, disk.Dir())[0]; !info.Pinned || !strings.Contains(info.Problem, name) {
		t.Errorf("listed %+v", info)
	}
	ok(t, os.Rename(aside, name), verify(pinned.URL), os.Remove(name), errorOf(checkpoint.Unpin(ctx, pinned.URL)))
	ok(t, j.save(3)...)
	if folders := glob(t, disk.Dir(), "step-*"); len(folders) != 1 {
		t.Errorf("folders left: %v", folders)
	}
}

func TestLinkedCheckpointIsRestoredAndOnlyUnlinked(t *testing.T) {
	target := listed(t, saveAlone(t, stateAt(1, 1, 0), checkpoint.Options{}))[0].URL
	disk := newDisk(t)
	ok(t, os.MkdirAll(disk.Dir(), 0o777), os.Symlink(target, filepath.Join(disk.Dir(), filepath.Base(target))))
	j := startJob(t, disk, 1, keepOne)
	j.resume(t, 1)
	ok(t, j.save(2)...)
	hasSteps(t, disk.Dir(), 2)
	ok(t, verify(target))
}

func TestDryRunBesideAJob(t *testing.T) {
	disk := newDisk(t)
	j := startJob(t, disk, 1, checkpoint.Options{})
	ok(t, j.save(1)...)
	ok(t, j.save(2)...)
	swept, err := checkpoint.GC(ctx, disk.Dir(), keepOne.Keep, true)
	if ok(t, err); len(swept.Checkpoints) != 1 || swept.Checkpoints[0].Step != 1 {
		t.Errorf("would sweep %+v", swept)
	}
	ok(t, j.save(3)...)
	hasSteps(t, disk.Dir(), 1, 2, 3)
}

// crowded returns an output with copies of one checkpoint as steps 1 to count, followed by dead saves.
func crowded(t *testing.T, count, dead int64) *storagetest.Disk {
	disk, original := newDisk(t), listed(t, saveAlone(t, stateAt(1, 1, 0), checkpoint.Options{}))[0].URL
	m, err := manifest.Decode("", readFile(t, filepath.Join(original, manifest.Name)))
	ok(t, err)
	for m.Step = 1; m.Step <= count+dead; m.Step++ {
		folder := filepath.Join(disk.Dir(), outdir.Attempt{Step: m.Step, Epoch: 1, Sequence: m.Step}.Folder())
		data, err := m.Encode()
		ok(t, err, os.MkdirAll(folder, 0o777), os.Link(filepath.Join(original, m.Files[0].Name), filepath.Join(folder, m.Files[0].Name)))
		if m.Step <= count {
			ok(t, os.WriteFile(filepath.Join(folder, manifest.Name), data, 0o666))
		}
	}
	return disk
}

func TestSaveDoesNotReadEveryOldManifest(t *testing.T) {
	t.Parallel()
	for keep, fromSave := range map[checkpoint.Keep]int64{{}: 0, {Last: 2, Every: 1}: 0, {Last: 500}: 1, {Every: 1, Best: 1, Metric: "loss"}: 1} {
		disk := crowded(t, 500, 0)
		j := startJob(t, disk, 1, checkpoint.Options{Keep: keep, StartOver: true})
		for i := range int64(2) {
			j.stores[0].Inject(nil)
			if ok(t, j.save(501+i)...); i >= fromSave && j.stores[0].Count() > 300 {
				t.Errorf("%+v: save %d made %d calls", keep, i, j.stores[0].Count())
			}
		}
		if got, want := len(listed(t, disk.Dir())), map[bool]int{true: 500, false: 502}[keep.Last == 500]; got != want {
			t.Errorf("%+v left %d checkpoints, want %d", keep, got, want)
		}
	}
}

func TestLongRunOfDeadSavesIsCollected(t *testing.T) {
	t.Parallel()
	disk := crowded(t, 70, 100)
	ok(t, startJob(t, disk, 1, checkpoint.Options{StartOver: true}).save(200)...)
	if folders := glob(t, disk.Dir(), "step-*"); len(folders) != 71 {
		t.Errorf("%d folders are left, want 71", len(folders))
	}
}

func TestSeveralBatchesAreRetired(t *testing.T) {
	t.Parallel()
	disk := crowded(t, 150, 0)
	ok(t, errorOf(checkpoint.Pin(ctx, disk.Dir()+"@70")))
	ok(t, startJob(t, disk, 1, checkpoint.Options{Keep: checkpoint.Keep{Last: 2, Every: 60}, StartOver: true}).save(151)...)
	hasSteps(t, disk.Dir(), 60, 70, 120, 150, 151)
}

func TestListingAgainReadsOnlyTheNewest(t *testing.T) {
	disk := crowded(t, 300, 0)
	j := startJob(t, disk, 1, checkpoint.Options{StartOver: true})
	before, err := j.managers[0].List(ctx)
	ok(t, err, j.save(301)[0], errorOf(checkpoint.Pin(ctx, disk.Dir()+"@2")), errorOf(checkpoint.Remove(ctx, disk.Dir()+"@3")))
	want := listed(t, disk.Dir())
	j.stores[0].Inject(nil)
	all, allErr := j.managers[0].List(ctx)
	last, lastErr := checkpoint.Recent(ctx, j.stores[0], 200, before)
	if ok(t, allErr, lastErr); !reflect.DeepEqual(all, want) || !reflect.DeepEqual(last, want[100:]) || j.stores[0].Count() > 300 {
		t.Errorf("listed %d and %d of %d in %d calls", len(all), len(last), len(want), j.stores[0].Count())
	}
}

func TestOldFolderWithOtherFilesIsRetiredOnce(t *testing.T) {
	disk := crowded(t, 100, 0)
	ok(t, os.WriteFile(filepath.Join(listed(t, disk.Dir())[0].URL, "notes"), nil, 0o666))
	j := startJob(t, disk, 1, checkpoint.Options{Keep: checkpoint.Keep{Last: 100}, StartOver: true})
	for step := range int64(2) {
		saved, err := j.managers[0].Save(ctx, 101+step, nil, checkpoint.SaveOptions{})
		if ok(t, err); len(saved.Deleted) != 1 || saved.Deleted[0].Step != step+1 {
			t.Errorf("deleted %+v", saved.Deleted)
		}
	}
}
