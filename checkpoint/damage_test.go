package checkpoint_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/storage/storagetest"
)

func TestEveryByteIsChecked(t *testing.T) {
	t.Parallel()
	for _, compress := range []bool{false, true} {
		out := saveAlone(t, stateAt(1, 1, 0), checkpoint.Options{Compress: compress})
		ok(t, os.RemoveAll(filepath.Join(out, ".waypost"))) // no reader's marks to sync
		for _, name := range glob(t, out, "step-*", "*") {
			info, err := os.Stat(name)
			ok(t, err)
			for offset := range int(info.Size()) {
				flip(t, name, offset)
				fails(t, checkpoint.ErrDamaged, name, verify(out), errorOf(load(out, nil, checkpoint.LoadOptions{})))
				flip(t, name, offset)
			}
		}
		ok(t, verify(out))
	}
}

var damages = map[string]func(t *testing.T, name string){
	"first bit": func(t *testing.T, name string) { flip(t, name, 0) },
	"last byte": func(t *testing.T, name string) { flip(t, name, -1) },
	"emptied":   func(t *testing.T, name string) { ok(t, os.Truncate(name, 0)) },
	"truncated": func(t *testing.T, name string) { ok(t, os.Truncate(name, 300)) },
	"extended":  func(t *testing.T, name string) { ok(t, os.Truncate(name, 1<<20)) },
	"missing":   func(t *testing.T, name string) { ok(t, os.Remove(name)) },
}

func TestAllHostsFallBackTogether(t *testing.T) {
	t.Parallel()
	for _, file := range []string{"manifest.json", "rank-00002-000.safetensors"} {
		for kind, damage := range damages {
			t.Run(file+" "+kind, func(t *testing.T) {
				disk := newDisk(t)
				var log bytes.Buffer
				options := checkpoint.Options{Keep: checkpoint.Keep{Last: 2}, Logger: slog.New(slog.NewTextHandler(&log, nil))}
				j := startJob(t, disk, 3, options)
				ok(t, j.save(10)...)
				ok(t, j.save(20)...)
				j.close()
				url := listed(t, disk.Dir())[1].URL
				name := filepath.Join(url, file)
				damage(t, name)
				fails(t, checkpoint.ErrDamaged, name, verify(url))

				j = startJob(t, disk, 3, options)
				j.resume(t, 10)
				if !strings.Contains(log.String(), name) {
					t.Errorf("the log does not name %s: %s", name, &log)
				}
				ok(t, j.save(30)...)
				ok(t, verify(disk.Dir()+"@10")) // the damaged one is not one of the last two
			})
		}
	}
}

func (j *job) tryRestore(options checkpoint.RestoreOptions) []error {
	return j.each(func(host int, m *checkpoint.Manager) error {
		return errorOf(m.Restore(ctx, stateAt(0, len(j.managers), host), options))
	})
}

func TestNeverFromScratchBesideDamage(t *testing.T) {
	disk := newDisk(t)
	j := startJob(t, disk, 2, checkpoint.Options{})
	ok(t, j.save(1)...)
	ok(t, j.save(2)...)
	j.close()
	names := glob(t, disk.Dir(), "step-*", "rank-00001*")
	flip(t, names[1], -1)
	j = startJob(t, disk, 2, checkpoint.Options{})
	fails(t, checkpoint.ErrDamaged, names[1], j.tryRestore(checkpoint.RestoreOptions{Step: new(int64(2))})...)
	flip(t, names[0], -1)
	for _, name := range names {
		fails(t, checkpoint.ErrDamaged, name, j.tryRestore(checkpoint.RestoreOptions{})...)
	}
	fails(t, checkpoint.ErrNotRestored, "", j.save(1)...)
	fails(t, checkpoint.ErrNotFound, "step 7", j.tryRestore(checkpoint.RestoreOptions{Step: new(int64(7))})...)
}

func TestOtherErrorsAreNotDamage(t *testing.T) {
	disk := newDisk(t)
	j := startJob(t, disk, 2, checkpoint.Options{})
	ok(t, j.save(1)...)
	ok(t, j.save(2)...)
	for host := range 2 {
		for n := 1; ; n++ {
			j.stores[host].Inject(storagetest.FailAt(n, syscall.EIO))
			errs := j.tryRestore(checkpoint.RestoreOptions{})
			if j.stores[host].Count() < n {
				ok(t, errs...)
				break
			}
			fails(t, nil, syscall.EIO.Error(), errs...)
			if errors.Is(errs[0], checkpoint.ErrDamaged) {
				t.Fatalf("call %d: %v", n, errs[0])
			}
		}
		j.stores[host].Inject(nil)
	}
	refusal := errors.New("another model")
	accept := func(r *checkpoint.Reader) error { return fmt.Errorf("step %d: %w", r.Info().Step, refusal) }
	fails(t, nil, "step 2: another model", j.tryRestore(checkpoint.RestoreOptions{Accept: accept})...)
}

func TestVerifyNamesEveryDamagedFile(t *testing.T) {
	disk := newDisk(t)
	ok(t, startJob(t, disk, 3, checkpoint.Options{}).save(1)...)
	names := glob(t, disk.Dir(), "step-*", "rank-*")
	flip(t, names[0], -1)
	ok(t, os.Remove(names[2]))
	err := verify(disk.Dir())
	fails(t, checkpoint.ErrDamaged, names[0], err)
	fails(t, checkpoint.ErrDamaged, names[2]+" is damaged: it is missing", err)
	if damage, _ := errors.AsType[*checkpoint.DamageError](err); damage.URL != names[0] || strings.Contains(err.Error(), names[1]) {
		t.Errorf("got %v", err)
	}
}

