package ckptcmd

import (
	"io"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/waypost/waypost/cmd/cli/internal/ui"
)

const redraw = 100 * time.Millisecond

// progressBar shows on a terminal, once an operation has taken long enough to be noticed.
type progressBar struct {
	out   io.Writer // nil if it is no terminal
	label string
	start time.Time

	mu   sync.Mutex
	done int64
	bar  *progressbar.ProgressBar
}

func newProgressBar(out io.Writer, label string) *progressBar {
	if !ui.IsTerminal(out) {
		out = nil
	}
	return &progressBar{out: out, label: label, start: time.Now()}
}

// advance is a convert.Progress.
func (p *progressBar) advance(more, total int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.done += more; p.out == nil || total == 0 || time.Since(p.start) < 2*redraw {
		return
	}
	if p.bar == nil {
		p.bar = progressbar.NewOptions64(total, progressbar.OptionSetWriter(p.out), progressbar.OptionSetDescription(p.label),
			progressbar.OptionShowBytes(true), progressbar.OptionShowCount(), progressbar.OptionFullWidth(),
			progressbar.OptionThrottle(redraw), progressbar.OptionClearOnFinish())
	}
	_ = p.bar.Set64(min(p.done, total)) // a bar that cannot be drawn is no reason to stop
}

// clear takes the bar off the screen. The next advance starts a new one.
func (p *progressBar) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bar != nil {
		_ = p.bar.Finish()
	}
	p.bar, p.done = nil, 0
}
