package device

import (
	"runtime"
	"sync/atomic"
	"time"
)

// patience is how long a thread polls before it sleeps. Kernels follow each other
// more closely than a sleeping thread can be woken.
const patience = 200 * time.Microsecond

// A Team is a device's threads. It shares out pieces of work that write to separate
// outputs, so no result depends on its size. Its methods allocate nothing, if their
// function is made beforehand or captures nothing. It serves one goroutine at a time,
// which is its thread 0, and its tasks must not use it.
type Team struct {
	*crew
	size    int
	minWork Work // the least that is worth handing to another thread

	// The call of Rows in progress.
	kernel       func(Parts)
	operands     Parts
	rows, pieces int
	runRows      func(thread, piece int)
}

// A crew is what the other threads see, so that they do not keep the Team alive.
type crew struct {
	task       func(thread, piece int)
	count      int
	unclaimed  atomic.Int64
	unfinished atomic.Int64
	asleep     atomic.Int64
	wake, done chan struct{}
}

func newTeam(size int) *Team {
	others := &crew{wake: make(chan struct{}, size-1), done: make(chan struct{}, 1)}
	t := &Team{size: size, minWork: 1 << 19, crew: others}
	t.runRows = t.piece
	for thread := 1; thread < size; thread++ {
		go others.serve(thread)
	}
	runtime.AddCleanup(t, func(wake chan struct{}) { close(wake) }, t.wake)
	return t
}

// Size returns the number of threads.
func (t *Team) Size() int { return t.size }

// Work is a rough cost, in the multiply-adds that a product does in the same time.
type Work int

// PerElement is the cost of an element in an activation, a norm or a softmax.
const PerElement Work = 32

// worth returns how many threads work can keep busy.
func (t *Team) worth(work Work) int { return max(1, min(t.size, int(work/t.minWork))) }

// Run calls task for each piece below count, and returns when all calls have. work is their
// total; a small one stays on thread 0. A piece goes to whichever thread is free, so a thread
// without a core delays at most the piece it holds.
func (t *Team) Run(count int, work Work, task func(thread, piece int)) {
	if t.worth(work) == 1 || count < 2 {
		for piece := range count {
			task(0, piece)
		}
		return
	}
	t.task, t.count = task, count
	t.unfinished.Store(int64(count))
	t.unclaimed.Store(int64(count))
	for range min(int(t.asleep.Load()), count-1) {
		select {
		case t.wake <- struct{}{}:
		default:
		}
	}
	t.work(0)
	poll(func() bool { return len(t.done) > 0 })
	<-t.done
	t.task = nil
}

func (c *crew) work(thread int) {
	for {
		left := c.unclaimed.Add(-1)
		if left < 0 {
			return
		}
		c.task(thread, c.count-1-int(left))
		if c.unfinished.Add(-1) == 0 {
			c.done <- struct{}{}
		}
	}
}

func (c *crew) serve(thread int) {
	wanted := func() bool { return c.unclaimed.Load() > 0 }
	for open := true; open; c.work(thread) {
		if !poll(wanted) {
			c.asleep.Add(1)
			if !wanted() {
				_, open = <-c.wake
			}
			c.asleep.Add(-1)
		}
	}
}

// poll reports whether ready came true within patience.
func poll(ready func() bool) bool {
	for start := time.Now(); time.Since(start) < patience; runtime.Gosched() {
		for range 4096 {
			if ready() {
				return true
			}
		}
	}
	return false
}

// Parts are the same rows of several operands.
type Parts [7][]float32

// Rows cuts each operand into so many equal rows, and calls kernel for ranges of them. An
// element-wise kernel has a row for each element.
func (t *Team) Rows(rows int, kernel func(Parts), operands ...[]float32) {
	need(len(operands) > 0 && len(operands) <= len(t.operands), "Rows")
	t.operands = Parts{}
	copy(t.operands[:], operands)
	work := PerElement * Work(len(operands[0]))
	t.kernel, t.rows, t.pieces = kernel, rows, min(rows, t.worth(work))
	t.Run(t.pieces, work, t.runRows)
}

func (t *Team) piece(_, piece int) {
	start, end := share(t.rows, t.pieces, piece, 1)
	parts := t.operands
	for i, x := range parts {
		width := len(x) / t.rows
		need(width*t.rows == len(x), "Rows")
		parts[i] = x[start*width : end*width]
	}
	t.kernel(parts)
}

// share returns range i of count nearly equal ones that cover [0, n), cut at multiples of unit.
func share(n, count, i, unit int) (start, end int) {
	units := (n + unit - 1) / unit
	return i * units / count * unit, min((i+1)*units/count*unit, n)
}

// SetThreads gives the device n threads. Call it before making anything on the device.
func (d *Device) SetThreads(n int) { d.team = newTeam(max(1, n)) }

// Team returns the device's threads: one, unless [Device.SetThreads] gave more.
func (d *Device) Team() *Team {
	if d.team == nil {
		d.SetThreads(1)
	}
	return d.team
}

// PerThread calls build to make scratch for each of dev's threads. Only the first is charged
// to dev, so that whether a plan fits does not depend on the host's cores.
func PerThread[T any](dev *Device, build func(*Device) T) []T {
	all := []T{build(dev)}
	for len(all) < dev.Team().size {
		all = append(all, build(&Device{dry: dev.dry}))
	}
	return all
}
