package data

import (
	"context"
	"encoding/binary"
	"fmt"
	"iter"
	"sort"
	"sync"

	"github.com/waypost/waypost/internal/shm"
	"github.com/waypost/waypost/storage"
)

// maxOpen bounds the local files that a Reader keeps open. Further ones are opened for each read.
const maxOpen = 512

// A Reader reads a corpus's samples, from any number of goroutines.
type Reader struct {
	corpus *Corpus
	ctx    context.Context

	mu     sync.Mutex
	stores map[string]storage.Store
	files  map[string]storage.Reader
}

// Open returns a Reader whose reads ctx governs. Files are opened as they are needed.
func (c *Corpus) Open(ctx context.Context) *Reader {
	return &Reader{corpus: c, ctx: ctx, stores: map[string]storage.Store{}, files: map[string]storage.Reader{}}
}

// Close closes the files. No read may be under way.
func (r *Reader) Close() {
	for _, file := range r.files {
		file.Close()
	}
	for _, store := range r.stores {
		store.Close()
	}
}

// Len returns the number of different samples.
func (r *Reader) Len() int64 { return r.corpus.Samples }

// Sample fills in the sample at a position in the run, counted from 0. Of token files, that is
// Context+1 tokens and no features.
func (r *Reader) Sample(tokens []int32, features []float32, position int64) error {
	c := r.corpus
	if len(c.Files) == 0 && !c.Own {
		synthesize(tokens, c.Seed, position, c.Vocab)
		return nil
	}
	epoch, index := position/c.Samples, position%c.Samples
	if c.Shuffle {
		index = permute(index, c.Samples, mix(mix(c.Seed)+uint64(epoch)))
	}
	if c.Own {
		return c.readOwn(index, tokens, features)
	}
	for s := range c.stretches(tokens, index*int64(c.Context)) {
		if err := r.read(s); err != nil {
			return err
		}
	}
	return nil
}

// A stretch is the part of a read that lies in one file.
type stretch struct {
	dst  []int32
	file *File
	at   int64
}

// stretches cuts a read at a position in the stream of tokens.
func (c *Corpus) stretches(dst []int32, at int64) iter.Seq[stretch] {
	return func(yield func(stretch) bool) {
		for i := sort.Search(len(c.Files), func(i int) bool { return c.Files[i].First > at }) - 1; len(dst) > 0; i++ {
			f := &c.Files[i]
			n := min(int64(len(dst)), f.First+f.tokens()-at)
			if n > 0 && !yield(stretch{dst[:n], f, at - f.First}) {
				return
			}
			dst, at = dst[n:], at+n
		}
	}
}

func (r *Reader) read(s stretch) error {
	dst, f, at := s.dst, s.file, s.at
	file, release, err := r.file(f.URL)
	if err != nil {
		return err
	}
	defer release()
	if file.Size() != f.Size {
		return fmt.Errorf("%s changed while the job ran: it had %d bytes and has %d", f.URL, f.Size, file.Size())
	}
	// The bytes land at the end of dst and are widened in place, from the front.
	raw := shm.Bytes(dst)[len(dst)*int(4-f.Width):]
	if n, err := file.ReadAt(raw, f.Header+at*f.Width); n < len(raw) {
		return fmt.Errorf("read data from %s: %w", f.URL, err)
	}
	switch f.Width {
	case 1:
		for i := range dst {
			dst[i] = int32(raw[i])
		}
	case 2:
		for i := range dst {
			dst[i] = int32(binary.LittleEndian.Uint16(raw[2*i:]))
		}
	}
	vocab := uint32(r.corpus.Vocab)
	for i, token := range dst {
		if uint32(token) >= vocab {
			return fmt.Errorf("%s holds token %d at position %d, outside the model's vocabulary of %d; raise model.vocab or check data.format",
				f.URL, uint32(token), at+int64(i), vocab)
		}
	}
	return nil
}

// file returns the open file at url, and a function to call after the read.
func (r *Reader) file(url string) (storage.Reader, func(), error) {
	r.mu.Lock()
	file := r.files[url]
	r.mu.Unlock()
	if file != nil {
		return file, func() {}, nil
	}
	dir, name := storage.Split(url)
	if !storage.IsLocal(url) {
		dir, name = splitRoot(url) // one client for the whole bucket
	}
	store, err := r.store(dir)
	if err != nil {
		return nil, nil, err
	}
	opened, err := store.Open(r.ctx, name)
	if err != nil {
		return nil, nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.files[url] != nil || len(r.files) >= maxOpen && storage.IsLocal(url) {
		return opened, func() { opened.Close() }, nil
	}
	r.files[url] = opened
	return opened, func() {}, nil
}

func (r *Reader) store(dir string) (storage.Store, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stores[dir] == nil {
		store, err := storage.Open(r.ctx, dir)
		if err != nil {
			return nil, err
		}
		r.stores[dir] = store
	}
	return r.stores[dir], nil
}

// parallelism returns how many reads are worth having in flight.
func (c *Corpus) parallelism() int {
	for _, f := range c.Files {
		if !storage.IsLocal(f.URL) {
			return remoteReads
		}
	}
	return 1
}
