package sample

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/model"
)

// Options say how to continue prompts.
type Options struct {
	Tokens      int     // the most to add to each
	Temperature float64 // divides the logits; zero takes the likeliest token
	TopK        int     // draw from only so many of the likeliest; zero means all
	Seed        uint64
	Stop        []int32 // tokens that end a result, and are part of it
}

// Why a result ended.
const (
	EndLength  = "length"  // it has Options.Tokens tokens
	EndStop    = "stop"    // its last token is one of Options.Stop
	EndContext = "context" // with its prompt, it fills the model's context
)

// A Result is what follows one prompt.
type Result struct {
	Tokens []int32
	End    string
}

// Check refuses options and prompts that m cannot serve. It counts prompts from 1.
func Check(m model.Language, prompts [][]int32, o Options) error {
	switch {
	case o.Tokens < 1:
		return fmt.Errorf("the number of tokens is %d; it must be at least 1", o.Tokens)
	case !(o.Temperature >= 0) || math.IsInf(o.Temperature, 0):
		return fmt.Errorf("the temperature is %v; it must be finite and at least 0", o.Temperature)
	case o.TopK < 0:
		return fmt.Errorf("top-k is %d; it must be at least 1, or 0 for all tokens", o.TopK)
	}
	for i, prompt := range prompts {
		if len(prompt) == 0 {
			return fmt.Errorf("prompt %d is empty; the model needs a token to go on from", i+1)
		}
		if len(prompt) >= m.Context() {
			return fmt.Errorf("prompt %d has %d tokens, which leaves no room in the model's context of %d; shorten it", i+1, len(prompt), m.Context())
		}
		for _, token := range prompt {
			if token < 0 || int(token) >= m.Vocab() {
				return fmt.Errorf("prompt %d has the token %d, but the model's tokens are 0 to %d", i+1, token, m.Vocab()-1)
			}
		}
	}
	return nil
}

// A sequence is a prompt in progress. Its Tokens are those of the current pass.
type sequence struct {
	device.Sequence
	index  int     // of its prompt
	all    []int32 // the prompt and what has been added; its capacity is the most it will hold
	random *rand.Rand
	end    string
}

// A run is one call of Generate.
type run struct {
	*Sampler
	options Options
	prompts [][]int32
	started int
	running []*sequence // in the order in which they started
	free    []int32     // pages
	pickers []picker    // by thread
}

const endNotFinite = "not finite"

// ErrNotFinite says that the model's logits hold NaN or infinity.
var ErrNotFinite = errors.New("the model's output is not finite; its weights may have diverged")

// Generate returns a result for each prompt. Prompts of any number join the batch as others
// leave it.
func (s *Sampler) Generate(ctx context.Context, prompts [][]int32, o Options) ([]Result, error) {
	if err := Check(s.model, prompts, o); err != nil {
		return nil, err
	}
	r := &run{Sampler: s, options: o, prompts: prompts, pickers: make([]picker, s.team.Size())}
	for page := range s.decoding.Pages {
		r.free = append(r.free, int32(s.decoding.Pages-1-page))
	}
	results, extend := make([]Result, len(prompts)), r.extend
	for r.admit(); len(r.running) > 0; r.admit() {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		served := r.pass()
		s.team.Run(served, device.PerElement*device.Work(served*s.model.Vocab()), extend)
		for _, q := range r.running {
			if q.end == endNotFinite {
				return nil, fmt.Errorf("prompt %d: %w", q.index+1, ErrNotFinite)
			} else if q.end != "" {
				results[q.index], r.free = Result{q.all[len(prompts[q.index]):], q.end}, append(r.free, q.Pages...)
			}
		}
		r.running = slices.DeleteFunc(r.running, func(q *sequence) bool { return q.end != "" })
	}
	return results, nil
}

// admit starts prompts while there is room. Each gets all the pages that it may need, so none
// waits for one later.
func (r *run) admit() {
	for ; r.started < len(r.prompts) && len(r.running) < maxRunning; r.started++ {
		prompt := r.prompts[r.started]
		most := len(prompt) + min(r.options.Tokens, r.model.Context()-len(prompt))
		keep := len(r.free) - pagesFor(most)
		if keep < 0 {
			return
		}
		q := &sequence{index: r.started, all: append(make([]int32, 0, most), prompt...)}
		q.random = rand.New(rand.NewPCG(r.options.Seed, xxh3.Hash(fmt.Append(nil, prompt))))
		q.Pages, r.free = slices.Clone(r.free[keep:]), r.free[:keep]
		r.running = append(r.running, q)
	}
}

// pass feeds the model as many of the tokens that it has not seen as fit, and returns how many
// sequences took part.
func (r *run) pass() int {
	b, d := &r.batch, &r.decoding
	b.Tokens, d.Positions, d.Sequences = b.Tokens[:0], d.Positions[:0], d.Sequences[:0]
	for _, q := range r.running {
		if q.Tokens = min(len(q.all)-q.Past, maxRows-len(b.Tokens)); q.Tokens == 0 {
			break
		}
		for position := q.Past; position < q.Past+q.Tokens; position++ {
			b.Tokens, d.Positions = append(b.Tokens, q.all[position]), append(d.Positions, position)
		}
		d.Sequences = append(d.Sequences, q.Sequence)
		q.Past += q.Tokens
	}
	for _, stage := range r.stages {
		stage.Forward(b, r.weights[stage.Group])
	}
	return len(d.Sequences)
}

// extend adds a token to sequence i, if the model has seen all of it.
func (r *run) extend(thread, i int) {
	q, o := r.running[i], r.options
	if q.Past < len(q.all) {
		return
	}
	token, finite := r.pickers[thread].pick(r.decoding.Logits.Row(i), o, q.random.Float64())
	q.all = append(q.all, token)
	switch {
	case !finite:
		q.end = endNotFinite
	case slices.Contains(o.Stop, token):
		q.end = EndStop
	case len(q.all)-len(r.prompts[q.index]) == o.Tokens:
		q.end = EndLength
	case len(q.all) == r.model.Context():
		q.end = EndContext
	}
}
