package checkpoint_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/internal/manifest"
	"github.com/waypost/waypost/checkpoint/tree"
	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/storage"
)

var rewrite = flag.Bool("rewrite", false, "write the samples under testdata anew")

var samples = map[string]bool{"testdata/v1": false, "testdata/v1-compressed": true}

func sample() checkpoint.Ranks {
	return allRanks(2, func(rank int) any {
		state := everything()
		state["rows"] = counting(0, []int{3, 200}, sharding.Shard(0, "data"), line(2), rank)
		state["fused"], state["rank"] = qkv(2, false)[rank].(map[string]any)["bias"], tree.PerRank{Value: rank}
		return state
	})
}

func TestStoredSamples(t *testing.T) {
	for dir, compress := range samples {
		fresh := listed(t, saveAlone(t, sample(), checkpoint.Options{Mesh: line(2), Compress: compress}))[0].URL
		if *rewrite {
			ok(t, os.RemoveAll(dir), os.CopyFS(dir, os.DirFS(fresh)))
		}
		got, err := load(dir, checkpoint.Ranks{0: nil, 1: nil}, checkpoint.LoadOptions{Mesh: line(2)})
		ok(t, err, same(got, sample()), verify(dir))
		for _, name := range glob(t, dir, "*.safetensors") {
			ok(t, same(readFile(t, fresh, filepath.Base(name)), readFile(t, name)))
		}
	}
}

func readFile(t tester, parts ...string) []byte {
	data, err := os.ReadFile(filepath.Join(parts...))
	ok(t, err)
	return data
}

func TestFilesAreOrdinaryJSONAndSafetensors(t *testing.T) {
	var described struct {
		Version int
		Files   []struct{ Name string }
	}
	if ok(t, json.Unmarshal(readFile(t, "testdata/v1/manifest.json"), &described)); described.Version != 1 || len(described.Files) != 6 {
		t.Fatalf("the manifest has %+v", described)
	}
	data := readFile(t, "testdata/v1/rank-00001-000.safetensors")
	var header map[string]map[string]any
	var offsets map[string]map[string][]int
	ok(t, json.Unmarshal(data[8:][:binary.LittleEndian.Uint64(data)], &header))
	ok(t, json.Unmarshal([]byte(header["__metadata__"]["DCP_SHARDING_INFO"].(string)), &offsets))
	if got := offsets["rows"]["saved_offsets"]; header["__metadata__"]["format"] != "pt" || len(offsets) != len(header)-1 || got[0] != 2 || got[1] != 0 {
		t.Errorf("the header is %v", header)
	}
}

// altered returns a copy of the sample with other contents for its manifest, whose checksums hold.
func altered(t *testing.T, contents []byte) string {
	dir := t.TempDir()
	contents = bytes.Clone(contents)
	manifest.Seal(contents)
	ok(t, os.CopyFS(dir, os.DirFS("testdata/v1")), os.WriteFile(filepath.Join(dir, manifest.Name), contents, 0o666))
	return dir
}

func TestInconsistentManifests(t *testing.T) {
	sound := readFile(t, "testdata/v1/manifest.json")
	replace := func(old, new string) string {
		if !bytes.Contains(sound, []byte(old)) {
			t.Fatalf("the sample lacks %s", old)
		}
		return altered(t, bytes.Replace(sound, []byte(old), []byte(new), 1))
	}
	err := verify(replace(`"version":1`, `"version":2`))
	if fails(t, checkpoint.ErrNewer, "version 2", err); errors.Is(err, checkpoint.ErrDamaged) {
		t.Error("a newer format was taken for damage")
	}
	for _, change := range [][2]string{
		{`"name":"rank-00000-000`, `"name":"../rank-00000-000`},
		{`"name":"rank-00000-000`, `"name":"/rank-00000-000`},
		{`"shape":[3,200]`, `"shape":[3000000,200000000]`},
		{`"shape":[3,200]`, `"shape":[4294967296,4294967296]`},
		{`"shape":[24]`, `"shape":[25]`},
		{`"size":2}`, `"size":0}`},
		{`"rank":1,`, `"rank":2,`},
		{`"spec":[["data"]]`, `"spec":[["data"],[],[]]`},
		{`{"tensor":0}`, `{"tensor":999}`},
		{`{"tensor":0}`, `{"per_rank":0}`},
	} {
		dir := replace(change[0], change[1])
		fails(t, checkpoint.ErrDamaged, manifest.Name, verify(dir), errorOf(load(dir, nil, checkpoint.LoadOptions{Mesh: line(2)})))
	}
}

