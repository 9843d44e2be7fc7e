package storage_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/waypost/waypost/storage"
	"github.com/waypost/waypost/storage/gcstest"
)

func always(fault gcstest.Fault) func(gcstest.Request) gcstest.Fault {
	return func(gcstest.Request) gcstest.Fault { return fault }
}

func TestAFaultAtEveryRequestCommitsOnce(t *testing.T) {
	for name, fault := range map[string]gcstest.Fault{
		"429": gcstest.RateLimited, "503": gcstest.Unavailable,
		"cut": gcstest.Cut, "lost reply": gcstest.LoseReply, "cut reply": gcstest.CutReply,
	} {
		t.Run(name, func(t *testing.T) {
			server, data := gcstest.Start(t), pattern(25_000)
			for n := 1; ; n++ {
				store := open(t, server.URL(fmt.Sprint(n)))
				storage.SetPartSize(store, 10_000)
				server.Inject(gcstest.FailAt(n, fault))
				must(t, stream(t.Context(), store, "data", data, 100, 3000))
				must(t, store.Put(t.Context(), "manifest", data[:10]))
				must(t, store.Clone(t.Context(), "data", "clone"))
				must(t, store.Delete(t.Context(), "data"))
				wantFile(t, store, "clone", data)
				wantNames(t, store.Walk, "", "clone manifest")
				if server.Count() < n {
					return
				}
			}
		})
	}
}

func TestManyPartsAreComposedInOrder(t *testing.T) {
	store := open(t, gcstest.Start(t).URL("run"))
	storage.SetPartSize(store, 10)
	for _, parts := range []int{31, 32, 33, 70} {
		if parts == 70 {
			storage.SetBatchSize(store, 4) // so that composed parts are composed again
		}
		data, name := pattern(5+10*parts), fmt.Sprint(parts)
		must(t, stream(t.Context(), store, name, data, 5, 7))
		wantFile(t, store, name, data)
	}
	wantNames(t, store.Walk, "", "31 32 33 70")
}

func TestListingGoesPastOnePage(t *testing.T) {
	server := gcstest.Start(t)
	store := open(t, server.URL("run"))
	storage.SetBatchSize(store, 10)
	for i := range 25 {
		must(t, store.Put(t.Context(), fmt.Sprint("dir/", i), nil))
	}
	server.Inject(nil)
	if infos, err := store.List(t.Context(), "dir"); len(infos) != 25 || server.Count() < 3 {
		t.Fatalf("got %d files (%v) in %d requests, want 25 in 3", len(infos), err, server.Count())
	}
}

func TestUploadsAreParallelAndBounded(t *testing.T) {
	server := gcstest.Start(t)
	store := open(t, server.URL("run"))
	storage.SetPartSize(store, 10)
	var uploads atomic.Int32
	ctx, cancel := context.WithCancel(t.Context())
	server.Inject(func(r gcstest.Request) gcstest.Fault {
		if r.Kind != gcstest.Upload {
			return gcstest.Pass
		}
		if uploads.Add(1) == storage.MaxTransfers {
			cancel()
		}
		return gcstest.Stall
	})
	w, err := store.Create(ctx, "file", storage.Layout{})
	must(t, err)
	n, err := w.Write(pattern(1000))
	if w.Abort(); !errors.Is(err, context.Canceled) || n > 10*(storage.MaxTransfers+1) {
		t.Fatalf("a stalled store took %d bytes (%v)", n, err)
	}
}

func TestARefusedPartFailsTheFile(t *testing.T) {
	server := gcstest.Start(t)
	store := open(t, server.URL("run"))
	storage.SetPartSize(store, 10)
	server.Inject(gcstest.FailAt(3, gcstest.Forbidden)) // the compose of two parts
	wantError(t, stream(t.Context(), store, "file", pattern(20), 0, 20), storage.ErrPermission, store.URL("file"))
	wantNames(t, store.Walk, "", "")
	server.Inject(gcstest.FailAt(1, gcstest.Forbidden))
	wantError(t, stream(t.Context(), store, "file", pattern(20), 0, 20), storage.ErrPermission, store.URL("file"))
	if _, err := store.Stat(t.Context(), "file"); !errors.Is(err, storage.ErrNotExist) {
		t.Fatal(err)
	}
}

func TestAStalledRequestIsSentAgain(t *testing.T) {
	t.Setenv("WAYPOST_GCS_TIMEOUT", "8s")
	server := gcstest.Start(t)
	server.Inject(gcstest.FailAt(1, gcstest.Stall))
	must(t, open(t, server.URL("run")).Put(t.Context(), "file", pattern(10)))
}

func TestAnOutageEndsInAnErrorThatIsNotDamage(t *testing.T) {
	server := gcstest.Start(t)
	must(t, open(t, server.URL("run")).Put(t.Context(), "file", pattern(1000)))
	t.Setenv("WAYPOST_GCS_TIMEOUT", "100ms")
	store := open(t, server.URL("run"))
	for _, fault := range []gcstest.Fault{gcstest.Stall, gcstest.Cut, gcstest.Unavailable} {
		server.Inject(func(r gcstest.Request) gcstest.Fault {
			if r.Kind == gcstest.Read {
				return fault
			}
			return gcstest.Pass
		})
		_, err := storage.ReadFile(t.Context(), store, "file", 1000)
		if err == nil || !strings.Contains(err.Error(), store.URL("file")+": gave up") ||
			errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, storage.ErrNotExist) {
			t.Errorf("fault %d: got %v", fault, err)
		}
	}
}

