package worker

import (
	"sync"
	"sync/atomic"

	"github.com/waypost/waypost/trainer"
)

// A crew runs all of a worker's ranks at once: the first on the caller's goroutine, and each
// other on its own.
type crew struct {
	g       *generation
	task    func(i int) error
	starts  []chan struct{}
	working sync.WaitGroup
	err     atomic.Pointer[error]

	stepTask      func(i int) error // stepRank, bound once so that a step allocates nothing
	next, current int
	result        trainer.Result
}

func newCrew(g *generation) *crew {
	c := &crew{g: g}
	c.stepTask = c.stepRank
	for i := 1; i < len(g.replicas); i++ {
		start := make(chan struct{}, 1)
		c.starts = append(c.starts, start)
		go func() {
			for range start {
				c.run(i)
				c.working.Done()
			}
		}()
	}
	return c
}

// each calls task with the index of each rank.
func (c *crew) each(task func(i int) error) error {
	c.task = task
	c.working.Add(len(c.starts))
	for _, start := range c.starts {
		start <- struct{}{}
	}
	c.run(0)
	c.working.Wait()
	if err := c.err.Load(); err != nil {
		return *err
	}
	return nil
}

func (c *crew) run(i int) {
	if err := c.task(i); err != nil {
		c.fail(i, err)
	}
}

func (c *crew) fail(i int, err error) {
	c.g.fail(err)
	c.err.Store(&err)
	c.g.comms[i].Abort(err) // frees the ranks that wait for this one
}

func (c *crew) step(next, current int) (trainer.Result, error) {
	c.next, c.current = next, current
	err := c.each(c.stepTask)
	return c.result, err
}

func (c *crew) stepRank(i int) error {
	g := c.g
	result, err := g.replicas[i].Step(g.states[c.next][i], g.states[c.current][i])
	if i == 0 {
		c.result = result
	}
	return err
}

func (c *crew) close() {
	for _, start := range c.starts {
		close(start)
	}
}
