package worker

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/waypost/waypost/agent/train/internal/protocol"
	"github.com/waypost/waypost/internal/tap"
	"github.com/waypost/waypost/internal/trace"
)

// paceWindow is the number of steps over which the ranks' paces are averaged.
const paceWindow = 10

// train runs steps and hands over snapshots, until the last step or a sync point that stops it.
//
// Each step goes into a buffer that is neither the current one nor the last one lent to a save,
// however soon that was returned, so all workers choose alike. That buffer may hold the step before,
// which no recovery can need: the step's update begins only after every rank has reported the
// current one.
func (g *generation) train(m protocol.Begin) error {
	j := g.setup.Job
	ranks := newCrew(g)
	defer ranks.close()
	pace := make([]int64, g.plan.Mesh.Size())
	at, current, lent := m.At, m.Buffer, -1
	g.send(protocol.Stepped{At: at, Buffer: current})
	for {
		g.traceBoundary(at.Step)
		if j.Validates(at.Step) {
			if err := g.validate(ranks, current, at != m.At || !m.Validated); err != nil {
				return err
			}
		}
		reached := time.Now()
		sync, err := g.gate.Reach(g.ctx, at.Step)
		if err != nil {
			return err
		}
		if err := g.drill(m, at.Step); err != nil {
			return err
		}
		last := at.Step >= j.Train.Steps || at.Step == g.stopAt.Load()
		if sync || last || j.Checkpoint.Due(at.Step) {
			g.enter(trace.Checkpoint, "snapshot")
			if err := g.snapshot(reached, sync, lent >= 0); err != nil || last {
				return err
			}
			lent = current
		}

		next := 0
		for next == current || next == lent {
			next++
		}
		start := time.Now()
		result, err := ranks.step(next, current)
		if err != nil {
			return err
		}
		if result.Finite() {
			current = next
		} else if j.Train.NonFinite == "stop" {
			return fmt.Errorf("step %d has loss %g and gradient norm %g, so it was not applied and no checkpoint was touched; "+
				"lower optimizer.lr, or set train.non_finite to skip", result.Step, result.Loss, result.GradNorm)
		}
		at = result.Position
		report := protocol.Stepped{
			At: at, Buffer: current, Loss: result.Loss, GradNorm: result.GradNorm, Skipped: !result.Finite(),
			Took: time.Since(start), DataWait: result.DataWait,
		}
		for rank, nanoseconds := range result.Pace {
			pace[rank] += nanoseconds / paceWindow
		}
		if (at.Step-m.At.Step)%paceWindow == 0 {
			report.Pace = pace
		}
		g.send(report)
		clear(report.Pace)
	}
}

// drill tells a drill of the boundary just passed, and waits for as long as it holds the worker there.
func (g *generation) drill(m protocol.Begin, step int64) error {
	if !tap.Active() {
		return nil
	}
	q := tap.Question{
		Op: tap.Step, Life: m.Mesh.Session, PID: os.Getpid(), Step: step,
		Rank: g.setup.Ranks[0], Ranks: len(g.setup.Ranks), World: g.plan.Mesh.Size(),
	}
	if step == m.At.Step {
		q.Op = tap.Resume
	}
	_, err := tap.Ask(g.ctx, q)
	return err
}

// validate reports the validation loss of the current state, if any worker of the job lacks it. It
// comes before the boundary, so that a checkpoint there has it, and gives way to a stop.
func (g *generation) validate(ranks *crew, current int, lacking bool) error {
	start, set := time.Now(), g.setup.Data.Validation.Open(g.ctx)
	defer set.Close()
	return ranks.each(func(i int) error {
		if needed, err := g.replicas[i].Any(lacking); !needed || err != nil {
			return err
		}
		loss, done, err := g.replicas[i].Validate(g.states[current][i], set, func() bool { return g.stopAt.Load() >= 0 })
		if done && i == 0 {
			g.send(protocol.Validated{Loss: loss, Took: time.Since(start)})
		}
		return err
	})
}

// snapshot lends the current buffer to the agent, once the agent has returned the last one.
func (g *generation) snapshot(reached time.Time, sync, awaitRelease bool) error {
	if awaitRelease {
		select {
		case <-g.released: // the agent's deadline on the save bounds this
		case <-g.ctx.Done():
			return context.Cause(g.ctx)
		}
	}
	g.send(protocol.Snapshot{Sync: sync, Stall: time.Since(reached)})
	return nil
}
