package trace

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// What it takes to be reported.
const (
	slowRatio    = 1.3      // a rank's work, over the others' median
	starvedShare = 0.05     // of a rank's time, in waiting for data
	stalledShare = 0.05     // of it, held up by saves
	savingShare  = 0.5      // of it, with saves being written
	talkingShare = 0.3      // of all ranks' time, in collectives
	waitingShare = 0.4      // of it, in waiting
	growthAStep  = 16 << 10 // bytes
	growthInAll  = 1 << 20
	shownLayers  = 5
)

// A Report says where the time went, and what to change.
type Report struct {
	First       int64   `json:"first_step"`
	Last        int64   `json:"last_step"`
	StepSeconds float64 `json:"step_seconds"`
	// Shares gives each kind's part of the time of all ranks.
	Shares   map[string]float64 `json:"shares"`
	Ranks    []RankReport       `json:"ranks"`
	Layers   []Layer            `json:"layers"` // the costliest
	Findings []Finding          `json:"findings"`
}

// A RankReport gives each kind's part of one rank's time.
type RankReport struct {
	Rank   int                `json:"rank"`
	Host   string             `json:"host"`
	Shares map[string]float64 `json:"shares"`
}

// A Layer is a stage of the model, with its forward and backward passes' part of all time.
type Layer struct {
	Name  string  `json:"name"`
	Share float64 `json:"share"`
}

// A Finding is something to change.
type Finding struct {
	// Kind is slow_rank, idle_rank, starved_input, frequent_saves, waiting, growing_memory or communication.
	Kind    string `json:"kind"`
	Rank    *int   `json:"rank,omitempty"`
	Message string `json:"message"`
}

// kindsInOrder lists the keys of Shares, in the order of a step.
func kindsInOrder() []Kind {
	return []Kind{Data, Forward, Backward, Collective, Waiting, Optimizer, Checkpoint, Validation, Other}
}

func (r *Rank) length() time.Duration { return max(1, r.Steps[len(r.Steps)-1].End-r.Steps[0].Start) }

// Report explains the capture.
func (c *Capture) Report() Report {
	report := Report{First: c.First, Last: c.Last, Shares: map[string]float64{}, Findings: []Finding{}}
	layers, ranks := map[string]float64{}, float64(len(c.Ranks))
	for _, r := range c.Ranks {
		var spent [kinds]time.Duration
		for _, s := range r.Spans {
			spent[s.Kind] += s.Length - s.Waited
			spent[Waiting] += s.Waited
			if s.Kind == Forward || s.Kind == Backward {
				layers[r.Names[s.Name]] += float64(s.Length-s.Waited) / float64(r.length()) / ranks
			}
		}
		shares := map[string]float64{}
		for _, kind := range kindsInOrder() {
			shares[kind.String()] = float64(spent[kind]) / float64(r.length())
			report.Shares[kind.String()] += shares[kind.String()] / ranks
		}
		report.Ranks = append(report.Ranks, RankReport{r.Rank, r.Host, shares})
		report.StepSeconds += r.length().Seconds() / float64(len(r.Steps)) / ranks
	}
	for name, share := range layers {
		report.Layers = append(report.Layers, Layer{name, share})
	}
	slices.SortFunc(report.Layers, func(a, b Layer) int { return cmp.Or(cmp.Compare(b.Share, a.Share), strings.Compare(a.Name, b.Name)) })
	report.Layers = report.Layers[:min(len(report.Layers), shownLayers)]

	report.checkPace(c)
	report.checkInput()
	report.checkSaves(c)
	if share := report.Shares[Waiting.String()]; share > waitingShare && len(report.Findings) == 0 {
		report.find("waiting", nil, "the ranks wait for each other %.0f%% of the time, and no one of them is the cause. Use no more devices than free cores, and a train.batch that gives each as many micro-batches; between hosts, check the network.", 100*share)
	}
	report.checkMemory(c)
	if share := report.Shares[Collective.String()]; share > talkingShare {
		report.find("communication", nil, "collectives take %.0f%% of the time. Raise train.micro_batch, so that each exchange serves more samples, or lower mesh.fsdp or mesh.tensor.", 100*share)
	}
	return report
}

