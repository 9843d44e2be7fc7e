// Package model is the contract between the trainer and what it trains.
//
// A model names its parameters, in groups, and plans one micro-batch's pass as
// a list of stages. It owns activations but no weights, and knows nothing of the
// data and fsdp axes.
// The trainer calls each stage's Forward in order, then each Backward in reverse,
// gathering the stage's group just before and reducing its gradients just after.
package model

import "github.com/waypost/waypost/device"

// A Model is an architecture. It holds no state, so devices may share one.
type Model interface {
	// Groups lists the parameters that are gathered together. Group 0 stays
	// resident for a whole pass and may serve several stages. Each other group
	// serves one.
	Groups() [][]Param
	// Sample says what one sample is made of.
	Sample() Sample
	// Plan allocates all that a pass needs. The stages may run only if dev is no
	// dry run and dev.Err is nil afterwards.
	Plan(dev *device.Device, setup Setup) []Stage
}

// A Language is a model that predicts the next token, and that Hugging Face knows.
// Its sample is Context+1 tokens.
type Language interface {
	Model
	// Context is the number of tokens that a sample predicts.
	Context() int
	// Vocab bounds the tokens: 0 <= token < Vocab.
	Vocab() int
	// HFConfig returns the config.json of a Hugging Face export.
	HFConfig() []byte
	// ParamName maps the name of a tensor in a Hugging Face file to the name of its
	// parameter. It reports false for tensors that are no parameters.
	ParamName(stored string) (name string, ok bool)
}

// A Feeder is a model that brings its own data, for jobs whose data.format is "own".
type Feeder interface {
	// Data opens the training set or, only if the job validates, the validation set.
	Data(validation bool) (Dataset, error)
}

// A Dataset is a numbered list of samples, which the trainer shuffles and deals out.
type Dataset interface {
	Len() int64
	// Read fills in a sample. It is called from many goroutines, and must give the
	// same for an index in every process.
	Read(index int64, tokens []int32, features []float32) error
}

// A Sample gives the sizes of one sample.
type Sample struct {
	Tokens   int // integers: token ids or labels
	Features int // floats
	Targets  int // terms in its loss; a step's loss is the mean over all of them
}

// A Setup says what one device's pass is planned for.
type Setup struct {
	Samples int // the most in a micro-batch
	// Recompute asks to keep few activations, and compute the rest again in the
	// backward pass.
	Recompute bool
	Tensor    Axis
	Decoding  *Decoding // nil for training
}

// A Batch is one micro-batch.
type Batch struct {
	Tokens   []int32   // a row for each sample
	Features []float32 // likewise
	Samples  int       // from 1 to the number planned
	Seed     uint64
	Step     int64
	First    int64   // the index of its first sample within the step
	Eval     bool    // the pass ends after the last Forward, and has no dropout
	Loss     float64 // the sum over all targets, set by the time the pass ends
}

// A Stage is a part of a pass that needs one group of parameters.
//
// w and grad hold the group's full tensors, in the order of [Model.Groups].
// Their addresses may change between calls. grad arrives dirty; after the pass's
// last use of the group it holds this micro-batch's gradient of the summed loss.
// Group 0's grad must be left alone between the Backward calls of one pass.
//
// A frozen parameter's grad is nil. The backward pass ends with the earliest stage
// that uses a parameter which is not frozen.
type Stage struct {
	Name     string
	Group    int
	Uses     []int // the group's parameters that it uses; nil means all
	Forward  func(b *Batch, w [][]float32)
	Backward func(b *Batch, w, grad [][]float32)
}
