package model

import "github.com/waypost/waypost/device"

// Decoding turns a [Language]'s pass into one that continues sequences. Such a pass runs
// forward only, on one device, with Batch.Eval set. Batch.Tokens holds the new tokens of all
// the sequences, of which there are at most Setup.Samples. The weights must never change.
type Decoding struct {
	Rows  int // the most tokens in a pass
	Pages int // in the cache of keys and values
	// Copied is told, during the first pass, of each weight that a stage has copied and will not
	// read again.
	Copied func(weight []float32)

	// The caller sets these before each pass.
	Sequences []device.Sequence
	Positions []int // of each token in its sequence

	// Logits is set by the pass. It has a row for what follows each sequence.
	Logits device.Matrix
}