func (r *Report) find(kind string, rank *int, format string, args ...any) {
	r.Findings = append(r.Findings, Finding{kind, rank, fmt.Sprintf(format, args...)})
}

// checkPace looks for a rank that works longer than the others, both in all and for each sample.
// Work is whatever is not a wait, since a throttled process may be held up anywhere.
func (r *Report) checkPace(c *Capture) {
	var working, idle []int
	var work, pace []float64
	for i, rank := range c.Ranks {
		samples, shares := 0, r.Ranks[i].Shares
		for _, step := range rank.Steps {
			samples += step.Samples
		}
		if samples == 0 {
			idle = append(idle, rank.Rank)
			continue
		}
		share := 1 - shares[Waiting.String()] - shares[Data.String()] - shares[Checkpoint.String()]
		working, work, pace = append(working, i), append(work, share), append(pace, share/float64(samples))
	}
	if len(idle) > 0 {
		r.find("idle_rank", &idle[0], "%d of %d ranks get no samples, rank %d among them. Lower train.micro_batch or raise train.batch, or use fewer devices.",
			len(idle), len(c.Ranks), idle[0])
	}
	if len(working) < 2 {
		return
	}
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[(len(values)-1)/2] }
	usualWork, usualPace := median(work), median(pace)
	for k, i := range working {
		if rank, ratio := c.Ranks[i], min(work[k]/usualWork, pace[k]/usualPace); ratio >= slowRatio {
			r.find("slow_rank", &rank.Rank, "rank %d is slow: it works for %.1f times as long as the others, which wait for it. Look for other load or throttling on %s, or replace that host.",
				rank.Rank, ratio, rank.Host)
		}
	}
}

// most returns the rank that spends the largest part of its time on a kind, and that part.
func (r *Report) most(kind Kind) (*int, float64) {
	worst := slices.MaxFunc(r.Ranks, func(a, b RankReport) int { return cmp.Compare(a.Shares[kind.String()], b.Shares[kind.String()]) })
	return &worst.Rank, worst.Shares[kind.String()]
}

func (r *Report) checkInput() {
	if rank, share := r.most(Data); share > starvedShare {
		r.find("starved_input", rank, "the input is starved: rank %d waits for data %.0f%% of the time. Copy data.files to a local disk, or set data.shuffle=false to read them in order.", *rank, 100*share)
	}
}

func (r *Report) checkSaves(c *Capture) {
	const mend = "Raise checkpoint.every or checkpoint.interval, or save to faster storage."
	if _, share := r.most(Checkpoint); share > stalledShare {
		r.find("frequent_saves", nil, "saves are too frequent: training waits for the previous one %.0f%% of the time. %s", 100*share, mend)
		return
	}
	first, writing := c.Ranks[0], time.Duration(0)
	for _, save := range first.Saves {
		writing += save.End.Sub(save.Start)
	}
	if share := min(1, float64(writing)/float64(first.length())); len(first.Saves) > 2 && share > savingShare {
		r.find("frequent_saves", nil, "saves are too frequent: one is being written %.0f%% of the time. %s", 100*share, mend)
	}
}

// checkMemory compares the lowest heap of each third of the steps, which a collection lowers
// unless the memory is still in use.
func (r *Report) checkMemory(c *Capture) {
	for _, rank := range c.Ranks {
		third := len(rank.Steps) / 3
		if third == 0 {
			return
		}
		lowest := func(part int) int64 {
			return slices.MinFunc(rank.Steps[part*third:][:third], func(a, b Step) int { return cmp.Compare(a.Heap, b.Heap) }).Heap
		}
		if growth := min(lowest(1)-lowest(0), lowest(2)-lowest(1)); growth >= max(growthInAll/2, growthAStep*int64(third)) {
			r.find("growing_memory", &rank.Rank, "memory grows from step to step: the heap of rank %d's process gains %s a step. Have the model take its buffers from the device in Plan, and keep nothing between steps.",
				rank.Rank, humanize.IBytes(uint64(growth)/uint64(third)))
			return
		}
	}
}
