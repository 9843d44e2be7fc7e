package data

import (
	"fmt"
	"runtime"
	"slices"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/waypost/waypost/internal/shm"
)

// Up to wholeLimit tokens are checked and hashed whole. Of a larger corpus, evenly spaced probes
// are; the rest is checked as it is read. Stored digests depend on all four numbers.
const (
	wholeLimit  = 1 << 28
	blockTokens = 1 << 20
	probes      = 256
	probeTokens = 1 << 14
)

// heldTokens bounds the tokens in memory at once.
const heldTokens = 16 * blockTokens

// digest hashes the tokens, refusing any that lie outside the vocabulary.
func (r *Reader) digest() (string, error) {
	total := r.corpus.Tokens
	size, count := int64(blockTokens), (total+blockTokens-1)/blockTokens
	start := func(i int64) int64 { return i * size }
	if total > wholeLimit {
		size, count = probeTokens, probes
		start = func(i int64) int64 { return (total - size) * i / (count - 1) }
	}
	hashes := make([]uint64, count)
	group, ctx := errgroup.WithContext(r.ctx)
	reading := make(chan struct{}, remoteReads)
	lanes := min(count, heldTokens/size, int64(max(r.corpus.parallelism(), min(runtime.NumCPU(), 8))))
	for lane := range lanes {
		group.Go(func() error {
			buffer := make([]int32, min(size, total))
			for i := lane; i < count && ctx.Err() == nil; i += lanes {
				block := buffer[:min(size, total-start(i))]
				// A block may span thousands of small files.
				parts := slices.Collect(r.corpus.stretches(block, start(i)))
				if err := r.inParallel(len(parts), func(k int) error {
					reading <- struct{}{}
					defer func() { <-reading }()
					return r.read(parts[k])
				}); err != nil {
					return err
				}
				hashes[i] = xxh3.Hash(shm.Bytes(block))
			}
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return "", err
	}
	return fmt.Sprintf("%d tokens with hash %016x", total, xxh3.Hash(shm.Bytes(hashes))), nil
}
