// Package hf reads, checks and writes Hugging Face's config.json.
package hf

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Limits on a model's sizes, far above any published one.
const (
	MaxLayers = 1 << 14
	MaxWidth  = 1 << 20
	MaxSize   = 1 << 24
)

// Fixed holds the options that change what a model computes, each with the values that are
// implemented, as JSON. The first is Hugging Face's default.
type Fixed map[string][]string

// Parse reads a config into sizes, which holds the defaults. It refuses, by name, an option
// that is not implemented.
func (f Fixed) Parse(data []byte, sizes any) error {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	var options map[string]any
	if err := json.Unmarshal(data, &options); err != nil {
		return fmt.Errorf("read config.json: %w", err)
	}
	for _, key := range slices.Sorted(maps.Keys(f)) {
		value, _ := json.Marshal(options[key]) // it came from JSON
		if options[key] != nil && !slices.Contains(f[key], string(value)) {
			return fmt.Errorf("config.json sets %s to %s; only %s is implemented", key, value, strings.Join(f[key], " or "))
		}
	}
	if err := json.Unmarshal(data, sizes); err != nil {
		return fmt.Errorf("read config.json: %w", err)
	}
	return nil
}

// Encode returns the config of a float32 model with these options and the fields of sizes.
func Encode(options map[string]any, sizes any) []byte {
	options["dtype"] = "float32"
	data, _ := json.Marshal(sizes) // checked numbers and constants always encode
	_ = json.Unmarshal(data, &options)
	data, _ = json.MarshalIndent(options, "", "  ")
	return append(data, '\n')
}

// Within checks a size.
func Within(name string, size, most int) error {
	if size < 1 || size > most {
		return fmt.Errorf("%s is %d; it must be from 1 to %d", name, size, most)
	}
	return nil
}

// Context checks that a model has enough positions.
func Context(context, positions int) error {
	if context > positions {
		return fmt.Errorf("context is %d, but the model has only %d positions; use at most that", context, positions)
	}
	return nil
}

// Dropout checks rates of dropout.
func Dropout(rates ...float64) error {
	for _, rate := range rates {
		if !(rate >= 0 && rate < 1) {
			return fmt.Errorf("dropout is %v; it must be at least 0 and below 1", rate)
		}
	}
	return nil
}

// Epsilon checks what a norm adds to the variance.
func Epsilon(eps float64) error {
	if !(eps > 0 && eps <= 1) {
		return fmt.Errorf("the norm's epsilon is %v; it must be above 0 and at most 1", eps)
	}
	return nil
}