func TestAMissingBucketIsNotAnEmptyOne(t *testing.T) {
	gcstest.Start(t)
	store := open(t, "gs://mistyped/run")
	if _, err := store.List(t.Context(), ""); err == nil || !strings.Contains(err.Error(), "bucket does not exist") {
		t.Errorf("got %v", err)
	}
}

func TestALeaseIsTakenOverAndItsHolderLearnsOfIt(t *testing.T) {
	server := gcstest.Start(t)
	t.Setenv("WAYPOST_GCS_LEASE", "200ms")
	// The first holder reaches the bucket through a gate, which then closes.
	gate := newGate(t, server.Host())
	first, err := open(t, server.URL("run")).Lock(t.Context(), "first")
	must(t, err)
	gate.Lock()

	t.Setenv(gcstest.HostVariable, server.Host())
	t.Setenv("WAYPOST_GCS_LEASE", "1h")
	store := open(t, server.URL("run"))
	second, err := store.Lock(t.Context(), "second")
	if errors.Is(err, storage.ErrLocked) { // a renewal was already past the gate
		second, err = store.Lock(t.Context(), "second")
	}
	must(t, err)
	if !errors.Is(first.Err(), storage.ErrLockLost) {
		t.Error("two writers hold the lease")
	}

	gate.Unlock()
	eventually(t, func() bool { return strings.Contains(fmt.Sprint(first.Err()), "taken over by second") })
	must(t, first.Release())
	wantFile(t, store, storage.LockName, []byte("second"))
	must(t, second.Release())
}

func TestALeaseOutlastsAnOutageAndLostReplies(t *testing.T) {
	server := gcstest.Start(t)
	t.Setenv("WAYPOST_GCS_LEASE", "300ms")
	store := open(t, server.URL("run"))
	lock, err := store.Lock(t.Context(), "holder")
	must(t, err)
	server.Inject(always(gcstest.LoseReply))
	eventually(t, func() bool { return errors.Is(lock.Err(), storage.ErrLockLost) })
	server.Inject(nil)
	eventually(t, func() bool { return lock.Err() == nil })
	must(t, lock.Release())
	wantNames(t, store.Walk, "", "")
}

func TestACopiedLeaseIsVoid(t *testing.T) {
	server := gcstest.Start(t)
	t.Setenv("WAYPOST_GCS_LEASE", "1h")
	original, err := open(t, server.URL("a")).Lock(t.Context(), "the original's job")
	must(t, err)
	copyWithMetadata(t, server, "a%2F"+storage.LockName, "b%2F"+storage.LockName)
	must(t, open(t, server.URL("c")).Put(t.Context(), storage.LockName, []byte("copied from a disk")))
	for _, prefix := range []string{"b", "c"} {
		lock, err := open(t, server.URL(prefix)).Lock(t.Context(), "the copy's job")
		must(t, err)
		must(t, lock.Release())
	}
	must(t, errors.Join(original.Err(), original.Release()))
}

// newGate points new stores at a proxy that refuses requests while the returned mutex is locked.
func newGate(t *testing.T, host string) *sync.RWMutex {
	gate := new(sync.RWMutex)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: host})
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !gate.TryRLock() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		defer gate.RUnlock()
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	t.Setenv(gcstest.HostVariable, server.URL)
	return gate
}

func copyWithMetadata(t *testing.T, server *gcstest.Server, from, to string) {
	address := fmt.Sprintf("http://%s/storage/v1/b/%[2]s/o/%[3]s/rewriteTo/b/%[2]s/o/%[4]s", server.Host(), gcstest.Bucket, from, to)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, address, nil)
	must(t, err)
	reply, err := http.DefaultClient.Do(request)
	must(t, err)
	if must(t, reply.Body.Close()); reply.StatusCode != http.StatusOK {
		t.Fatal(reply.Status)
	}
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the condition never held")
		}
	}
}

func TestAURLThatLostASlashIsNoFolder(t *testing.T) {
	if _, err := storage.Open(t.Context(), "gs:/bucket/run"); err == nil || !strings.Contains(err.Error(), "lost a slash") {
		t.Errorf("got %v", err)
	}
	open(t, "./gs:/bucket/run")
}

func TestASmallFileIsReadInOneRequest(t *testing.T) {
	server := gcstest.Start(t)
	store := open(t, server.URL("run"))
	for _, size := range []int{0, 1, 32 << 10} {
		name := fmt.Sprint(size)
		must(t, store.Put(t.Context(), name, pattern(size)))
		server.Inject(nil)
		if wantFile(t, store, name, pattern(size)); server.Count() != 1 {
			t.Errorf("%d bytes took %d requests", size, server.Count())
		}
	}
}
