package checkpoint_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/storage/gcstest"
)

const baseSize = 1 << 20

// tuning saves a large tensor that stays as it is, beside a small one that changes.
type tuning struct {
	t             *testing.T
	manager       *checkpoint.Manager
	base, adapter *tensor.Tensor
	state         map[string]any
}

func newTuning(t *testing.T, m *checkpoint.Manager, baseName, adapterName string) *tuning {
	u := &tuning{t: t, manager: m, base: tensor.Of(noise(1, baseSize), baseSize), adapter: tensor.Of([]uint8{0})}
	u.state = map[string]any{baseName: u.base, adapterName: u.adapter}
	return u
}

func (u *tuning) save(wantCloned bool) checkpoint.Saved {
	u.t.Helper()
	u.adapter.Shards[0].Data[0]++
	saved, err := u.manager.Save(ctx, int64(u.adapter.Shards[0].Data[0]), u.state, checkpoint.SaveOptions{})
	if ok(u.t, err); saved.Cloned > baseSize != wantCloned {
		u.t.Fatalf("step %d cloned %d bytes", saved.Step, saved.Cloned)
	}
	got, err := load(saved.URL, nil, checkpoint.LoadOptions{})
	ok(u.t, err, same(got, u.state))
	return saved
}

func cloningManager(t *testing.T) *checkpoint.Manager {
	disk := newDisk(t)
	disk.Reflinks = true
	return startJob(t, disk, 1, keepOne).managers[0]
}

func TestFrozenTensorsAreCloned(t *testing.T) {
	u := newTuning(t, cloningManager(t), "model.base", "model.adapter")
	u.base.Frozen = true
	u.save(false)
	u.save(true)
	u.base.Shards[0].Data[baseSize-1]++
	u.save(false)
	saved := u.save(true)

	source := glob(t, saved.URL, "*-001.safetensors")[0]
	flip(t, source, -1)
	u.save(false) // damage is not handed down
	ok(t, os.Remove(filepath.Join(u.save(true).URL, filepath.Base(source))))
	u.save(false)
}

func TestUnchangedTensorsAreFoundUnaided(t *testing.T) {
	apart := newTuning(t, cloningManager(t), "base", "lora")
	for _, cloned := range []bool{false, true, true, true} {
		apart.save(cloned)
	}
	mixed := newTuning(t, cloningManager(t), "model.base", "model.adapter")
	for _, cloned := range []bool{false, false, false, true, true} {
		mixed.save(cloned)
	}
}

func TestAChangedEmptyTensorIsNotCloned(t *testing.T) {
	u := newTuning(t, cloningManager(t), "base.weight", "lora")
	u.state["base.cache"] = tensor.Of([]uint8{}, 0, 3)
	u.save(false)
	u.save(true)
	u.state["base.cache"] = tensor.Of([]uint8{}, 0, 4)
	u.save(false)
}

func TestBucketWithFaults(t *testing.T) {
	server := gcstest.Start(t)
	server.Inject(gcstest.Flaky(1, 0.1))
	out := server.URL("run")
	m, err := checkpoint.NewManager(ctx, out, checkpoint.Options{Keep: checkpoint.Keep{Last: 2}})
	ok(t, err)
	u := newTuning(t, m, "base", "lora")
	for _, cloned := range []bool{false, true, true} {
		u.save(cloned)
	}
	ok(t, m.Close())
	hasSteps(t, out, 2, 3)
}

func TestLostReplyToTheManifestCommitsOnce(t *testing.T) {
	server := gcstest.Start(t)
	m, err := checkpoint.NewManager(ctx, server.URL("run"), checkpoint.Options{})
	ok(t, err)
	lose := make(chan gcstest.Fault, 1)
	lose <- gcstest.LoseReply
	close(lose)
	server.Inject(func(r gcstest.Request) gcstest.Fault {
		if r.Kind == gcstest.Upload && filepath.Base(r.Object) == "manifest.json" {
			return <-lose
		}
		return gcstest.Pass
	})
	newTuning(t, m, "base", "lora").save(false)
	if ok(t, m.Close()); len(lose) > 0 {
		t.Error("no reply was lost")
	}
	hasSteps(t, server.URL("run"), 1)
}
