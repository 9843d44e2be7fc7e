package stage

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"

	"github.com/waypost/waypost/checkpoint/internal/parallel"
	"github.com/waypost/waypost/checkpoint/internal/plan"
	"github.com/waypost/waypost/checkpoint/tensor"
)

// minRace is the least data for which page faults are worth avoiding.
const minRace = 32 << 20

// A piece of the state goes to whoever comes first: the writer, or the copy.
type piece struct {
	sync.Mutex
	move // src becomes dst once it is copied, and nil once it is written
}

// Race is Fill for a buffer that has never been used, whose page faults can take longer than writing
// the files does. It gives the items sources, each to be read once, so that writing can start. Its
// result then copies, from the last piece back, whatever the writers have not taken yet; after that,
// nothing reads the state. If the buffer is used or the data small, Race does nothing and returns nil.
func (b *Buffer) Race(files []plan.File) (finish func(), err error) {
	if b.memory != nil || sizeOf(files) < minRace {
		return nil, nil
	}
	if err := b.reserve(files); err != nil {
		return nil, err
	}
	var all []*piece
	rest := b.memory
	for _, file := range files {
		for i := range file.Items {
			item, first := &file.Items[i], len(all)
			for src := range slices.Chunk(item.Data, pieceSize) {
				all, rest = append(all, &piece{move: move{rest[:len(src)], src}}), rest[len(src):]
			}
			if len(all) > first && item.Source == nil {
				item.Data, item.Source = nil, sourceOf(all[first:])
			}
		}
	}
	b.untouched = b.memory[:len(b.memory)-len(rest)]
	return func() {
		// Half of the cores are left to the writers.
		_ = parallel.Each(context.Background(), (runtime.GOMAXPROCS(0)+1)/2, len(all), func(_ context.Context, i int) error {
			p := all[len(all)-1-i]
			p.Lock()
			defer p.Unlock()
			if p.src != nil {
				copyUncached(p.dst, p.src)
				p.src = p.dst
			}
			return nil
		})
	}, nil
}

// sourceOf serves ranges that consist of whole pieces, once each.
func sourceOf(pieces []*piece) tensor.Source {
	return func(_ context.Context, dst []byte, offset int) error {
		for len(dst) > 0 {
			n := pieces[offset/pieceSize].take(dst)
			if n == 0 || offset%pieceSize != 0 {
				return errors.New("a part of the state's copy was asked for twice, or out of step")
			}
			dst, offset = dst[n:], offset+n
		}
		return nil
	}
}

func (p *piece) take(dst []byte) int {
	p.Lock()
	defer p.Unlock()
	src := p.src
	p.src = nil
	return copy(dst, src)
}

// Warm touches, in the background, the pages that a Race has spared. Nothing may be reading the
// buffer. The next Fill or Free stops it.
func (b *Buffer) Warm() {
	memory := b.untouched
	if b.untouched = nil; memory == nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	var warming sync.WaitGroup
	warming.Go(func() {
		for at := 0; at < len(memory) && ctx.Err() == nil; at += 4096 {
			memory[at] = 0
		}
	})
	b.stopWarming = func() { cancel(); warming.Wait() }
}

func (b *Buffer) settle() {
	if b.stopWarming != nil {
		b.stopWarming()
	}
	b.untouched, b.stopWarming = nil, nil
}
