package storage_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/waypost/waypost/storage"
	"github.com/waypost/waypost/storage/gcstest"
	"github.com/waypost/waypost/storage/storagetest"
)

func TestConformance(t *testing.T) {
	stores := map[string]func(*testing.T) storage.Store{
		"local": func(t *testing.T) storage.Store { return open(t, filepath.Join(t.TempDir(), "new", "root")) },
		"local with reflinks": func(t *testing.T) storage.Store {
			disk := storagetest.NewDisk(t.TempDir())
			disk.Reflinks = true
			return disk.Open()
		},
		"gcs": func(t *testing.T) storage.Store { return open(t, gcstest.Start(t).URL("some/root/")) },
		"flaky gcs": func(t *testing.T) storage.Store {
			server := gcstest.Start(t)
			server.Inject(gcstest.Flaky(1, 0.25))
			return open(t, server.URL(""))
		},
	}
	for kind, newStore := range stores {
		for name, test := range map[string]func(*testing.T, storage.Store){
			"streams": testStreams, "create only": testCreateOnly, "racing puts": testRacingPuts,
			"abort": testAbort, "ranges": testRanges, "missing": testMissing, "list": testList,
			"names": testNames, "clone": testClone, "cancel": testCancel, "lock": testLock,
		} {
			t.Run(kind+"/"+name, func(t *testing.T) {
				t.Setenv("WAYPOST_GCS_LEASE", "5s")
				test(t, newStore(t))
			})
		}
	}
}

func testStreams(t *testing.T, s storage.Store) {
	data := pattern(9<<20 + 77)
	for i, c := range []struct{ skip, size, head, chunk int }{
		{0, 0, 0, 1}, {0, 8, 8, 1}, {0, 5000, 4097, 7},
		{0, 9 << 20, 4096, 2 << 20},    // aligned
		{0, len(data), 100, 3<<20 + 1}, // address and offset agree, off the blocks
		{1, len(data) - 1, 0, 3 << 20}, // they disagree
	} {
		name, want := fmt.Sprint("dir/", i), data[c.skip:][:c.size]
		must(t, stream(t.Context(), s, name, want, c.head, c.chunk))
		wantFile(t, s, name, want)
	}
	w, err := s.Create(t.Context(), "dir/6", storage.Layout{Size: 20 << 20})
	must(t, err)
	_, err = w.Write(data[:2<<20])
	must(t, errors.Join(err, w.Commit(nil)))
	w.Abort()
	wantFile(t, s, "dir/6", data[:2<<20])
	wantNames(t, s.Walk, "", "dir/0 dir/1 dir/2 dir/3 dir/4 dir/5 dir/6")
}

func testCreateOnly(t *testing.T, s storage.Store) {
	must(t, s.Put(t.Context(), "file", []byte("first")))
	wantError(t, s.Put(t.Context(), "file", []byte("first")), storage.ErrExist, s.URL("file"))
	for _, size := range []int{10, 4<<20 + 1} {
		wantError(t, stream(t.Context(), s, "file", pattern(size), 0, 1<<20), storage.ErrExist, s.URL("file"))
	}
	wantFile(t, s, "file", []byte("first"))
	wantNames(t, s.Walk, "", "file")
}

func testRacingPuts(t *testing.T, s storage.Store) {
	var racers sync.WaitGroup
	errs := make([]error, 8)
	for i := range errs {
		racers.Go(func() { errs[i] = s.Put(t.Context(), "a/b/file", []byte{byte(i)}) })
	}
	racers.Wait()
	winner := slices.Index(errs, nil)
	wantFile(t, s, "a/b/file", []byte{byte(winner)})
	for _, err := range slices.Delete(errs, winner, winner+1) {
		wantError(t, err, storage.ErrExist, s.URL("a/b/file"))
	}
}

func testAbort(t *testing.T, s storage.Store) {
	w, err := s.Create(t.Context(), "dir/file", storage.Layout{Head: 4})
	must(t, err)
	_, err = w.Write(pattern(100))
	must(t, err)
	w.Abort()
	wantError(t, w.Commit(pattern(4)), fs.ErrClosed, s.URL("dir/file"))

	w, err = s.Create(t.Context(), "dir/file", storage.Layout{Head: 4})
	must(t, err)
	if w.Commit(pattern(5)) == nil {
		t.Error("a head of the wrong length was accepted")
	}
	wantNames(t, s.List, "", "")
}

func testRanges(t *testing.T, s storage.Store) {
	data := pattern(10_000)
	must(t, s.Put(t.Context(), "file", data))
	r, err := s.Open(t.Context(), "file")
	must(t, err)
	defer r.Close()
	var readers sync.WaitGroup
	for _, c := range [][2]int{{0, 1}, {5, 0}, {1, 9999}, {9999, 1}, {9990, 20}, {10_000, 1}, {20_000, 5}} {
		readers.Go(func() {
			got, want := make([]byte, c[1]), make([]byte, c[1])
			wantN, wantErr := bytes.NewReader(data).ReadAt(want, int64(c[0]))
			n, err := r.ReadAt(got, int64(c[0]))
			if n != wantN || errors.Is(err, io.EOF) != (wantErr != nil) || !bytes.Equal(got, want) {
				t.Errorf("range %v: got %d, %v; want %d, %v", c, n, err, wantN, wantErr)
			}
		})
	}
	readers.Wait()
	if info, err := s.Stat(t.Context(), "file"); err != nil || info.Size != 10_000 || info.ModTime.IsZero() {
		t.Errorf("got %+v, %v", info, err)
	}
	_, err = storage.ReadFile(t.Context(), s, "file", 9999)
	wantError(t, err, storage.ErrTooLarge, s.URL("file"))

	byURL, err := storage.OpenFile(t.Context(), s.URL("file"))
	must(t, err)
	if must(t, byURL.Close()); byURL.Size() != 10_000 {
		t.Errorf("got size %d", byURL.Size())
	}
}

