package checkpoint_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/storage"
	"github.com/waypost/waypost/storage/storagetest"
)

var keepOne = checkpoint.Options{Keep: checkpoint.Keep{Last: 1}}

// sweep saves step 10, then makes each storage call of step 20's save fail in turn, on each host.
func sweep(t *testing.T, fault error, check func(t *testing.T, disk *storagetest.Disk, j *job, n int, errs []error)) {
	t.Parallel()
	for host := range 2 {
		for n, reached := 1, true; reached; n++ {
			reached = false
			t.Run(fmt.Sprintf("host %d call %d", host, n), func(t *testing.T) {
				disk := newDisk(t)
				j := startJob(t, disk, 2, keepOne)
				ok(t, j.save(10)...)
				j.stores[host].Inject(storagetest.FailAt(n, fault))
				errs := j.save(20)
				if reached = j.stores[host].Count() >= n; !reached && n < 5 {
					t.Fatalf("a save made only %d calls", n-1)
				}
				j.stores[host].Inject(nil)
				if (errs[0] == nil) != (errs[1] == nil) {
					t.Fatalf("the hosts disagree about the outcome: %v", errs)
				}
				check(t, disk, j, n, errs)
			})
		}
	}
}

// takeOver requires that a successor finds all of step 10 or 20, then commits 20 and tidies up.
func takeOver(t *testing.T, disk *storagetest.Disk, committed bool) {
	for _, info := range listed(t, disk.Dir()) {
		ok(t, verify(info.URL))
	}
	next := startJob(t, disk, 3, keepOne)
	restored := next.restore(t, checkpoint.RestoreOptions{})
	if restored.Skipped != nil || restored.Step != 20 && (committed || restored.Step != 10) {
		t.Fatalf("restored %+v; step 20 was reported as committed: %v", restored, committed)
	}
	ok(t, next.save(20)...)
	next.resume(t, 20)
	if folders := glob(t, disk.Dir(), "step-*"); len(folders) != 1 {
		t.Fatalf("folders left: %v", folders)
	}
}

func TestKilledAtEachCall(t *testing.T) {
	sweep(t, storagetest.ErrKilled, func(t *testing.T, disk *storagetest.Disk, j *job, _ int, errs []error) {
		j.stores[0].Kill()
		takeOver(t, disk, errs[0] == nil)
	})
}

func TestPowerCutAtEachCall(t *testing.T) {
	sweep(t, storagetest.ErrKilled, func(t *testing.T, disk *storagetest.Disk, _ *job, _ int, errs []error) {
		ok(t, disk.Crash())
		takeOver(t, disk, errs[0] == nil)
	})
}

func TestPartialPowerCutAtEachCall(t *testing.T) {
	sweep(t, storagetest.LostReply(syscall.EIO), func(t *testing.T, disk *storagetest.Disk, _ *job, n int, errs []error) {
		ok(t, disk.CrashPartly(uint64(n)))
		takeOver(t, disk, errs[0] == nil)
	})
}

func TestFullOrForbiddenDiskAtEachCall(t *testing.T) {
	for _, cause := range []error{syscall.ENOSPC, storage.ErrPermission} {
		t.Run(cause.Error(), func(t *testing.T) {
			sweep(t, cause, func(t *testing.T, disk *storagetest.Disk, j *job, _ int, errs []error) {
				if errs[0] != nil {
					fails(t, cause, disk.Dir()+"/", errs...)
					ok(t, verify(disk.Dir()+"@10"))
				}
				ok(t, verify(disk.Dir()))
				ok(t, j.save(30)...)
				j.resume(t, 30)
				if folders := glob(t, disk.Dir(), "step-*"); len(folders) != 1 {
					t.Fatalf("folders left: %v", folders)
				}
			})
		})
	}
}

func TestLatestWaitsForTheSlowestHost(t *testing.T) {
	disk := newDisk(t)
	j := startJob(t, disk, 3, keepOne)
	ok(t, j.save(10)...)
	hold, reached, release := storagetest.Hold(func(op storagetest.Op) bool { return isData(op) && op.Kind == storagetest.Sync })
	defer release()
	j.stores[2].Inject(hold)
	var pending [3]*checkpoint.Pending
	ok(t, j.each(func(host int, m *checkpoint.Manager) (err error) {
		pending[host], err = m.Begin(ctx, 20, stateAt(20, 3, host), checkpoint.SaveOptions{})
		return err
	})...)
	<-reached
	<-pending[0].Released()
	<-pending[1].Released()
	staysOpen(t, pending[0])
	hasSteps(t, disk.Dir(), 10)
	release()
	ok(t, j.each(func(_ int, m *checkpoint.Manager) error { return m.Wait(ctx) })...)
	hasSteps(t, disk.Dir(), 20)
}

func TestAbsentHostIsNamed(t *testing.T) {
	disk := newDisk(t)
	options := checkpoint.Options{Group: member{newHub(2), 0}, Timeout: 10 * time.Millisecond}
	fails(t, context.DeadlineExceeded, "waiting for host 1", errorOf(checkpoint.NewManager(ctx, disk.Dir(), options)))
	hasSteps(t, disk.Dir())
}

func TestSecondJobIsRefused(t *testing.T) {
	disk := newDisk(t)
	first := startJob(t, disk, 1, checkpoint.Options{Holder: "the first job"})
	_, errs := tryJob(t, disk, 2, checkpoint.Options{})
	fails(t, checkpoint.ErrBusy, "the first job", errs...)
	ok(t, first.save(1)...)
	first.close()
	startJob(t, disk, 2, checkpoint.Options{}).resume(t, 1)
}

