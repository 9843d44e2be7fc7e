// Package data turns token files into micro-batches.
//
// The files form one stream of tokens. Sample i is tokens [i*context, i*context+context],
// inclusive. Which sample comes where is a pure function of the seed and its position in the
// run, so every mesh sees the same order and resuming is a seek.
package data

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/waypost/waypost/trainer/job"
	"github.com/waypost/waypost/trainer/model"
)

// remoteReads is how many reads from a bucket a device keeps in flight.
const remoteReads = 64

// sniffed is how many files of bare tokens are opened at the start, to catch a wrong data.format.
const sniffed = 256

// A Corpus describes a job's checked data. It is plain data, for handing to workers.
type Corpus struct {
	Files   []File // none if the tokens are synthetic, or the model's own
	Own     bool
	Tokens  int64
	Samples int64
	Sample  model.Sample
	// Digest identifies the tokens, wherever the files lie and whatever they are called.
	Digest string

	Context, Vocab int
	Shuffle        bool
	Seed           uint64

	dataset model.Dataset // if Own
}

// A File is a run of little-endian tokens.
type File struct {
	URL    string
	Size   int64
	Header int64 // bytes before the first token
	Width  int64 // bytes per token
	First  int64 // the position of its first token in the stream
}

func (f File) tokens() int64 { return (f.Size - f.Header) / f.Width }

// Scan finds the job's data and checks that it holds a whole batch of tokens from the model's
// vocabulary.
func Scan(ctx context.Context, j *job.Job) (*Corpus, error) {
	c, err := scan(ctx, j, j.Data.Files)
	if err == nil && c.Samples < int64(j.Train.Batch) {
		return nil, fmt.Errorf("the data is too short: %s has %d tokens, and one step needs %d; add data, or lower train.batch (%d) or model.context (%d)",
			c, c.Tokens, int64(j.Train.Batch)*int64(c.Context)+1, j.Train.Batch, c.Context)
	}
	return c, err
}

func scan(ctx context.Context, j *job.Job, paths []job.Path) (*Corpus, error) {
	c := &Corpus{
		Sample:  model.Sample{Tokens: j.Model.Context + 1, Targets: j.Model.Context},
		Context: j.Model.Context, Vocab: j.Model.Vocab, Shuffle: j.Data.Shuffle, Seed: j.Train.Seed,
	}
	if j.Data.Format == "synthetic" {
		c.Digest, c.Samples = "synthetic", math.MaxInt64
		return c, nil
	}
	reader := c.Open(ctx)
	defer reader.Close()
	matches := make([][]File, len(paths))
	if err := reader.inParallel(len(paths), func(i int) (err error) {
		matches[i], err = reader.expand(string(paths[i]))
		return err
	}); err != nil {
		return nil, err
	}
	c.Files = slices.Concat(matches...)
	if err := reader.inParallel(len(c.Files), func(i int) error {
		return reader.describe(&c.Files[i], j.Data.Format, i < sniffed)
	}); err != nil {
		return nil, err
	}
	for i := range c.Files {
		c.Files[i].First = c.Tokens
		c.Tokens += c.Files[i].tokens()
	}
	c.Samples = (c.Tokens - 1) / int64(c.Context)
	var err error
	c.Digest, err = reader.digest()
	return c, err
}

// String names the corpus in messages.
func (c *Corpus) String() string {
	switch len(c.Files) {
	case 0:
		return "synthetic data"
	case 1:
		return c.Files[0].URL
	}
	return fmt.Sprintf("%s and %d more", c.Files[0].URL, len(c.Files)-1)
}

// inParallel calls f for 0 to n-1, many at a time, until one fails.
func (r *Reader) inParallel(n int, f func(i int) error) error {
	group, ctx := errgroup.WithContext(r.ctx)
	group.SetLimit(remoteReads)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		group.Go(func() error { return f(i) })
	}
	return cmp.Or(group.Wait(), context.Cause(r.ctx))
}

// llm.c's files start with 256 int32: a magic number, a version and the number of tokens.
const llmcHeader = 1024

var llmcWidths = map[[2]uint32]int64{{20240520, 1}: 2, {20240801, 7}: 4}

// packing names the container that a file's first bytes announce, if any. No text starts so.
func packing(head []byte) string {
	for magic, name := range map[string]string{
		"\x1f\x8b\x08": "gzip", "\x28\xb5\x2f\xfd": "zstd", "\xfd7zXZ\x00": "xz", "PK\x03\x04": "zip", "PAR1\x15": "Parquet",
	} {
		if bytes.HasPrefix(head, []byte(magic)) {
			return name
		}
	}
	return ""
}

// describe fills in a file's layout.
func (r *Reader) describe(f *File, format string, sniff bool) error {
	var head [12]byte
	if sniff || format == "llmc" {
		file, release, err := r.file(f.URL)
		if err != nil {
			return fmt.Errorf("data file: %w", err)
		}
		defer release()
		if _, err := file.ReadAt(head[:], 0); err != nil && !errors.Is(err, io.EOF) {
			return fmt.Errorf("data file: %w", err)
		}
	}
	word := func(i int) uint32 { return binary.LittleEndian.Uint32(head[4*i:]) }
	llmcWidth, isLLMC := llmcWidths[[2]uint32{word(0), word(1)}]
	f.Width = map[string]int64{"text": 1, "uint16": 2, "uint32": 4, "llmc": llmcWidth}[format]
	switch {
	case isLLMC && format != "llmc":
		return fmt.Errorf("%s has llm.c's header, but data.format is %s; set it to llmc", f.URL, format)
	case format == "llmc" && !isLLMC:
		return fmt.Errorf("%s has no llm.c header; for bare tokens set data.format to uint16 or uint32", f.URL)
	case string(head[:6]) == "\x93NUMPY":
		return fmt.Errorf("%s is a NumPy file, whose header would be read as tokens; write bare tokens with array.tofile", f.URL)
	case format == "text" && packing(head[:]) != "":
		return fmt.Errorf("%s is a %s file, not text; unpack it, and give the text", f.URL, packing(head[:]))
	case isLLMC:
		f.Header = llmcHeader
		if want := llmcHeader + int64(word(2))*f.Width; want != f.Size {
			return fmt.Errorf("%s has %d bytes, but its header promises %d; copy the file again", f.URL, f.Size, want)
		}
	case f.Size%f.Width != 0:
		return fmt.Errorf("%s has %d bytes, which is no whole number of %s tokens; check data.format", f.URL, f.Size, format)
	}
	return nil
}
