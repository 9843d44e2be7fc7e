package data

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/waypost/waypost/trainer/job"
)

func encode(format string, tokens []int32) []byte {
	var out []byte
	if format == "llmc" {
		out, _ = binary.Append(nil, binary.LittleEndian, [256]int32{20240520, 1, int32(len(tokens))})
	}
	for _, token := range tokens {
		width := map[string]int{"text": 1, "uint16": 2, "llmc": 2, "uint32": 4}[format]
		out = append(out, binary.LittleEndian.AppendUint32(nil, uint32(token))[:width]...)
	}
	return out
}

func jobOn(t testing.TB, format string, files ...[]byte) *job.Job {
	dir := t.TempDir()
	for i, content := range files {
		if err := os.WriteFile(filepath.Join(dir, fmt.Sprintf("%04d.dat", i)), content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	j := job.Default()
	j.Data = job.Data{Files: []job.Path{job.Path(filepath.Join(dir, "*.dat"))}, Format: format}
	j.Model.Context, j.Train.Batch = 4, 1
	return j
}

func TestSamplesFollowTheStreamAcrossFiles(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		format := rapid.SampledFrom([]string{"text", "uint16", "uint32", "llmc"}).Draw(r, "format")
		parts := rapid.SliceOfN(rapid.SliceOfN(rapid.Int32Range(0, 255), 0, 12), 1, 5).Draw(r, "files")
		stream := slices.Concat(parts...)
		var files [][]byte
		for _, part := range parts {
			files = append(files, encode(format, part))
		}
		corpus, err := Scan(t.Context(), jobOn(t, format, files...))
		if short := len(stream) < 5; short != (err != nil) {
			r.Fatalf("%d tokens: %v", len(stream), err)
		} else if short {
			return
		}
		whole, err := Scan(t.Context(), jobOn(t, "uint16", encode("uint16", stream)))
		if err != nil || whole.Digest != corpus.Digest {
			r.Fatalf("the same tokens in one file have another digest: %v", err)
		}
		reader := corpus.Open(t.Context())
		defer reader.Close()
		loader := reader.Load(2, func(n int64) Run { return Run{2 * n, 2} })
		defer loader.Close()
		samples := (len(stream) - 1) / 4
		for n := range 12 {
			got, _, err := loader.Next()
			want := slices.Concat(stream[2*n%samples*4:][:5], stream[(2*n+1)%samples*4:][:5])
			if err != nil || !slices.Equal(got, want) {
				r.Fatalf("micro-batch %d: got %v, %v; want %v", n, got, err, want)
			}
		}
	})
}

func TestEachEpochTakesEverySampleOnceInItsOwnOrder(t *testing.T) {
	for _, samples := range []int{1, 2, 3, 16, 17, 1000} {
		stream := make([]int32, 4*samples+1)
		for i := range stream {
			stream[i] = int32(i)
		}
		j := jobOn(t, "uint16", encode("uint16", stream))
		j.Data.Shuffle, j.Model.Vocab = true, 1<<16
		orders := map[string]bool{}
		for j.Train.Seed = range 2 {
			corpus, err := Scan(t.Context(), j)
			if err != nil {
				t.Fatal(err)
			}
			reader := corpus.Open(t.Context())
			for epoch := range 3 {
				var order []int32
				for i := range samples {
					sample := make([]int32, 5)
					if err := reader.Sample(sample, nil, int64(epoch*samples+i)); err != nil {
						t.Fatal(err)
					}
					order = append(order, sample[0]/4)
				}
				orders[fmt.Sprint(order)] = true
				if slices.Sort(order); len(slices.Compact(order)) != samples {
					t.Errorf("%d samples: epoch %d repeats some", samples, epoch)
				}
			}
			reader.Close()
		}
		if samples >= 16 && len(orders) != 6 {
			t.Errorf("%d samples: two seeds and three epochs gave %d orders", samples, len(orders))
		}
	}
}

// Resuming from a stored checkpoint relies on these never changing.
func TestOrderAndDigestAreStable(t *testing.T) {
	j := jobOn(t, "text", []byte("abcdefghijklmnopqrstuvwxyz"))
	j.Data.Shuffle = true
	corpus, err := Scan(t.Context(), j)
	if err != nil {
		t.Fatal(err)
	}
	reader := corpus.Open(t.Context())
	defer reader.Close()
	got, sample := corpus.Digest+" ", make([]int32, 5)
	for position := range int64(12) {
		if err := reader.Sample(sample, nil, position); err != nil {
			t.Fatal(err)
		}
		got += string(sample[:1])
	}
	synthesize(sample, 1, 2, 256)
	if got, want := fmt.Sprint(got, sample), "26 tokens with hash bdd00221865b5068 umqeaiqmeuai[107 109 112 115 118]"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestBadData(t *testing.T) {
	tokens := []int32{1, 2, 3, 4, 5, 300, 7, 8}
	for want, j := range map[string]*job.Job{
		"does not exist":          jobOn(t, "text"),
		"too short":               jobOn(t, "text", []byte("abcd"), nil),
		"token 300 at position 5": jobOn(t, "uint16", encode("uint16", tokens)),
		"token 4294967295":        jobOn(t, "uint32", encode("uint32", []int32{1, 2, 3, 4, -1})),
		"no whole number":         jobOn(t, "uint16", make([]byte, 21)),
		"set it to llmc":          jobOn(t, "uint16", encode("llmc", tokens)),
		"no llm.c header":         jobOn(t, "llmc", make([]byte, 2000)),
		"header promises":         jobOn(t, "llmc", encode("llmc", tokens)[:1030]),
		"a gzip file, not text":   jobOn(t, "text", []byte("\x1f\x8b\x08.........")),
		"NumPy":                   jobOn(t, "uint16", []byte("\x93NUMPY......")),
	} {
		if _, err := Scan(t.Context(), j); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestHugeCorpusIsProbedAndThenCheckedAsItIsRead(t *testing.T) {
	j := jobOn(t, "uint16", nil)
	path := strings.Replace(string(j.Data.Files[0]), "*", "0000", 1)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	const size, between = 1 << 40, 4 * probeTokens
	put := func(at int64, token int32) {
		if _, err := file.WriteAt(encode("uint16", []int32{token}), at); err != nil {
			t.Fatal(err)
		}
	}
	put(size-2, 0)
	put(2*between, 999)
	before, err := Scan(t.Context(), j)
	if err != nil {
		t.Fatal(err)
	}
	reader := before.Open(t.Context())
	defer reader.Close()
	if err := reader.Sample(make([]int32, 5), nil, between/4); err == nil || !strings.Contains(err.Error(), "token 999") {
		t.Errorf("got %v", err)
	}
	put(size-2, 1)
	if after, err := Scan(t.Context(), j); err != nil || after.Digest == before.Digest {
		t.Errorf("a changed last token went unnoticed: %v", err)
	}
}
