// Package samplecmd is `waypost sample`.
package samplecmd

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/internal/hostmem"
	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/trainer/arch"
	"github.com/waypost/waypost/trainer/model"
	"github.com/waypost/waypost/trainer/sample"
	"github.com/waypost/waypost/trainer/weights"
)

type flags struct {
	sample.Options
	prompts     []string
	ids, noStop bool
}

// Command returns `waypost sample`.
func Command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sample REF --prompt TEXT",
		Short: "Continue prompts with a trained model",
		Long: `Continue prompts with a GPT-2 or Llama model. REF is a checkpoint from any mesh, or a Hugging Face folder.

A model with a vocabulary of 256 takes and gives text, a byte to a token. Any other takes and gives
token ids, separated by spaces or commas. A prompt's result does not depend on the other prompts.`,
		Example: `  waypost sample run --prompt "Once upon" --prompt "The end" --temperature 0.8 --top-k 20
  waypost sample ./gpt2 --prompt "464 3290" --tokens 20 --temperature 0 --json`,
		Args: ui.Args("REF"),
	}
	var f flags
	cmd.Flags().StringArrayVar(&f.prompts, "prompt", nil, "`TEXT` or token ids to continue; repeat it for a batch")
	cmd.Flags().IntVar(&f.Tokens, "tokens", 100, "add `N` tokens to each prompt; left out, fewer if the context ends first")
	cmd.Flags().Float64Var(&f.Temperature, "temperature", 1, "divide the logits by `T`; 0 takes the likeliest token")
	cmd.Flags().IntVar(&f.TopK, "top-k", 0, "draw from only the `K` likeliest tokens (default all)")
	cmd.Flags().Uint64Var(&f.Seed, "seed", 0, "the seed `N` of the draws (default 0)")
	cmd.Flags().BoolVar(&f.ids, "ids", false, "take and give token ids, even with a vocabulary of 256")
	cmd.Flags().BoolVar(&f.noStop, "ignore-eos", false, "go on after config.json's eos_token_id")
	asJSON := ui.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		r, err := f.run(cmd, args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return ui.JSON(cmd.OutOrStdout(), r)
		}
		return r.print(cmd.OutOrStdout(), cmd.ErrOrStderr())
	}
	return cmd
}

func (f flags) run(cmd *cobra.Command, ref string) (*report, error) {
	if len(f.prompts) == 0 {
		return nil, ui.Usagef("--prompt is missing: %s", cmd.UseLine())
	}
	ctx, began := cmd.Context(), time.Now()
	source, err := weights.Open(ctx, ref)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	if source.Config == nil {
		return nil, fmt.Errorf("%s has weights but no config.json, which gives the architecture", ref)
	}
	m, err := arch.Load(source.Config, 0)
	if err == nil && !f.noStop {
		f.Stop, err = arch.EndTokens(source.Config)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ref, err)
	}
	if err := source.Match(m); err != nil {
		return nil, fmt.Errorf("%s %w", ref, err)
	}

	text := m.Vocab() == 256 && !f.ids
	prompts, needed, err := f.parse(m, text, cmd.Flags().Changed("tokens"))
	if err != nil {
		return nil, ui.Usage(err)
	}
	if m, err = arch.Load(source.Config, needed); err != nil {
		return nil, err
	}
	sampler, err := sample.New(ctx, m, func(ctx context.Context, p model.Param, dst []float32) error {
		return source.ReadParam(ctx, p, sharding.Whole(p.Shape), dst)
	}, runtime.GOMAXPROCS(0), int64(hostmem.Limit()))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ref, err)
	}
	loaded := time.Now()
	results, err := sampler.Generate(ctx, prompts, f.Options)
	if err != nil {
		return nil, err
	}
	r := &report{URL: source.Info().URL, LoadSeconds: loaded.Sub(began).Seconds(), Seconds: time.Since(loaded).Seconds()}
	for i, result := range results {
		r.add(prompts[i], result, text)
	}
	return r, nil
}

// parse returns the prompts' tokens and the context that they need. With exact, all must have
// room for the tokens asked for.
func (f flags) parse(m model.Language, text, exact bool) (prompts [][]int32, needed int, err error) {
	for i, prompt := range f.prompts {
		tokens, err := encode(prompt, text)
		if err != nil {
			return nil, 0, fmt.Errorf("prompt %d: %w; this model, with a vocabulary of %d, takes ids such as \"12 7 30\"", i+1, err, m.Vocab())
		}
		prompts = append(prompts, tokens)
	}
	if err := sample.Check(m, prompts, f.Options); err != nil {
		return nil, 0, err
	}
	for i, prompt := range prompts {
		room := m.Context() - len(prompt)
		if exact && f.Tokens > room {
			return nil, 0, fmt.Errorf("prompt %d has %d tokens and the model's context is %d; lower --tokens from %d to %d, or shorten the prompt",
				i+1, len(prompt), m.Context(), f.Tokens, room)
		}
		needed = max(needed, len(prompt)+min(f.Tokens, room))
	}
	return prompts, needed, nil
}
