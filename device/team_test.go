package device

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

func threaded(threads int) *Device {
	dev := New(0)
	dev.SetThreads(threads)
	return dev
}

func TestTeamRunsEachPieceOnce(t *testing.T) {
	team := threaded(3).Team()
	for round := range 2000 {
		runs := make([]int, round%9)
		team.Run(len(runs), math.MaxInt, func(_, piece int) { runs[piece]++ })
		if slices.ContainsFunc(runs, func(n int) bool { return n != 1 }) {
			t.Fatalf("round %d: the pieces ran %v times", round, runs)
		}
	}
}

func TestSleepingThreadsWakeAndEndWithTheirDevice(t *testing.T) {
	before, team := runtime.NumGoroutine(), threaded(40).Team()
	for int(team.asleep.Load()) < team.Size()-1 {
		runtime.Gosched()
	}
	var all sync.WaitGroup
	all.Add(team.Size())
	team.Run(team.Size(), math.MaxInt, func(int, int) { all.Done(); all.Wait() }) // needs every thread
	for runtime.NumGoroutine() > before {
		runtime.GC()
	}
}

func TestThreadsChangeNoBitOfAProduct(t *testing.T) {
	alone, teams := NewWorkspace(New(0), "w"), []*Workspace{NewWorkspace(threaded(2), "w"), NewWorkspace(threaded(7), "w")}
	rapid.Check(t, func(t *rapid.T) {
		o := &operands{random: rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)), margin: 1}
		m, n, k := 1+o.random.IntN(150), 1+o.random.IntN(300), 1+o.random.IntN(500)
		p := Product{TransposeA: rapid.Bool().Draw(t, "transpose a"), TransposeB: rapid.Bool().Draw(t, "transpose b")}
		factor := func(transpose bool, rows, cols int) Matrix {
			rows, cols = swapIf(transpose, rows, cols)
			return o.matrix(rows, cols, 1)
		}
		a, b := factor(p.TransposeA, m, k), factor(p.TransposeB, k, n)
		if rapid.Bool().Draw(t, "extras") {
			p.Bias, p.Add = o.normal(n, 1), o.matrix(m, n, 1)
		}
		product := func(w *Workspace) []float32 {
			c := Dense(o.dirty(m*n), n)
			p.ColumnSums = o.dirty(n)
			w.MatMul(c, a, b, p)
			return slices.Concat(c.Data, p.ColumnSums)
		}
		want, w := product(alone), teams[o.random.IntN(len(teams))]
		requireClose(t, product(w), want, 0)
		if !p.TransposeA {
			c, packed := Dense(o.dirty(m*n), n), NewPacked(New(0), "b", k, n)
			packed.Set(b, p.TransposeB)
			w.MatMulPacked(c, a, packed, p.Bias, p.Add)
			requireClose(t, c.Data, want[:m*n], 0)
		}
	})
}

func TestRowsCutsOperandsAlike(t *testing.T) {
	const rows, width = 101, 1000
	o, team := &operands{random: rand.New(rand.NewPCG(1, 2))}, threaded(3).Team()
	x, gain := o.normal(rows*width, 1), o.normal(width, 1)
	want, got := o.dirty(len(x)+rows), o.dirty(len(x)+rows)
	RMSNorm(want[rows:], want[:rows], x, gain, 1)
	norm := func(p Parts) { RMSNorm(p[0], p[1], p[2], gain, 1) }
	if n := testing.AllocsPerRun(10, func() { team.Rows(rows, norm, got[rows:], got[:rows], x) }); n > 0 || team.pieces != 3 {
		t.Errorf("%v allocations, %d pieces", n, team.pieces)
	}
	requireClose(t, got, want, 0)
}

func TestThreadsAreNotCharged(t *testing.T) {
	one, many := New(0), threaded(4)
	NewWorkspace(one, "w")
	NewWorkspace(many, "w")
	if one.Used() != many.Used() {
		t.Errorf("one thread uses %d bytes, and four %d", one.Used(), many.Used())
	}
}