func TestReaderThatLosesTheRace(t *testing.T) {
	out := saveAlone(t, stateAt(1, 1, 0), checkpoint.Options{})
	ok(t, os.RemoveAll(filepath.Join(out, ".waypost"))) // so the reader leaves no mark
	r, err := checkpoint.Open(ctx, out)
	ok(t, err)
	defer r.Close()
	ok(t, errorOf(checkpoint.Remove(ctx, out)))
	_, err = r.Load(ctx, nil, checkpoint.LoadOptions{})
	if fails(t, checkpoint.ErrRemoved, r.Info().URL, err); errors.Is(err, checkpoint.ErrDamaged) {
		t.Error("deletion was taken for damage")
	}
}

func TestPartialFallbackKeepsNoDamagedBytes(t *testing.T) {
	disk := newDisk(t)
	j := startJob(t, disk, 1, checkpoint.Options{})
	withHead := func(_ int, state map[string]any) { state["head"] = tensor.Of([]float32{1, 2}, 2) }
	ok(t, j.save(1)...)
	ok(t, j.saveWith(2, checkpoint.SaveOptions{}, withHead)...)
	flip(t, glob(t, disk.Dir(), "step-00000002*", "rank-*")[0], -1)
	state, partial := stateAt(0, 1, 0), checkpoint.RestoreOptions{Match: checkpoint.Match{Partial: true}}
	withHead(0, state)
	fails(t, checkpoint.ErrMismatch, `"head", which has been partly overwritten`, errorOf(j.managers[0].Restore(ctx, state, partial)))
	ok(t, errorOf(checkpoint.Remove(ctx, disk.Dir()+"@2")), errorOf(j.managers[0].Restore(ctx, state, partial)))
}

func TestVerifyRecordsDamageAndRepair(t *testing.T) {
	disk := newDisk(t)
	j := startJob(t, disk, 1, checkpoint.Options{Keep: checkpoint.Keep{Last: 2}})
	ok(t, j.save(1)...)
	ok(t, j.save(2)...)
	name := glob(t, disk.Dir(), "step-00000002*", "rank-*")[0]
	flip(t, name, -1)
	fails(t, checkpoint.ErrDamaged, name, verify(disk.Dir()))
	ok(t, j.save(3)...)
	hasSteps(t, disk.Dir(), 1, 2, 3)
	flip(t, name, -1)
	ok(t, verify(disk.Dir()+"@2"), errorOf(checkpoint.Pin(ctx, disk.Dir()+"@2")))
	r, err := checkpoint.Open(ctx, disk.Dir()+"@2")
	ok(t, err)
	defer r.Close()
	if info := r.Info(); info.Problem != "" || !info.Pinned {
		t.Errorf("opened %+v", info)
	}
}

func TestLostManifestIsDamage(t *testing.T) {
	disk := newDisk(t)
	j := startJob(t, disk, 2, keepOne)
	ok(t, j.save(1)...)
	j.close()
	name := glob(t, disk.Dir(), "step-*", "manifest.json")[0]
	contents := readFile(t, name)
	ok(t, os.Remove(name), os.RemoveAll(filepath.Join(disk.Dir(), ".waypost")))

	j = startJob(t, disk, 2, keepOne)
	fails(t, checkpoint.ErrDamaged, name, j.tryRestore(checkpoint.RestoreOptions{})...)
	fails(t, checkpoint.ErrDamaged, name, errorOf(j.managers[0].Latest(ctx)), verify(disk.Dir()))
	fails(t, checkpoint.ErrNotRestored, "", j.save(1)...)
	j.close()

	// Nothing collects its data, so the manifest can be put back.
	j = startJob(t, disk, 2, checkpoint.Options{Keep: keepOne.Keep, StartOver: true})
	ok(t, j.save(2)...)
	ok(t, j.save(3)...)
	j.close()
	ok(t, errorOf(checkpoint.GC(ctx, disk.Dir(), keepOne.Keep, false)))
	if info := listed(t, disk.Dir())[0]; info.Step != 1 || !strings.Contains(info.Problem, name) {
		t.Errorf("listed %+v", info)
	}
	ok(t, os.WriteFile(name, contents, 0o666), verify(disk.Dir()+"@1"), os.Remove(name))
	ok(t, errorOf(checkpoint.Remove(ctx, disk.Dir()+"@1")))
	if folders := glob(t, disk.Dir(), "step-*"); len(folders) != 1 {
		t.Errorf("folders left: %v", folders)
	}
}

func TestRemoveAtEachCallOfASaveLeavesNoDamage(t *testing.T) {
	t.Parallel()
	for n, reached := 1, true; reached; n++ {
		disk := newDisk(t)
		j := startJob(t, disk, 1, checkpoint.Options{})
		hold, frozen, wake := storagetest.Hold(func(op storagetest.Op) bool { return op.N == n })
		j.stores[0].Inject(hold)
		pending := j.begin(t, 1)[0]
		select {
		case <-frozen:
		case <-pending.Done():
			reached = false
		}
		_, err := checkpoint.Remove(ctx, disk.Dir()+"@1")
		wake()
		if <-pending.Done(); err == nil {
			hasSteps(t, disk.Dir())
		} else {
			fails(t, checkpoint.ErrNotFound, "", err)
			ok(t, verify(disk.Dir()))
		}
		j.close()
	}
}
