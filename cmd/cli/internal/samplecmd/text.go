package samplecmd

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"

	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/trainer/sample"
)

// encode reads a prompt as bytes, or as a list of ids that may be in brackets.
func encode(prompt string, text bool) (tokens []int32, err error) {
	if text {
		for _, b := range []byte(prompt) {
			tokens = append(tokens, int32(b))
		}
		return tokens, nil
	}
	for field := range strings.FieldsFuncSeq(prompt, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(",[]", r) }) {
		id, err := strconv.ParseInt(field, 10, 32)
		if err != nil {
			return nil, fmt.Errorf("%.40q is no token id", field)
		}
		tokens = append(tokens, int32(id))
	}
	return tokens, nil
}

func decode(tokens []int32, text bool) string {
	if !text {
		return strings.Trim(fmt.Sprint(tokens), "[]")
	}
	bytes := make([]byte, len(tokens))
	for i, token := range tokens {
		bytes[i] = byte(token)
	}
	return string(bytes)
}

type report struct {
	URL         string  `json:"url"`
	Samples     []entry `json:"samples"`
	LoadSeconds float64 `json:"load_seconds"`
	Seconds     float64 `json:"seconds"`
	Rate        float64 `json:"tokens_per_s"`
}

type entry struct {
	Prompt       string  `json:"prompt,omitempty"`
	Text         string  `json:"text,omitempty"`
	PromptTokens []int32 `json:"prompt_tokens"`
	Tokens       []int32 `json:"tokens"`
	End          string  `json:"end"`
}

func (r *report) add(prompt []int32, result sample.Result, text bool) {
	e := entry{PromptTokens: prompt, Tokens: result.Tokens, End: result.End}
	if text {
		e.Prompt, e.Text = decode(prompt, true), decode(result.Tokens, true)
	}
	r.Samples = append(r.Samples, e)
	r.Rate += float64(len(result.Tokens)) / r.Seconds
}

// print writes each prompt with its continuation. A rule parts texts, which may have many lines.
func (r *report) print(out, notes io.Writer) error {
	for i, e := range r.Samples {
		line := e.Prompt + e.Text
		if line == "" {
			line = decode(e.PromptTokens, false) + " " + decode(e.Tokens, false)
		} else if i > 0 {
			line = "---\n" + line
		}
		if ui.IsTerminal(out) {
			line = strings.Map(printable, line)
		}
		if _, err := fmt.Fprintln(out, line); err != nil {
			return err
		}
		if e.End == sample.EndContext {
			fmt.Fprintf(notes, "prompt %d stopped after %d new tokens, at the end of the model's context\n", i+1, len(e.Tokens))
		}
	}
	return nil
}

// printable keeps a model's stray bytes from steering the terminal.
func printable(r rune) rune {
	if unicode.IsControl(r) && r != '\n' && r != '\t' {
		return unicode.ReplacementChar
	}
	return r
}
