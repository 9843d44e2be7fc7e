package sample

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/model"
	"github.com/waypost/waypost/trainer/model/gpt2"
	"github.com/waypost/waypost/trainer/model/llama"
)

const vocab = 67

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func eachModel(t *testing.T, context int, f func(*testing.T, model.Language)) {
	c := llama.Config{Layers: 2, Width: 24, Heads: 4, KVHeads: 2, Context: context, Vocab: vocab}
	untied := must(llama.New(c))
	c.Tied, c.KVHeads = true, 4
	for name, m := range map[string]model.Language{
		"gpt2":  must(gpt2.New(gpt2.Config{Layers: 2, Width: 24, Heads: 3, Context: context, Vocab: vocab})),
		"llama": untied, "tied llama": must(llama.New(c)),
	} {
		t.Run(name, func(t *testing.T) { f(t, m) })
	}
}

// lively fills in weights that are large enough for every one of them to matter.
func lively(_ context.Context, p model.Param, dst []float32) error {
	p.Std = 0.3
	p.Fill(dst, 1, 0)
	return nil
}

func randomTokens(random *rand.Rand, n int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = random.Int32N(vocab)
	}
	return tokens
}

func TestDecodingGivesTheTrainingPassesLoss(t *testing.T) {
	const n = 2*device.PageSize + 5
	eachModel(t, n, func(t *testing.T, m model.Language) {
		tokens := randomTokens(rand.New(rand.NewPCG(1, 2)), n+1)
		batch := model.Batch{Tokens: tokens, Samples: 1, Eval: true}
		for _, stage := range m.Plan(device.New(0), model.Setup{Samples: 1}) {
			var w [][]float32
			for i, p := range m.Groups()[stage.Group] {
				w = append(w, make([]float32, p.Size()))
				_ = lively(t.Context(), p, w[i])
			}
			stage.Forward(&batch, w)
		}

		q := &sequence{Sequence: device.Sequence{Pages: []int32{7, 0, 3}}}
		r, loss := &run{Sampler: must(New(t.Context(), m, lively, 2, 0)), running: []*sequence{q}}, 0.0
		for i := range n {
			q.all = tokens[:i+1]
			r.pass()
			loss += device.CrossEntropy(r.decoding.Logits.Row(0), int(tokens[i+1]))
		}
		if !(math.Abs(loss-batch.Loss) < 1e-6*batch.Loss) {
			t.Errorf("the loss is %v token by token, and %v at once", loss, batch.Loss)
		}
	})
}

func TestAResultDependsOnItsPromptAlone(t *testing.T) {
	eachModel(t, maxRows+30, func(t *testing.T, m model.Language) {
		random := rand.New(rand.NewPCG(3, 4))
		prompts := [][]int32{randomTokens(random, maxRows+25), randomTokens(random, device.PageSize-2)}
		for range maxRunning + 5 {
			prompts = append(prompts, randomTokens(random, 1+random.IntN(20)))
		}
		o := Options{Tokens: 12, Temperature: 0.9, TopK: 40, Seed: 5, Stop: []int32{1, 2, 3, 4}}
		crowded, lone := must(New(t.Context(), m, lively, 3, 0)), must(New(t.Context(), m, lively, 1, 0))
		together, ends := must(crowded.Generate(t.Context(), prompts, o)), map[string]bool{}
		for i, got := range together {
			if want := must(lone.Generate(t.Context(), prompts[i:i+1], o))[0]; !reflect.DeepEqual(got, want) {
				t.Fatalf("prompt %d gives %v in the batch, and %v alone", i, got, want)
			}
			ends[got.End] = true
		}
		if !ends[EndStop] || !ends[EndLength] {
			t.Errorf("the results end only by %v", ends)
		}
		crowded.decoding.Pages = pagesFor(m.Context()) // prompts must now wait for pages
		if !reflect.DeepEqual(must(crowded.Generate(t.Context(), prompts, o)), together) {
			t.Error("a small cache changes the results")
		}
		if o.Seed++; reflect.DeepEqual(must(crowded.Generate(t.Context(), prompts, o)), together) {
			t.Error("another seed changes nothing")
		}
	})
}

