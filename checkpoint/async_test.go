package checkpoint_test

import (
	"bytes"
	"context"
	"math"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/storage/storagetest"
)

func (j *job) saveAsync(step int64) []error {
	return j.each(func(host int, m *checkpoint.Manager) error {
		return errorOf(m.SaveAsync(ctx, step, stateAt(step, len(j.managers), host), checkpoint.SaveOptions{}))
	})
}

func (j *job) wait() []error {
	return j.each(func(_ int, m *checkpoint.Manager) error { return m.Wait(ctx) })
}

func (j *job) begin(t *testing.T, step int64) []*checkpoint.Pending {
	pending := make([]*checkpoint.Pending, len(j.managers))
	ok(t, j.each(func(host int, m *checkpoint.Manager) (err error) {
		pending[host], err = m.Begin(ctx, step, stateAt(step, len(j.managers), host), checkpoint.SaveOptions{})
		return err
	})...)
	return pending
}

func TestAsyncSaveTakesTheValuesOfTheCall(t *testing.T) {
	j := startJob(t, newDisk(t), 2, checkpoint.Options{})
	hold, _, release := storagetest.Hold(isData)
	ok(t, j.each(func(host int, m *checkpoint.Manager) error {
		j.stores[host].Inject(hold)
		state := stateAt(5, 2, host)
		if err := m.Prepare(ctx, state); err != nil {
			return err
		}
		_, err := m.SaveAsync(ctx, 5, state, checkpoint.SaveOptions{})
		for _, name := range []string{"weight", "bias"} {
			clear(state[name].(*tensor.Tensor).Shards[0].Data)
			clear(state[name].(*tensor.Tensor).Shape)
		}
		state["step"] = 6
		return err
	})...)
	release()
	j.resume(t, 5)
}