// lapsed is a store whose lock stops nobody, like the lease of a host that has frozen.
type lapsed struct{ storage.Store }

func (lapsed) Lock(context.Context, string) (storage.Lock, error) { return lapsed{}, nil }
func (lapsed) Err() error                                         { return nil }
func (lapsed) Release() error                                     { return nil }

func TestOldWriterWakesAtEachCall(t *testing.T) {
	t.Parallel()
	for n, reached := 1, true; reached; n++ {
		reached = false
		t.Run(fmt.Sprint("call ", n), func(t *testing.T) {
			disk := newDisk(t)
			store := disk.Open()
			old, err := checkpoint.NewManager(ctx, "", checkpoint.Options{Store: lapsed{store}, Keep: keepOne.Keep, Logger: silent})
			ok(t, err)
			defer old.Close()
			ok(t, errorOf(old.Save(ctx, 10, stateAt(10, 1, 0), checkpoint.SaveOptions{})))

			hold, frozen, wake := storagetest.Hold(func(op storagetest.Op) bool { return op.N == n })
			defer wake()
			store.Inject(hold)
			pending, err := old.Begin(ctx, 20, stateAt(20, 1, 0), checkpoint.SaveOptions{})
			ok(t, err)
			select {
			case <-frozen:
				reached = true
			case <-pending.Done():
			}
			next := startJob(t, disk, 2, keepOne)
			resumed := next.restore(t, checkpoint.RestoreOptions{})
			ok(t, next.save(30)...)
			wake()
			if _, err := pending.Wait(ctx); err == nil && resumed.Step != 20 {
				t.Fatal("the old writer announced a commit that its successor never saw")
			}
			fails(t, checkpoint.ErrFenced, "epoch 2", errorOf(old.Save(ctx, 40, stateAt(40, 1, 0), checkpoint.SaveOptions{})))
			hasSteps(t, disk.Dir(), 30)
			next.resume(t, 30)
		})
	}
}

func TestJoinMovesToAnotherMesh(t *testing.T) {
	disk := newDisk(t)
	j := startJob(t, disk, 3, keepOne)
	ok(t, j.save(1)...)
	ok(t, j.managers[1].Close())
	j.managers = []*checkpoint.Manager{j.managers[2], j.managers[0]} // the lock has to change hands
	group := newHub(2)
	ok(t, j.each(func(host int, m *checkpoint.Manager) error { return m.Join(ctx, member{group, host}, nil) })...)
	ok(t, j.save(2)...)
	if restored := j.resume(t, 2); restored.Epoch != 2 || restored.Mesh.Size() != 2 {
		t.Fatalf("restored %+v", restored.Info)
	}
	_, errs := tryJob(t, disk, 1, keepOne)
	fails(t, checkpoint.ErrBusy, "", errs...)
}

func TestBadOutputIsFoundAtOnce(t *testing.T) {
	open := func(outs ...string) []error {
		group := newHub(len(outs))
		return onEach(len(outs), func(host int) error {
			return errorOf(checkpoint.NewManager(ctx, outs[host], checkpoint.Options{Group: member{group, host}}))
		})
	}
	fails(t, nil, "is not the folder that host 0 writes to", open(t.TempDir(), t.TempDir())...)
	file := filepath.Join(t.TempDir(), "file")
	ok(t, os.WriteFile(file, nil, 0o666))
	fails(t, nil, file, open(file, file)...)
	fails(t, nil, "s3", open("s3://bucket/run")...)
}

func TestHostsMustFitTogether(t *testing.T) {
	disk := newDisk(t)
	j := startJob(t, disk, 2, checkpoint.Options{})
	save := func(step func(host int) int64, state func(host int) any) []error {
		return j.each(func(host int, m *checkpoint.Manager) error {
			return errorOf(m.Save(ctx, step(host), state(host), checkpoint.SaveOptions{}))
		})
	}
	one := func(int) int64 { return 1 }
	fails(t, checkpoint.ErrDiverged, "host 1 is saving 1", save(func(host int) int64 { return int64(host) }, func(int) any { return nil })...)
	fails(t, nil, "both hold rank 0", save(one, func(int) any { return checkpoint.Ranks{0: nil} })...)
	fails(t, nil, "no rank 2", save(one, func(host int) any { return checkpoint.Ranks{host + 1: nil} })...)
	fails(t, nil, `"f": a func()`, save(one, func(host int) any { return map[string]any{"f": []any{nil, func() {}}[host]} })...)
	j.close()
	if folders := glob(t, disk.Dir(), "step-*"); folders != nil {
		t.Fatalf("failed saves left %v", folders)
	}
	if err := j.save(2)[0]; !errors.Is(err, checkpoint.ErrClosed) || strings.Contains(err.Error(), "host") {
		t.Fatalf("a save after Close: %v", err)
	}
}

func TestACheckpointIsNoOutput(t *testing.T) {
	out := saveAlone(t, stateAt(1, 1, 0), checkpoint.Options{})
	url, best := listed(t, out)[0].URL, filepath.Join(t.TempDir(), "best")
	ok(t, os.CopyFS(best, os.DirFS(url)))
	hasSteps(t, best, 1)
	flip(t, filepath.Join(best, "manifest.json"), 50)
	for _, folder := range []string{url, best} {
		fails(t, nil, "it is one checkpoint", errorOf(checkpoint.NewManager(ctx, folder, checkpoint.Options{})))
		if files := glob(t, folder, "*"); len(files) != 3 {
			t.Errorf("it now holds %v", files)
		}
	}
	ok(t, os.WriteFile(filepath.Join(out, "manifest.json"), []byte(`{"by": "another program"}`), 0o666), verify(out))
	hasSteps(t, out, 1)
}
