package storage_test

import (
	"bytes"
	"errors"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/waypost/waypost/storage"
	"github.com/waypost/waypost/storage/storagetest"
)

// Each step is one call whose success promises something about one name.
var crashSteps = []struct {
	name   string
	want   []byte // nil: absent
	atomic bool
	run    func(t *testing.T, s storage.Store) error
}{
	{"a/b/data", pattern(9000), false, func(t *testing.T, s storage.Store) error {
		return stream(t.Context(), s, "a/b/data", pattern(9000), 100, 5000)
	}},
	{"a/c/manifest", pattern(50), true, func(t *testing.T, s storage.Store) error {
		return s.Put(t.Context(), "a/c/manifest", pattern(50))
	}},
	{"d/clone", pattern(9000), true, func(t *testing.T, s storage.Store) error {
		return s.Clone(t.Context(), "a/b/data", "d/clone")
	}},
	{"old/file", nil, false, func(t *testing.T, s storage.Store) error {
		return s.Delete(t.Context(), "old/file")
	}},
}

func TestEveryAcknowledgedChangeSurvivesAFaultAndACrash(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]error{
		"killed": storagetest.ErrKilled, "no space": syscall.ENOSPC,
		"no permission": syscall.EACCES, "lost reply": storagetest.LostReply(syscall.EIO),
	} {
		t.Run(name, func(t *testing.T) {
			for n, more := 1, true; more; n++ {
				for seed := range uint64(4) {
					more = faultThenCrash(t, n, fault, seed)
				}
			}
		})
	}
}

func faultThenCrash(t *testing.T, n int, fault error, seed uint64) (reached bool) {
	disk := storagetest.NewDisk(filepath.Join(t.TempDir(), "new", "out"))
	disk.Reflinks = true
	store := disk.Open()
	must(t, store.Put(t.Context(), "old/file", pattern(10)))
	store.Inject(storagetest.FailAt(n, fault))
	done := 0
	for _, step := range crashSteps {
		if err := step.run(t, store); err != nil {
			if !strings.Contains(err.Error(), disk.Dir()) || !strings.Contains(err.Error(), fault.Error()) {
				t.Fatalf("call %d: %q lacks the path or the cause", n, err)
			}
			break
		}
		done++
	}
	reached = store.Count() >= n
	if seed == 0 {
		must(t, disk.Crash())
	} else {
		must(t, disk.CrashPartly(seed+uint64(n)<<8))
	}
	for i, step := range crashSteps {
		got, err := storage.ReadFile(t.Context(), disk.Open(), step.name, 1<<20)
		if err != nil && !errors.Is(err, storage.ErrNotExist) {
			t.Fatal(err)
		}
		promised := i < done || step.atomic && err == nil
		if promised && (!bytes.Equal(got, step.want) || (err == nil) != (step.want != nil)) {
			t.Fatalf("call %d, seed %d: %s has %d bytes (%v), want %d", n, seed, step.name, len(got), err, len(step.want))
		}
	}
	return reached
}

func TestAFailedBackgroundWriteFailsTheFile(t *testing.T) {
	store := storagetest.NewDisk(t.TempDir()).Open()
	data := pattern(9<<20 + 5)
	for n := 1; ; n++ {
		store.Inject(storagetest.FailAt(n, syscall.ENOSPC))
		err := stream(t.Context(), store, "big", data, 0, 300_000)
		if store.Count() < n {
			must(t, err)
			return
		}
		if !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("call %d: got %v, want ENOSPC", n, err)
		}
		if _, err := store.Stat(t.Context(), "big"); !errors.Is(err, storage.ErrNotExist) {
			t.Fatalf("call %d: the failed file was left: %v", n, err)
		}
	}
}

func TestAHeldPutIsInvisible(t *testing.T) {
	store := storagetest.NewDisk(t.TempDir()).Open()
	fault, reached, release := storagetest.Hold(func(op storagetest.Op) bool { return op.Kind == storagetest.Rename })
	store.Inject(fault)
	done := make(chan error)
	go func() { done <- store.Put(t.Context(), "file", pattern(10)) }()
	<-reached
	if files, _ := store.Walk(t.Context(), ""); len(files) != 1 || !storage.IsScratch(files[0].Name) {
		t.Errorf("got %v, want one scratch file", files)
	}
	release()
	must(t, <-done)
}