func TestSlowStoreWithASaveOnEveryStep(t *testing.T) {
	disk := newDisk(t)
	j := startJob(t, disk, 1, checkpoint.Options{})
	j.stores[0].Inject(func(op storagetest.Op) error {
		if isData(op) && op.Kind == storagetest.Sync {
			time.Sleep(2 * time.Millisecond)
		}
		return nil
	})
	values := make([]int32, 1<<18)
	var steps []int64
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	var last *checkpoint.Pending
	for step := range int64(50) {
		values[len(values)-1] = int32(step)
		pending, err := j.managers[0].SaveAsync(ctx, step, tensor.Of(values, len(values)), checkpoint.SaveOptions{})
		ok(t, err)
		if last != nil && !closed(last.Done()) {
			t.Fatal("two copies of the state are in flight")
		}
		last, steps = pending, append(steps, step)
	}
	ok(t, j.wait()...)
	runtime.GC()
	runtime.GC() // empties the pools
	runtime.ReadMemStats(&after)
	if grown := int64(after.HeapAlloc) - int64(before.HeapAlloc); grown > 10<<20 {
		t.Errorf("50 saves of 1 MiB hold on to %d bytes", grown)
	}
	hasSteps(t, disk.Dir(), steps...)
	for _, info := range listed(t, disk.Dir()) {
		ok(t, errorOf(load(info.URL, tensor.Of(values, len(values)), checkpoint.LoadOptions{})))
		if got := values[len(values)-1]; got != int32(info.Step) {
			t.Fatalf("step %d holds the values of %d", info.Step, got)
		}
	}
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// staysOpen gives a save that must wait the time to end wrongly.
func staysOpen(t *testing.T, p *checkpoint.Pending) {
	t.Helper()
	select {
	case <-p.Done():
		t.Fatal("a save ended that had to wait")
	case <-time.After(50 * time.Millisecond):
	}
}

func TestBackgroundFailureReachesEveryHost(t *testing.T) {
	disk := newDisk(t)
	j := startJob(t, disk, 3, checkpoint.Options{})
	failOn := func(step string) {
		j.stores[1].Inject(storagetest.FailIf(func(op storagetest.Op) bool {
			return isData(op) && strings.HasPrefix(op.Name, "step-0000000"+step)
		}, syscall.ENOSPC))
	}
	failOn("1")
	ok(t, j.saveAsync(1)...)
	fails(t, syscall.ENOSPC, "save step 1", j.saveAsync(2)...)
	ok(t, j.saveAsync(3)...)
	ok(t, j.wait()...)
	failOn("4")
	ok(t, j.saveAsync(4)...)
	fails(t, syscall.ENOSPC, "rank-00001", j.each(func(_ int, m *checkpoint.Manager) error { return m.Close() })...)
	hasSteps(t, disk.Dir(), 3)
}

func holdStepOne() (storagetest.Fault, <-chan struct{}, func()) {
	return storagetest.Hold(func(op storagetest.Op) bool { return isData(op) && strings.HasPrefix(op.Name, "step-00000001") })
}

func TestSavesWriteTogetherAndCommitInOrder(t *testing.T) {
	disk := newDisk(t)
	j := startJob(t, disk, 2, checkpoint.Options{})
	hold, _, release := holdStepOne()
	defer release()
	j.stores[1].Inject(hold)
	j.begin(t, 1)
	for _, second := range j.begin(t, 2) {
		<-second.Released()
		staysOpen(t, second)
	}
	hasSteps(t, disk.Dir())
	release()
	ok(t, j.wait()...)
	hasSteps(t, disk.Dir(), 1, 2)
}

func TestCancelledSaveMakesWay(t *testing.T) {
	disk := newDisk(t)
	j := startJob(t, disk, 2, checkpoint.Options{})
	hold, reached, release := holdStepOne()
	defer release()
	j.stores[1].Inject(hold)
	periodic := j.begin(t, 1)
	<-reached
	periodic[1].Cancel()
	j.begin(t, 2)
	release()
	fails(t, context.Canceled, "save step 1", errorOf(periodic[0].Wait(ctx)))
	ok(t, j.wait()...)
	if folders := glob(t, disk.Dir(), "step-*"); len(folders) != 1 {
		t.Errorf("folders left: %v", folders)
	}
	j.resume(t, 2)
}

func TestInterruptedSaveDoesNotFailTheNext(t *testing.T) {
	disk := newDisk(t)
	j := startJob(t, disk, 1, checkpoint.Options{})
	interrupted, interrupt := context.WithCancel(ctx)
	defer interrupt()
	returned := make(chan struct{})
	j.stores[0].Inject(func(op storagetest.Op) error {
		if interrupt(); op.Kind == storagetest.List { // the clean-up, which so outlasts the call
			<-returned
		}
		return nil
	})
	fails(t, context.Canceled, "", errorOf(j.managers[0].Save(interrupted, 1, stateAt(1, 1, 0), checkpoint.SaveOptions{})))
	close(returned)
	ok(t, j.save(2)...)
	hasSteps(t, disk.Dir(), 2)
}

// The first large save is written while it is copied. Here the store stops at each of its first writes.
func TestFirstAsyncSaveTakesTheValuesOfTheCall(t *testing.T) {
	t.Parallel()
	values := make([]int32, 9<<20+1)
	state := map[string]any{"large": tensor.Of(values[3:], len(values)-3), "small": tensor.Of(values[:3], 3), "empty": tensor.Of(values[:0], 0)}
	for i := 0; i < len(values); i += 1021 {
		values[i] = int32(i + 1)
	}
	want := bytes.Clone(tensor.Bytes(values))
	for _, calls := range []int{0, 5, math.MaxInt} {
		j := startJob(t, newDisk(t), 1, checkpoint.Options{})
		hold, _, release := storagetest.Hold(func(op storagetest.Op) bool { return op.N > calls })
		j.stores[0].Inject(hold)
		for step := range int64(2) { // the second meets the buffer while it is being warmed
			_, err := j.managers[0].SaveAsync(ctx, step, state, checkpoint.SaveOptions{})
			clear(values)
			release()
			if ok(t, err, errorOf(j.managers[0].Restore(ctx, state, checkpoint.RestoreOptions{}))); !bytes.Equal(tensor.Bytes(values), want) {
				t.Fatalf("held after %d calls: save %d has other values", calls, step)
			}
		}
		j.close()
	}
}

func TestSavesEndInOrder(t *testing.T) {
	disk := newDisk(t)
	j := startJob(t, disk, 1, keepOne)
	ok(t, j.save(1)...)
	hold, reached, release := storagetest.Hold(func(op storagetest.Op) bool {
		return op.Kind == storagetest.Remove && strings.HasPrefix(op.Name, "step-00000001")
	})
	defer release()
	j.stores[0].Inject(hold)
	j.begin(t, 2)
	<-reached
	broken := func(context.Context, []byte, int) error { return syscall.EIO }
	failed, err := j.managers[0].Begin(ctx, 3, &tensor.Tensor{DType: tensor.U8, Shards: []tensor.Shard{{Source: broken}}}, checkpoint.SaveOptions{})
	ok(t, err)
	<-failed.Released()
	staysOpen(t, failed)
	release()
	fails(t, syscall.EIO, "", errorOf(failed.Wait(ctx)))
}
