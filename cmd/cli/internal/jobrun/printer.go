package jobrun

import (
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"

	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
)

const (
	// queued is how many events may wait for a slow reader before it holds up the job.
	queued = 1 << 16
	redraw = 100 * time.Millisecond
	// barColumns is the least that the bar and its percentage take.
	barColumns = 14
)

// A printer writes events as JSON, as lines or, on a terminal, around a progress bar.
type printer struct {
	out, errOut io.Writer
	asJSON      bool
	broken      func()
	events      chan event.Event
	done        chan struct{}

	linked  bool
	bar     *progressbar.ProgressBar
	steps   int64
	seconds float64 // a step's, smoothed
}

func newPrinter(out, errOut io.Writer, asJSON bool, broken func()) *printer {
	p := &printer{out: out, errOut: errOut, asJSON: asJSON, broken: broken, events: make(chan event.Event, queued), done: make(chan struct{})}
	go func() {
		defer close(p.done)
		for e := range p.events {
			if errors.Is(p.write(e), syscall.EPIPE) {
				p.broken()
			}
		}
	}()
	return p
}

func (p *printer) print(e event.Event) { p.events <- e }

func (p *printer) close() {
	close(p.events)
	<-p.done
}

func (p *printer) write(e event.Event) error {
	if p.asJSON {
		line, err := event.JSON(e)
		if err == nil {
			_, err = p.out.Write(append(line, '\n'))
		}
		if _, warns := e.(event.Warning); warns {
			fmt.Fprintln(p.errOut, "waypost:", e)
		}
		return err
	}
	if step, ok := e.(event.Step); ok && p.bar != nil && !step.Skipped {
		return p.advance(step)
	}
	if p.bar != nil {
		_ = p.bar.Clear()
	}
	out := p.out
	switch e := e.(type) {
	case event.Warning, event.Recovering:
		out = p.errOut
	case event.Start:
		if e.Dashboard != "" && !p.linked {
			p.linked = true
			defer fmt.Fprintln(out, "dashboard:", e.Dashboard)
		}
		if ui.IsTerminal(p.out) && e.Steps > e.Step {
			p.steps, p.bar = e.Steps, progressbar.NewOptions64(e.Steps, progressbar.OptionSetWriter(p.out),
				progressbar.OptionFullWidth(), progressbar.OptionThrottle(redraw), progressbar.OptionSetPredictTime(false),
				progressbar.OptionSetElapsedTime(false), progressbar.OptionShowDescriptionAtLineEnd())
		}
	case event.End:
		if e.Error != "" {
			return nil // the command prints its error
		}
	}
	_, err := fmt.Fprintln(out, e)
	return err
}

func (p *printer) advance(step event.Step) error {
	if p.seconds == 0 {
		p.seconds = step.Seconds
	}
	p.seconds += (step.Seconds - p.seconds) / 10
	left := time.Duration(min(float64(p.steps-step.Step)*p.seconds, 1e9)) * time.Second
	text := fmt.Sprintf("step %d/%d  loss %.3f  %s tokens/s  %s left",
		step.Step, p.steps, step.Loss, humanize.Comma(int64(float64(step.Tokens)/p.seconds)), left)
	if width := ui.Width(p.out); width > barColumns {
		text = text[:min(len(text), width-barColumns)] // a line that wraps cannot be redrawn
	}
	p.bar.Describe(text)
	err := p.bar.Set64(step.Step)
	if step.Step == p.steps {
		p.bar = nil // it stays on the screen, with the last loss
		fmt.Fprintln(p.out)
	}
	return err
}