// exercise reads all of a checkpoint that may be malformed. It must fail cleanly, if at all.
func exercise(t *testing.T, r *checkpoint.Reader, err error) {
	if err != nil {
		return
	}
	defer r.Close()
	verified := r.Verify(ctx, nil)
	_, err = r.Load(ctx, nil, checkpoint.LoadOptions{Mesh: r.Info().Mesh})
	if damage, _ := errors.AsType[*checkpoint.DamageError](err); verified == nil && damage != nil && filepath.Base(damage.URL) != manifest.Name {
		t.Fatalf("it verifies, but %v", err)
	}
}

func FuzzManifest(f *testing.F) {
	f.Add(readFile(f, "testdata/v1/manifest.json"))
	f.Fuzz(func(t *testing.T, contents []byte) {
		r, err := checkpoint.Open(ctx, altered(t, contents))
		exercise(t, r, err)
	})
}

// FuzzDataFile reads a file as a foreign one, and as one that a manifest vouches for.
func FuzzDataFile(f *testing.F) {
	for dir, compress := range samples {
		f.Add(readFile(f, glob(f, dir, "rank-00000-001.*")[0]), compress)
	}
	f.Fuzz(func(t *testing.T, data []byte, compress bool) {
		dir, from, name := t.TempDir(), "testdata/v1", "rank-00000-001.safetensors"
		if compress {
			from, name = from+"-compressed", "rank-00000-001.wpz"
		}
		head := data[:min(uint64(len(data)), binary.LittleEndian.Uint64(append(data[:len(data):len(data)], "12345678"...))+8)]
		contents := regexp.MustCompile(name+`","size":\d+,"header":\d+,"checksum":"\w+`).ReplaceAllLiteral(readFile(t, from, manifest.Name),
			[]byte(name+`","size":`+strconv.Itoa(len(data))+`,"header":`+strconv.Itoa(len(head))+`,"checksum":"`+manifest.Checksum(head)))
		manifest.Seal(contents)
		ok(t, os.CopyFS(dir, os.DirFS(from)), os.WriteFile(filepath.Join(dir, name), data, 0o666), os.WriteFile(filepath.Join(dir, manifest.Name), contents, 0o666))
		r, err := checkpoint.Open(ctx, dir)
		exercise(t, r, err)

		store, err := storage.Open(ctx, dir)
		ok(t, err)
		r, err = checkpoint.OpenSafetensors(ctx, store, name)
		exercise(t, r, err)
	})
}

func TestForeignFilesArePutTogether(t *testing.T) {
	store, err := storage.Open(ctx, "testdata/v1")
	ok(t, err)
	var names []string
	for _, name := range glob(t, "testdata/v1", "*.safetensors") {
		names = append(names, filepath.Base(name))
	}
	r, err := checkpoint.OpenSafetensors(ctx, store, names...)
	ok(t, err)
	defer r.Close()
	got, err := r.Load(ctx, nil, checkpoint.LoadOptions{})
	ok(t, err, same(got.(map[string]any)["rows"], counting(0, []int{3, 200}, sharding.Layout{}, nil, 0)))
	fails(t, nil, `"fused": the boxes hold`, errorOf(checkpoint.OpenSafetensors(ctx, store, names[1:]...)))
	fails(t, checkpoint.ErrDamaged, "not a whole safetensors file", errorOf(checkpoint.OpenSafetensors(ctx, store, manifest.Name)))
}
