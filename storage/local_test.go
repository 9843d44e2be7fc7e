package storage_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/waypost/waypost/storage"
	"github.com/waypost/waypost/storage/gcstest"
)

const holdVariable = "WAYPOST_TEST_HOLD_LOCK"

func TestMain(m *testing.M) {
	if dir := os.Getenv(holdVariable); dir != "" {
		store, _ := storage.Open(context.Background(), dir)
		lock, err := store.Lock(context.Background(), "the child")
		fmt.Println(err)
		_, _ = io.Copy(io.Discard, os.Stdin)
		_ = lock.Release()
		return
	}
	m.Run()
}

func TestAKilledHolderFreesTheLock(t *testing.T) {
	store := open(t, t.TempDir())
	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env = append(os.Environ(), holdVariable+"="+store.URL(""))
	_, err := child.StdinPipe()
	must(t, err)
	out, err := child.StdoutPipe()
	must(t, errors.Join(err, child.Start()))
	if line, _ := bufio.NewReader(out).ReadString('\n'); line != "<nil>\n" {
		t.Fatalf("the child says %q", line)
	}
	_, err = store.Lock(t.Context(), "the parent")
	wantError(t, err, storage.ErrLocked, store.URL(""))
	must(t, child.Process.Kill())
	_ = child.Wait()
	lock, err := store.Lock(t.Context(), "the parent")
	must(t, err)
	defer func() { must(t, lock.Release()) }()

	must(t, os.Remove(store.URL(storage.LockName)))
	wantError(t, lock.Err(), storage.ErrLockLost, store.URL(storage.LockName))
}

func TestAnyMixOfWritesGivesTheSameFile(t *testing.T) {
	t.Parallel()
	store, source := open(t, t.TempDir()), pattern(6<<20)
	rapid.Check(t, func(r *rapid.T) {
		want := source[:rapid.SampledFrom([]int{0, 8, 4096, 5000}).Draw(r, "head")]
		w, err := store.Create(t.Context(), "file", storage.Layout{Head: len(want), Size: rapid.Int64Range(0, 4<<20).Draw(r, "hint")})
		must(t, err)
		head, want := want, append([]byte(nil), want...)
		for range rapid.IntRange(0, 3).Draw(r, "writes") {
			skip := rapid.SampledFrom([]int{0, 1, len(want) % storage.Alignment}).Draw(r, "skip")
			chunk := source[skip:][:rapid.SampledFrom([]int{1, 4096, 1 << 20, 1<<20 + 9, 4 << 20}).Draw(r, "size")]
			_, err := w.Write(chunk)
			must(t, err)
			want = append(want, chunk...)
		}
		must(t, w.Commit(head))
		wantFile(t, store, "file", want)
		must(t, store.Delete(t.Context(), "file"))
	})
}

func TestPruningDoesNotFailAWriter(t *testing.T) {
	store := open(t, t.TempDir())
	var writers sync.WaitGroup
	for _, name := range []string{"a/b/first", "a/b/second"} {
		writers.Go(func() {
			for range 30 {
				if err := errors.Join(store.Put(t.Context(), name, nil), store.Delete(t.Context(), name)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
}

func TestLinksAndPipes(t *testing.T) {
	store, outside := open(t, t.TempDir()), t.TempDir()
	blob := filepath.Join(outside, "blob")
	must(t, errors.Join(
		os.WriteFile(blob, []byte("linked"), 0o600),
		os.Symlink(blob, store.URL("file")), // as in a Hugging Face cache
		os.Symlink(outside, store.URL("folder")),
		os.Symlink("nowhere", store.URL("broken")),
		syscall.Mkfifo(store.URL("pipe"), 0o600),
	))
	wantNames(t, store.Walk, "", "file")
	wantNames(t, store.List, "", "file folder/")
	wantFile(t, store, "file", []byte("linked"))
	_, err := store.Open(t.Context(), "pipe")
	wantError(t, err, storage.ErrNotExist, store.URL("pipe"))
	must(t, store.Delete(t.Context(), "file"))
	if _, err := os.Stat(blob); err != nil {
		t.Errorf("deleting a link took its target: %v", err)
	}
}

func TestOpenRefusesOtherLocations(t *testing.T) {
	gcstest.Start(t)
	for _, url := range []string{"", "s3://bucket/run", "file:///tmp/run", "GS://bucket", "gs://", "gs:///run", "gs://Bucket", "gs://bucket/../run", "gs://bucket//run"} {
		if _, err := storage.Open(t.Context(), url); err == nil || !strings.Contains(err.Error(), "gs://bucket/prefix") {
			t.Errorf("%q: got %v", url, err)
		}
	}
}

func TestSplit(t *testing.T) {
	for url, want := range map[string]string{
		"a": ". a", "a/b/": "a b", "/a": "/ a", "/": "/ ", "gs://b": "gs://b ", "gs://b/x/y/": "gs://b/x y",
	} {
		if dir, name := storage.Split(url); dir+" "+name != want {
			t.Errorf("%q: got %q and %q, want %q", url, dir, name, want)
		}
	}
}

// BenchmarkWrite writes and syncs 512 MiB in TMPDIR.
func BenchmarkWrite(b *testing.B) {
	const size = 512 << 20
	store, data := open(b, b.TempDir()), pattern(size+1)
	for name, skip := range map[string]int{"aligned": 0, "unaligned": 1} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(size)
			for b.Loop() {
				must(b, stream(b.Context(), store, "file", data[skip:][:size], 4096, 16<<20))
				b.StopTimer()
				must(b, store.Delete(b.Context(), "file"))
				b.StartTimer()
			}
		})
	}
}

func TestDirectReadsToAnUnalignedEnd(t *testing.T) {
	store, want := open(t, t.TempDir()), pattern(5<<20+100)
	must(t, stream(t.Context(), store, "file", want, 0, len(want)))
	r, err := store.Open(t.Context(), "file")
	must(t, err)
	defer r.Close()
	direct := storage.Direct(r, 0, len(want))
	if direct == nil {
		t.Skip("this file system keeps what is written in its cache")
	}
	got := storage.AlignedBuffer(6 << 20)
	for _, offset := range []int{0, 1, storage.Alignment} {
		if n, err := direct.ReadAt(got, int64(offset)); !errors.Is(err, io.EOF) || !bytes.Equal(got[:n], want[offset:]) {
			t.Errorf("from byte %d: read %d of %d bytes (%v)", offset, n, len(want)-offset, err)
		}
	}
}
