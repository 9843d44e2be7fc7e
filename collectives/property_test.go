package collectives_test

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/waypost/waypost/collectives"
	"github.com/waypost/waypost/internal/half"
	"github.com/waypost/waypost/internal/shm"
)

const arenaBytes = 64 << 20

// A step is one call of some ranks, with the check of its result. It gets the rank's group.
type step struct {
	ranks []int
	run   func(c *collectives.Comm, g *collectives.Group) error
}

// Random calls on random, overlapping groups give the bits of a plain loop, wherever the ranks are.
func TestAgainstReference(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		placement := strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c"}), 1, 6).Draw(t, "hosts"), "")
		configs := configure(t, placement, arenaBytes)
		unencrypted := rapid.Bool().Draw(t, "unencrypted")
		all := make([]int, len(configs))
		for rank := range configs {
			all[rank], configs[rank].Unencrypted = rank, unencrypted
		}
		steps := make([]step, 10)
		for i := range steps {
			ranks := rapid.Permutation(all).Draw(t, "order")[rapid.IntRange(0, len(all)-1).Draw(t, "left out"):]
			draw := rapid.SampledFrom([]func(*rapid.T, []int) step{
				drawParts, drawCall[float32], drawParts, drawCall[float32], drawCall[float64], drawCall[collectives.BFloat16],
				drawCall[collectives.Float16], drawCall[int32], drawCall[int64], drawCall[uint8],
			}).Draw(t, "kind")
			steps[i] = draw(t, ranks)
		}
		succeed(t, join(t, configs), func(rank int, c *collectives.Comm) error {
			for i, step := range steps {
				if slices.Contains(step.ranks, rank) {
					if err := step.run(c, must(c.Group(step.ranks))); err != nil {
						return fmt.Errorf("step %d: %w", i, err)
					}
				}
			}
			return nil
		})
	})
}

// drawLength is mostly small, and now and then enough for several chunks.
func drawLength(t *rapid.T) int {
	random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "length"), 0))
	return random.IntN([]int{3, 3, 70, 70, 70, 3000, 3000, 3000, 30_000, 30_000, 30_000, 30_000, 300_000}[random.IntN(13)])
}

// values returns numbers of mixed sizes, so that the order of a sum shows in its bits.
func values[T collectives.Element](random *rand.Rand, n int) []T {
	out := make([]T, n)
	for i := range min(n, 1009) {
		v := random.NormFloat64() * float64(int(1)<<random.IntN(10))
		switch any(T(0)).(type) {
		case float32, float64:
			out[i] = T(v)
		case collectives.BFloat16:
			out[i] = T(half.ToBFloat16(float32(v)))
		case collectives.Float16:
			out[i] = T(half.ToFloat16(float32(v)))
		default:
			out[i] = T(random.Int64() - random.Int64())
		}
	}
	for at := 1009; at < n; at *= 2 {
		copy(out[at:], out[:at])
	}
	return out
}

func reference[T collectives.Element](op collectives.Op, inputs [][]T) []T {
	switch any(T(0)).(type) {
	case float32, float64:
		return foldLeft(op, inputs, func(v T) T { return v }, func(v T) T { return v })
	case collectives.BFloat16:
		return foldLeft(op, inputs, func(v T) float32 { return half.FromBFloat16(uint16(v)) }, func(v float32) T { return T(half.ToBFloat16(v)) })
	case collectives.Float16:
		return foldLeft(op, inputs, func(v T) float32 { return half.FromFloat16(uint16(v)) }, func(v float32) T { return T(half.ToFloat16(v)) })
	}
	return foldLeft(op, inputs, func(v T) int64 { return int64(v) }, func(v int64) T { return T(v) })
}

func foldLeft[T, A collectives.Element](op collectives.Op, inputs [][]T, widen func(T) A, narrow func(A) T) []T {
	out := make([]T, len(inputs[0]))
	for i := range out {
		acc := widen(inputs[0][i])
		for _, input := range inputs[1:] {
			switch v := widen(input[i]); op {
			case collectives.Min:
				acc = min(acc, v)
			case collectives.Max:
				acc = max(acc, v)
			default:
				acc += v
			}
		}
		if op == collectives.Mean {
			acc /= A(len(inputs))
		}
		out[i] = narrow(acc)
	}
	return out
}

// load copies data to a buffer from Alloc, at an offset and alignment that differ between ranks.
func load[T collectives.Element](c *collectives.Comm, data []T) []T {
	skip := c.World().Rank()
	buf := must(collectives.Alloc[T](c, skip+len(data)))[skip:]
	copy(buf, data)
	return buf
}

func same[T collectives.Element](what string, got, want []T) error {
	if bytes.Equal(shm.Bytes(got), shm.Bytes(want)) {
		return nil
	}
	for i := range want {
		if got[i] != want[i] {
			return fmt.Errorf("%s: element %d of %d is %v, want %v", what, i, len(want), got[i], want[i])
		}
	}
	return fmt.Errorf("%s: a zero has the wrong sign", what)
}

