package checkpoint_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/storage/storagetest"
)

var (
	ctx    = context.Background()
	silent = slog.New(slog.DiscardHandler)
)

// tester is what *testing.T and *rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

func ok(t tester, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatalf("%v", err)
	}
}

// fails requires that every error matches cause, if that is not nil, and mentions text.
func fails(t tester, cause error, text string, errs ...error) {
	t.Helper()
	for host, err := range errs {
		if err == nil || cause != nil && !errors.Is(err, cause) || !strings.Contains(err.Error(), text) {
			t.Fatalf("host %d: got error %v, want %v with %q", host, err, cause, text)
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }

func newDisk(t tester) *storagetest.Disk {
	dir, err := os.MkdirTemp("", "checkpoint")
	ok(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return storagetest.NewDisk(filepath.Join(dir, "out"))
}

// hub is a generation whose hosts are goroutines.
type hub struct {
	hosts int
	mu    sync.Mutex
	boxes map[string]*box
}

type box struct {
	value []byte
	full  chan struct{}
}

type member struct {
	*hub
	index int
}

func (h *hub) box(key string, host int) *box {
	h.mu.Lock()
	defer h.mu.Unlock()
	if key = fmt.Sprint(key, "#", host); h.boxes[key] == nil {
		h.boxes[key] = &box{full: make(chan struct{})}
	}
	return h.boxes[key]
}

func (m member) put(key string, value []byte) {
	if len(value) > 256<<10 {
		panic("the value is too large for the coordinator")
	}
	b := m.box(key, m.index)
	b.value = value
	close(b.full)
}

func (m member) get(ctx context.Context, key string, host int) ([]byte, error) {
	select {
	case <-m.box(key, host).full:
		return m.box(key, host).value, nil
	case <-ctx.Done():
		return nil, fmt.Errorf("waiting for host %d: %w", host, ctx.Err())
	}
}

func (m member) Host() (index, count int) { return m.index, m.hosts }

func (m member) Gather(ctx context.Context, key string, value []byte) (values [][]byte, err error) {
	m.put(key, value)
	for host := 0; m.index == 0 && host < m.hosts && err == nil; host++ {
		value, err = m.get(ctx, key, host)
		values = append(values, value)
	}
	return values, err
}

func (m member) Broadcast(ctx context.Context, key string, value []byte) ([]byte, error) {
	if m.index == 0 {
		m.put(key, value)
		return value, nil
	}
	return m.get(ctx, key, 0)
}

func newHub(hosts int) *hub { return &hub{hosts: hosts, boxes: map[string]*box{}} }

func onEach(hosts int, call func(host int) error) []error {
	errs := make([]error, hosts)
	var wg sync.WaitGroup
	for host := range hosts {
		wg.Go(func() { errs[host] = call(host) })
	}
	wg.Wait()
	return errs
}

// job is a Manager on each of several hosts. Each host is a process of its own to the disk.
type job struct {
	stores   []*storagetest.Store
	managers []*checkpoint.Manager
}

func startJob(t tester, disk *storagetest.Disk, hosts int, options checkpoint.Options) *job {
	t.Helper()
	j, errs := tryJob(t, disk, hosts, options)
	ok(t, errs...)
	return j
}

func tryJob(t tester, disk *storagetest.Disk, hosts int, options checkpoint.Options) (*job, []error) {
	j, group := &job{managers: make([]*checkpoint.Manager, hosts)}, newHub(hosts)
	for range hosts {
		j.stores = append(j.stores, disk.Open())
	}
	t.Cleanup(j.close)
	if options.Logger == nil {
		options.Logger = silent
	}
	return j, onEach(hosts, func(host int) (err error) {
		options := options
		options.Group, options.Store = member{group, host}, j.stores[host]
		j.managers[host], err = checkpoint.NewManager(ctx, disk.Dir(), options)
		return err
	})
}

func (j *job) close() {
	for _, m := range j.managers {
		if m != nil {
			_ = m.Close()
		}
	}
}

func (j *job) each(call func(host int, m *checkpoint.Manager) error) []error {
	return onEach(len(j.managers), func(host int) error { return call(host, j.managers[host]) })
}

// counting returns the part that rank holds of a tensor whose elements count up from first.
func counting(first float32, shape []int, layout sharding.Layout, mesh sharding.Mesh, rank int) *tensor.Tensor {
	all := make([]float32, sharding.Elements(shape))
	for i := range all {
		all[i] = first + float32(i)
	}
	data := cutOut(tensor.Bytes(all), 4, shape, layout.Spec.Box(mesh, shape, rank))
	return tensor.Of(tensor.View[float32](data), shape...).With(layout)
}

// cutOut copies a box out of a whole tensor, an element at a time.
func cutOut(whole []byte, width int, shape []int, box sharding.Box) []byte {
	data := make([]byte, 0, width*box.Elements())
	for i := range box.Elements() {
		at, stride := 0, 1
		for d := len(shape) - 1; d >= 0; d-- {
			at += (box.Offset[d] + i%box.Shape[d]) * stride
			i, stride = i/box.Shape[d], stride*shape[d]
		}
		data = append(data, whole[at*width:][:width]...)
	}
	return data
}

func line(hosts int) sharding.Mesh { return sharding.Mesh{{Name: "data", Size: hosts}} }

// stateAt is one host's state, all of which tells its step.
func stateAt(step int64, hosts, host int) map[string]any {
	return map[string]any{
		"step":   int(step),
		"weight": counting(float32(step), []int{10, 7}, sharding.Shard(0, "data"), line(hosts), host),
		"bias":   counting(float32(-step), []int{7}, sharding.Layout{Kind: sharding.Replicated}, line(hosts), host),
	}
}

func (j *job) save(step int64) []error {
	return j.saveWith(step, checkpoint.SaveOptions{}, func(int, map[string]any) {})
}

func (j *job) saveWith(step int64, options checkpoint.SaveOptions, change func(host int, state map[string]any)) []error {
	return j.each(func(host int, m *checkpoint.Manager) error {
		state := stateAt(step, len(j.managers), host)
		change(host, state)
		return errorOf(m.Save(ctx, step, state, options))
	})
}

// restore requires that all hosts get all of one step, and returns what host 0 was told.
func (j *job) restore(t tester, options checkpoint.RestoreOptions) checkpoint.Restored {
	t.Helper()
	results := make([]checkpoint.Restored, len(j.managers))
	ok(t, j.each(func(host int, m *checkpoint.Manager) (err error) {
		state := stateAt(0, len(j.managers), host)
		if results[host], err = m.Restore(ctx, state, options); err != nil {
			return err
		}
		return same(state, stateAt(results[host].Step, len(j.managers), host))
	})...)
	for host, result := range results {
		if result.URL != results[0].URL || len(result.Skipped) != len(results[0].Skipped) {
			t.Fatalf("host %d restored %+v and host 0 %+v", host, result, results[0])
		}
	}
	return results[0]
}

func (j *job) resume(t tester, want int64) checkpoint.Restored {
	t.Helper()
	restored := j.restore(t, checkpoint.RestoreOptions{})
	if restored.Step != want {
		t.Fatalf("restored step %d, want %d", restored.Step, want)
	}
	return restored
}

func listed(t tester, out string) []checkpoint.Info {
	t.Helper()
	infos, err := checkpoint.List(ctx, out)
	ok(t, err)
	return infos
}

func hasSteps(t tester, out string, want ...int64) {
	t.Helper()
	var got []int64
	for _, info := range listed(t, out) {
		got = append(got, info.Step)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the output has steps %v, want %v", got, want)
	}
}

func glob(t tester, parts ...string) []string {
	names, err := filepath.Glob(filepath.Join(parts...))
	ok(t, err)
	return names
}

func verify(ref string) error {
	r, err := checkpoint.Open(ctx, ref)
	if err != nil {
		return err
	}
	defer r.Close()
	return r.Verify(ctx, nil)
}

func load(ref string, template any, options checkpoint.LoadOptions) (any, error) {
	r, err := checkpoint.Open(ctx, ref)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return r.Load(ctx, template, options)
}

// saveAlone commits one state from a lone process, and returns the output.
func saveAlone(t tester, state any, options checkpoint.Options) string {
	t.Helper()
	disk := newDisk(t)
	j := startJob(t, disk, 1, options)
	ok(t, errorOf(j.managers[0].Save(ctx, 1, state, checkpoint.SaveOptions{})))
	j.close()
	return disk.Dir()
}

// flip inverts a bit of a file; a negative offset counts from its end.
func flip(t tester, name string, offset int) {
	data := readFile(t, name)
	at := (offset + len(data)) % len(data)
	file, err := os.OpenFile(name, os.O_WRONLY, 0)
	ok(t, err)
	ok(t, errorOf(file.WriteAt([]byte{data[at] ^ 1<<(offset&7)}, int64(at))), file.Close())
}

func isData(op storagetest.Op) bool { return strings.HasSuffix(op.Name, ".safetensors") }

func TestMain(m *testing.M) {
	if out := os.Getenv(childVariable); out != "" {
		os.Exit(child(out))
	}
	slog.SetDefault(silent)
	os.Exit(m.Run())
}