func testMissing(t *testing.T, s storage.Store) {
	wantNames(t, s.List, "", "")
	must(t, s.Delete(t.Context(), "no/such/file"))
	must(t, s.Put(t.Context(), "dir/file", nil))
	for _, name := range []string{"other", "dir", "dir/file/below"} {
		_, err := s.Stat(t.Context(), name)
		wantError(t, err, storage.ErrNotExist, s.URL(name))
		_, err = s.Open(t.Context(), name)
		wantError(t, err, storage.ErrNotExist, s.URL(name))
		wantError(t, s.Clone(t.Context(), name, "copy"), storage.ErrNotExist, s.URL(name))
	}
}

func testList(t *testing.T, s storage.Store) {
	for _, name := range []string{"b", "a/y/z", "a/x", "a.txt", "ab/c"} {
		must(t, s.Put(t.Context(), name, []byte(name)))
	}
	wantNames(t, s.List, "", "a/ a.txt ab/ b")
	wantNames(t, s.List, "a", "a/x a/y/")
	wantNames(t, s.List, "none", "")
	wantNames(t, s.Walk, "", "a.txt a/x a/y/z ab/c b")
	wantNames(t, s.Walk, "a", "a/x a/y/z")
	if infos, _ := s.Walk(t.Context(), "ab"); infos[0].Size != 4 || infos[0].ModTime.IsZero() {
		t.Errorf("got %+v", infos)
	}
	must(t, errors.Join(s.Delete(t.Context(), "a/y/z"), s.Delete(t.Context(), "a/x")))
	wantNames(t, s.List, "", "a.txt ab/ b")
}

func testNames(t *testing.T, s storage.Store) {
	ctx := t.Context()
	const odd = "é ü/100%25 #?&*[x]+\\"
	must(t, s.Put(ctx, odd, []byte("odd")))
	wantFile(t, s, odd, []byte("odd"))
	for _, name := range []string{".", "..", "../x", "/x", "a/../../x", "a//b", "a/", "a\x00", "a\nb", "\xff"} {
		_, err1 := s.Create(ctx, name, storage.Layout{})
		_, err2 := s.Open(ctx, name)
		_, err3 := s.Stat(ctx, name)
		_, err4 := s.List(ctx, name)
		_, err5 := s.Walk(ctx, name)
		for _, err := range []error{
			err1, err2, err3, err4, err5,
			s.Put(ctx, name, nil), s.Delete(ctx, name), s.Clone(ctx, odd, name), s.Clone(ctx, name, "x"),
		} {
			wantError(t, err, storage.ErrBadName, s.URL(name))
		}
	}
	wantNames(t, s.Walk, "", odd)
}

func testClone(t *testing.T, s storage.Store) {
	must(t, s.Put(t.Context(), "a/file", pattern(5000)))
	err := s.Clone(t.Context(), "a/file", "b/file")
	if _, emulated := s.(*storagetest.Store); errors.Is(err, storage.ErrUnsupported) && storage.IsLocal(s.URL("")) && !emulated {
		wantNames(t, s.List, "", "a/")
		return
	}
	must(t, err)
	wantError(t, s.Clone(t.Context(), "a/file", "b/file"), storage.ErrExist, s.URL("b/file"))
	must(t, s.Delete(t.Context(), "a/file"))
	wantFile(t, s, "b/file", pattern(5000))
}

func testCancel(t *testing.T, s storage.Store) {
	cause := errors.New("called off")
	ctx, cancel := context.WithCancelCause(t.Context())
	w, err := s.Create(ctx, "file", storage.Layout{})
	must(t, err)
	_, err = w.Write(pattern(100))
	must(t, err)
	cancel(cause)
	wantError(t, w.Commit(nil), cause, s.URL("file"))
	wantError(t, s.Put(ctx, "file", nil), cause, s.URL("file"))
	wantNames(t, s.Walk, "", "")
}

func testLock(t *testing.T, s storage.Store) {
	ctx, cancel := context.WithCancel(t.Context())
	first, err := s.Lock(ctx, "the first job")
	must(t, err)
	cancel()
	_, err = open(t, s.URL("")).Lock(t.Context(), "the second job")
	if wantError(t, err, storage.ErrLocked, s.URL("")); !strings.Contains(err.Error(), "the first job") {
		t.Errorf("%q does not name the holder", err)
	}
	must(t, errors.Join(first.Err(), first.Release(), first.Release()))
	if !errors.Is(first.Err(), storage.ErrLockLost) {
		t.Error("a released lock counts as held")
	}
	second, err := s.Lock(t.Context(), "the second job")
	must(t, err)
	must(t, second.Release())
}
