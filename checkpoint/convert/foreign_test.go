package convert_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/convert"
	"github.com/waypost/waypost/checkpoint/internal/safetensors"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/sharding"
)

// file returns a safetensors file of one U8 vector, or of the part of one that starts at offset.
func file(name, data string, offset int) string {
	header := safetensors.Header{Sharded: offset > 0}
	header.Add(name, tensor.U8, sharding.Box{Offset: []int{offset}, Shape: []int{len(data)}})
	head, _ := header.Encode(8)
	return string(head) + data
}

func folder(t testing.TB, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

const (
	first, second = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
	indexName     = "model.safetensors.index.json"
	bothIndexed   = `{"weight_map": {"a": "` + first + `", "b": "` + second + `"}}`
	zip           = "PK\x03\x04 and the rest of an archive"
)

func TestForeignFolders(t *testing.T) {
	a, b := file("a", "12", 0), file("b", "345", 0)
	for name, c := range map[string]struct {
		files map[string]string
		at    string
		want  string // "NAME=DATA ..."
	}{
		"one file":         {map[string]string{"weights": a, "other.safetensors": b}, "weights", "a=12"},
		"the usual name":   {map[string]string{"model.safetensors": a, "consolidated.safetensors": a, "pytorch_model.bin": zip}, "", "a=12"},
		"an index":         {map[string]string{first: a, second: b, indexName: "\ufeff" + bothIndexed + "\r\n", "extra.safetensors": a}, "", "a=12 b=345"},
		"the index itself": {map[string]string{first: a, second: b, "x.safetensors.index.json": bothIndexed}, "x.safetensors.index.json", "a=12 b=345"},
		"no index":         {map[string]string{first: a, second: b, "._" + first: "from macOS"}, "", "a=12 b=345"},
		"another manifest": {map[string]string{"model.safetensors": a, "manifest.json": "{}"}, "", "a=12"},
		"Python's JSON":    {map[string]string{"model.safetensors": a, "config.json": `{"limit": [0.0, Infinity]}`}, "", "a=12"},
		"shards": {map[string]string{
			"shard-00001-model-00001-of-00001.safetensors": file("a", "123", 0), "shard-00002-model-00001-of-00001.safetensors": file("a", "67", 3),
		}, "", "a=12367"},
	} {
		t.Run(name, func(t *testing.T) {
			want := map[string]*tensor.Tensor{}
			for pair := range strings.FieldsSeq(c.want) {
				want[pair[:1]] = tensor.Of([]byte(pair[2:]), len(pair)-2)
			}
			source := open(t, filepath.Join(folder(t, c.files), c.at))
			wantTensors(t, copyTo(t, source, convert.CopyOptions{}), want)
			if got := source.Metadata()[convert.ConfigKey]; got != c.files["config.json"] {
				t.Errorf("got the configuration %q", got)
			}
		})
	}
}

func TestBadFoldersAreRefusedByName(t *testing.T) {
	a, b := file("a", "12", 0), file("b", "345", 0)
	for _, c := range []struct {
		files    map[string]string
		at, want string
	}{
		{map[string]string{"pytorch_model.bin": zip}, "", "pytorch_model.bin is a pickle"},
		{map[string]string{"old.pt": "\x80\x02\x8a\x0alegacy format"}, "old.pt", "save_file"},
		{map[string]string{"model.safetensors": zip}, "", "model.safetensors is a pickle"},
		{map[string]string{"__0_0.distcp": zip, ".metadata": ""}, "", "HuggingFaceStorageWriter"},
		{map[string]string{"model.safetensors": "version https://git-lfs.github.com/spec/v1\n"}, "", "git lfs pull"},
		{map[string]string{"model.safetensors": a[:len(a)-1]}, "", "model.safetensors is damaged"},
		{map[string]string{"model.safetensors": ""}, "", "model.safetensors is damaged"},
		{map[string]string{"model.safetensors": a, "config.json": "{"}, "", "config.json:1: unexpected end"},
		{map[string]string{"model.safetensors": a, "config.json": "{\"a\": NaN,\n\"b\": 1,\n}"}, "", "config.json:3: invalid character"},
		{map[string]string{first: a}, "", second + " is missing"},
		{map[string]string{first: a, indexName: bothIndexed}, "", second + " is damaged: it is missing"},
		{map[string]string{first: a, second: file("c", "1", 0), indexName: bothIndexed}, "", second + ` lacks "b"`},
		{map[string]string{first: a, second: b, indexName: `{}`}, "", "has no weight_map"},
		{map[string]string{indexName: `{"weight_map": {"a": "../a.safetensors"}}`}, "", "not a name inside"},
		{map[string]string{"x.safetensors": a, "y.safetensors": a}, "", `"a": `},
		{map[string]string{"x.safetensors": a, "y.safetensors": file("a", "1", 5)}, "", `"a": `},
		{map[string]string{"rank-00000-000.safetensors": a}, "rank-00000-000.safetensors", "give its folder"},
		{map[string]string{"shard-00001-" + first: a}, "shard-00001-" + first, "give its folder"},
		{map[string]string{"tokens.bin": "not a model"}, "", "no checkpoint"},
	} {
		_, err := convert.Open(t.Context(), filepath.Join(folder(t, c.files), c.at))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestShardedFolderThatLacksAFile(t *testing.T) {
	shard := func(rank, number, count int) string {
		return fmt.Sprintf("shard-%05d-model-%05d-of-%05d.safetensors", rank, number, count)
	}
	cut := map[string]string{}
	for rank := range 3 {
		cut[shard(rank+1, 1, 2)], cut[shard(rank+1, 2, 2)] = file("a", "12", 2*rank), file("b", "34", 2*rank)
	}
	replicated := map[string]string{shard(1, 1, 1): file("a", "1", 0), shard(2, 1, 1): file("b", "1", 0), shard(3, 1, 1): file("c", "1", 0)}
	embedding := map[string]string{"config.json": `{"vocab_size": 4}`}
	for rank := range 2 {
		header := safetensors.Header{Sharded: true}
		header.Add("model.embed_tokens.weight", tensor.U8, sharding.Box{Offset: []int{2 * rank, 0}, Shape: []int{2, 1}})
		head, _ := header.Encode(8)
		embedding[shard(rank+1, 1, 1)] = string(head) + "12"
	}
	for _, c := range []struct {
		files map[string]string
		lost  []string
	}{
		{cut, []string{shard(3, 2, 2)}},
		{cut, []string{shard(1, 2, 2), shard(2, 2, 2), shard(3, 2, 2)}},
		{replicated, []string{shard(2, 1, 1)}},
		{embedding, []string{shard(2, 1, 1)}},
	} {
		dir := folder(t, c.files)
		open(t, dir)
		for _, name := range c.lost {
			must(t, os.Remove(filepath.Join(dir, name)))
		}
		if _, err := convert.Open(t.Context(), dir); err == nil || !strings.Contains(err.Error(), c.lost[0]) {
			t.Errorf("without %v: got %v", c.lost, err)
		}
	}
	// Nothing tells these from the files of two ranks.
	delete(cut, shard(3, 1, 2))
	delete(cut, shard(3, 2, 2))
	source := open(t, folder(t, cut))
	_, copyErr := convert.Copy(t.Context(), source, t.TempDir(), convert.CopyOptions{})
	_, exportErr := convert.Export(t.Context(), source, t.TempDir(), convert.ExportOptions{})
	if !errors.Is(copyErr, convert.ErrUnconfirmed) || !errors.Is(exportErr, convert.ErrUnconfirmed) {
		t.Errorf("got %v and %v, want refusals", copyErr, exportErr)
	}
	if err := source.Confirm(3); err == nil || !strings.Contains(err.Error(), "shard-00003-") || source.Confirm(1) == nil {
		t.Errorf("another number of ranks gave %v", err)
	}
	must(t, source.Confirm(2))
	copyTo(t, source, convert.CopyOptions{})
	if doubt := open(t, folder(t, embedding)).Doubt(); doubt != "" {
		t.Errorf("the whole vocabulary is there, yet %s", doubt)
	}
	// Two pipeline stages, and ranks that are only replicas, rightly leave files out.
	open(t, folder(t, map[string]string{shard(1, 1, 2): file("a", "1", 0), shard(2, 2, 2): file("b", "1", 0)}))
	open(t, folder(t, map[string]string{shard(1, 1, 1): file("a", "1", 0), shard(3, 1, 1): file("a", "1", 1)}))
}

func TestLostLastRanksNeverPassForWhole(t *testing.T) {
	for ranks := 2; ranks <= 5; ranks++ {
		for size := 1; size <= 30; size++ {
			files, chunk := map[string]string{}, (size+ranks-1)/ranks
			for rank := range ranks {
				start := min(rank*chunk, size)
				files[fmt.Sprintf("shard-%05d-model-00001-of-00001.safetensors", rank+1)] = file("a", strings.Repeat("x", min(chunk, size-start)), start)
				if doubt := open(t, folder(t, files)).Doubt(); doubt == "" && rank < ranks-1 {
					t.Errorf("%d of %d ranks pass for all, with %d elements", rank+1, ranks, size)
				} else if doubt != "" && rank == ranks-1 && size == 29 {
					t.Errorf("%d ranks: %s", ranks, doubt)
				}
			}
		}
	}
}

func TestCastThatOverflowsIsRefused(t *testing.T) {
	weights := tensor.Bytes([]float32{1, 70000})
	var header safetensors.Header
	header.Add("big", tensor.F32, sharding.Whole([]int{2}))
	head, _ := header.Encode(8)
	source, dir := open(t, folder(t, map[string]string{"model.safetensors": string(head) + string(weights)})), t.TempDir()
	_, exportErr := convert.Export(t.Context(), source, dir, convert.ExportOptions{DType: tensor.F16})
	_, loadErr := source.Load(t.Context(), map[string]any{"big": &tensor.Tensor{DType: tensor.F16}}, checkpoint.LoadOptions{Match: checkpoint.Match{Cast: true}})
	for _, err := range []error{exportErr, loadErr} {
		if !errors.Is(err, tensor.ErrOverflow) || !strings.Contains(err.Error(), `"big"`) || !strings.Contains(err.Error(), "70000") {
			t.Errorf("got %v", err)
		}
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("the export left %v (%v)", left, err)
	}
}

func FuzzOpen(f *testing.F) {
	f.Add(bothIndexed, file("b", "345", 0))
	f.Add(bothIndexed, file("a", "345", 2))
	f.Add("{}", zip)
	f.Fuzz(func(t *testing.T, index, data string) {
		dir := folder(t, map[string]string{indexName: index, first: file("a", "12", 0), second: data})
		if source, err := convert.Open(t.Context(), dir); err == nil {
			defer source.Close()
			must(t, source.Verify(t.Context(), nil))
		}
	})
}
