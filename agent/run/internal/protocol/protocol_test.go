package protocol

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/checkpoint/tree"
)

// sample is a save as a client of version 1 sends it.
const sample = `{"type":"save","id":4,"manager":1,"step":7,"metrics":{"loss":"NaN"},"state":{"mesh":[],
"tree":{"dict":["a",{"tensor":0},0,{"tensor":1}]},"tensors":[0,0],
"kinds":[{"dtype":"U8","shape":[4],"layout":{"kind":"custom"},"boxes":[{"offset":[1],"shape":[3]}]}]}}`

func frame(t testing.TB, text string) []byte {
	var framed bytes.Buffer
	if err := Write(&framed, json.RawMessage(text)); err != nil {
		t.Fatal(err)
	}
	return framed.Bytes()
}

func TestTensorsLieInStagingInOrder(t *testing.T) {
	var request Request
	if err := Read(bytes.NewReader(frame(t, sample)), &request); err != nil {
		t.Fatal(err)
	}
	staging := make([]byte, 2*alignment)
	copy(staging[alignment:], "abcd")
	snapshot, err := request.State.Build(staging)
	if err != nil {
		t.Fatal(err)
	}
	second := snapshot.Tree.(tree.Dict)[1]
	if data := second.Value.(*tensor.Tensor).Shards[0].Data; second.Key != 0 || string(data) != "abc" || snapshot.Size != len(staging) {
		t.Errorf("key %v holds %q, and the state takes %d bytes", second.Key, data, snapshot.Size)
	}
	if _, err := request.State.Build(staging[:alignment]); err == nil {
		t.Error("a state larger than its staging memory is accepted")
	}
}

func TestStepsLeavesOutWhatMayBeOverwritten(t *testing.T) {
	page, want := NewPage(make([]byte, PageSize)), []int64{}
	for step := range int64(3 * ringSize) {
		page.Ring[step%ringSize].Step.Store(step)
		page.Count.Add(1)
		want = append(want, step)
	}
	var got []int64
	seen := page.Steps(5, func(step int64, _ time.Duration) { got = append(got, step) })
	if seen != 3*ringSize || !slices.Equal(got, want[len(want)-ringSize/2:]) {
		t.Errorf("saw %d steps, and reported %d from %d on", seen, len(got), got[0])
	}
}

func FuzzRequest(f *testing.F) {
	f.Add(frame(f, sample))
	staging := make([]byte, 4*alignment)
	f.Fuzz(func(t *testing.T, data []byte) {
		var request Request
		if Read(bytes.NewReader(data), &request) != nil {
			return
		}
		if snapshot, err := request.State.Build(staging); err == nil && (snapshot.Size < 0 || snapshot.Size > len(staging)) {
			t.Errorf("a state takes %d of %d bytes", snapshot.Size, len(staging))
		}
	})
}