func drawCall[T collectives.Element](t *rapid.T, ranks []int) step {
	name := rapid.SampledFrom([]string{"all-reduce", "reduce-scatter", "all-gather", "all-to-all", "broadcast", "barrier"}).Draw(t, "call")
	op := rapid.SampledFrom([]collectives.Op{collectives.Sum, collectives.Mean, collectives.Min, collectives.Max}).Draw(t, "op")
	n, root := drawLength(t), rapid.IntRange(0, len(ranks)-1).Draw(t, "root")
	if name == "all-to-all" {
		n -= n % len(ranks)
	}
	random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
	inputs := make([][]T, len(ranks))
	for i := range inputs {
		inputs[i] = values[T](random, n)
	}
	var reduced []T
	if strings.Contains(name, "reduce") {
		reduced = reference(op, inputs)
	}
	each := (n + len(ranks) - 1) / len(ranks)
	share := func(data []T, rank int) []T { return data[min(n, rank*each):min(n, (rank+1)*each)] }
	return step{ranks, func(c *collectives.Comm, g *collectives.Group) (err error) {
		me := g.Rank()
		buf, want := load(c, inputs[me]), slices.Clone(inputs[me])
		switch name {
		case "all-reduce":
			err, want = collectives.AllReduce(g, buf, op), reduced
		case "reduce-scatter":
			err = collectives.ReduceScatter(g, buf, op)
			copy(share(want, me), share(reduced, me))
		case "all-gather":
			err = collectives.AllGather(g, buf)
			for rank, input := range inputs {
				copy(share(want, rank), share(input, rank))
			}
		case "all-to-all":
			dst := make([]T, n)
			err, buf = collectives.AllToAll(g, dst, buf), dst
			for rank, input := range inputs {
				copy(share(want, rank), share(input, me))
			}
		case "broadcast":
			err, want = collectives.Broadcast(g, buf, root), inputs[root]
		case "barrier":
			err = g.Barrier()
		}
		return cmp.Or(err, same(name, buf, want))
	}}
}

// drawParts folds uneven tensors and gathers the result, as a training step does.
func drawParts(t *rapid.T, ranks []int) step {
	type tensor struct {
		fulls   [][]float32
		old     []float32 // the shards, side by side
		folded  []float32
		spans   []collectives.Span
		inPlace bool
	}
	contributors := len(ranks) - rapid.IntRange(0, len(ranks)).Draw(t, "idle")
	first, started := rapid.Bool().Draw(t, "first"), rapid.Bool().Draw(t, "started")
	random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
	tensors := make([]tensor, rapid.SampledFrom([]int{1, 2, 3, 0, 1, 2, 3, 530}).Draw(t, "parts"))
	for i := range tensors {
		x, n := &tensors[i], random.IntN(9)
		if i < 2 {
			n = drawLength(t)
		}
		x.old, x.inPlace = values[float32](random, n), random.IntN(2) == 0
		cuts := []int{random.IntN(n/8 + 1), n}
		for range len(ranks) - 1 {
			cuts = append(cuts, random.IntN(n+1))
		}
		slices.Sort(cuts)
		for rank, at := range random.Perm(len(ranks)) {
			x.fulls, x.spans = append(x.fulls, values[float32](random, n)), append(x.spans, collectives.Span{Start: cuts[at], End: cuts[at+1]})
			if x.inPlace {
				copy(x.old[cuts[at]:cuts[at+1]], x.fulls[rank][cuts[at]:])
			}
		}
		inputs := x.fulls[:contributors]
		if !first {
			inputs = slices.Concat([][]float32{x.old}, inputs)
		}
		if x.folded = make([]float32, n); len(inputs) > 0 {
			x.folded = reference(collectives.Sum, inputs)
		}
	}
	return step{ranks, func(c *collectives.Comm, g *collectives.Group) (err error) {
		parts := make([]collectives.Part, len(tensors))
		for i, x := range tensors {
			full, mine := load(c, x.fulls[g.Rank()]), x.spans[g.Rank()]
			parts[i] = collectives.Part{Full: full, Spans: x.spans, Shard: slices.Clone(x.old[mine.Start:mine.End])}
			if x.inPlace {
				parts[i].Shard = full[mine.Start:mine.End]
			}
		}
		if started {
			fold, gather := g.StartFold(parts, contributors, first), g.StartGather(parts)
			err = cmp.Or(gather.Wait(), fold.Wait())
		} else {
			err = cmp.Or(g.Fold(parts, contributors, first), g.Gather(parts))
		}
		for i, x := range tensors {
			want, mine := slices.Clone(x.fulls[g.Rank()]), x.spans[g.Rank()]
			for _, span := range x.spans {
				copy(want[span.Start:span.End], x.folded[span.Start:])
			}
			err = cmp.Or(err, same("fold", parts[i].Shard, x.folded[mine.Start:mine.End]), same("gather", parts[i].Full, want))
		}
		return err
	}}
}