func TestWeightsAreHeldOnceAndATokenAllocatesNothing(t *testing.T) {
	eachModel(t, 100, func(t *testing.T, m model.Language) {
		s := must(New(t.Context(), m, lively, 2, 0))
		for g, group := range m.Groups() {
			for i, p := range group {
				looksUp := strings.Contains(p.Name, ".wte.") || strings.Contains(p.Name, ".wpe.") || strings.Contains(p.Name, ".embed_")
				if held := s.weights[g][i] != nil; held != (len(p.Shape) == 1 || looksUp) {
					t.Errorf("%s is held: %v", p.Name, held)
				}
			}
		}
		allocations := func(tokens int) float64 {
			return testing.AllocsPerRun(3, func() { must(s.Generate(t.Context(), [][]int32{{1}}, Options{Tokens: tokens, Temperature: 1})) })
		}
		if few, many := allocations(2), allocations(60); many > few+10 {
			t.Errorf("%v allocations for 2 tokens, and %v for 60", few, many)
		}
	})
}

func TestPickFollowsTheDistribution(t *testing.T) {
	logits := []float32{1, 3, -2, 2, 2, 0}
	for _, c := range []struct {
		Options
		floor float32
	}{{Options{Temperature: 1}, -2}, {Options{Temperature: 2, TopK: 4}, 1}, {Options{Temperature: 0.5, TopK: 2}, 2}, {Options{Temperature: 1e-300}, 3}, {Options{}, 3}} {
		const draws = 2000
		got, want, total := make([]float64, len(logits)), make([]float64, len(logits)), 0.0
		for i := range draws {
			token, _ := new(picker).pick(slices.Clone(logits), c.Options, (float64(i)+0.5)/draws)
			got[token] += 1.0 / draws
		}
		for i, x := range logits {
			if x >= c.floor {
				want[i] = math.Exp(float64(x-3) / max(c.Temperature, 1e-9))
				total += want[i]
			}
		}
		for i := range want {
			if !(math.Abs(got[i]-want[i]/total) <= 1.0/draws) {
				t.Errorf("%+v: token %d has the share %v, want %v", c.Options, i, got[i], want[i]/total)
			}
		}
	}
}

func TestLargest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		x := rapid.SliceOfN(rapid.Float32Range(-3, 3), 1, 80).Draw(t, "x")
		k := rapid.IntRange(1, len(x)).Draw(t, "k")
		if got, want := new(picker).largest(x, k), slices.Sorted(slices.Values(x))[len(x)-k]; got != want {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestRefusals(t *testing.T) {
	m := must(gpt2.New(gpt2.Config{Layers: 1, Width: 8, Heads: 1, Context: 4, Vocab: vocab}))
	s, fine := must(New(t.Context(), m, lively, 1, 0)), Options{Tokens: 1}
	generate := func(ctx context.Context, s *Sampler, o Options, prompt ...int32) error {
		_, err := s.Generate(ctx, [][]int32{{0}, prompt}, o)
		return err
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	diverged := must(New(t.Context(), m, func(_ context.Context, _ model.Param, dst []float32) error {
		dst[0] = float32(math.NaN())
		return nil
	}, 1, 0))
	_, unreadable := New(t.Context(), m, func(context.Context, model.Param, []float32) error { return errors.New("gone") }, 1, 0)
	_, tooLarge := New(t.Context(), m, lively, 1, 1000)
	for want, err := range map[string]error{
		"prompt 2 is empty":           generate(t.Context(), s, fine),
		"context of 4":                generate(t.Context(), s, fine, 1, 2, 3, 4),
		"token 67":                    generate(t.Context(), s, fine, vocab),
		"token -1":                    generate(t.Context(), s, fine, -1),
		"number of tokens is 0":       generate(t.Context(), s, Options{}, 1),
		"temperature is NaN":          generate(t.Context(), s, Options{Tokens: 1, Temperature: math.NaN()}, 1),
		"top-k is -1":                 generate(t.Context(), s, Options{Tokens: 1, TopK: -1}, 1),
		"canceled":                    generate(cancelled, s, fine, 1),
		"not finite":                  generate(t.Context(), diverged, fine, 1),
		"weights of embedding: gone":  unreadable,
		"1000 B available; the large": tooLarge,
	} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
