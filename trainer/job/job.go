// Package job reads job files: what to train, on which data and mesh, and when to save.
//
// Every key has a default. A [Job] is built from [Default], then [Job.ReadFile], then any number
// of [Job.Set], and is ready for use once [Job.Check] accepts it.
package job

import (
	"time"
)

// Job holds every setting of a training job. The tags are the job file's keys.
type Job struct {
	Model      Model      `json:"model"`
	Data       Data       `json:"data"`
	Train      Train      `json:"train"`
	Validation Validation `json:"validation"`
	Optimizer  Optimizer  `json:"optimizer"`
	Mesh       Mesh       `json:"mesh"`
	Checkpoint Checkpoint `json:"checkpoint"`
	Timeouts   Timeouts   `json:"timeouts"`

	origin map[string]string // where each key that was given came from, for messages
}

// Model describes the network. With Init, sizes that are not given come from there.
type Model struct {
	Arch    string  `json:"arch" oneof:"gpt2 llama"`
	Init    Path    `json:"init"`
	Layers  int     `json:"layers" min:"1" max:"4096"`
	Width   int     `json:"width" min:"1" max:"65536"`
	Heads   int     `json:"heads" min:"1" max:"65536"`
	Context int     `json:"context" min:"1" max:"1048576"`
	Vocab   int     `json:"vocab" min:"2" max:"16777216"`
	Dropout float64 `json:"dropout" min:"0" below:"1"`
	// Inner is the width of the MLP. Zero takes the architecture's usual one.
	Inner int `json:"inner" min:"1" max:"16777216"`

	// The rest is Llama's. Zero KVHeads means as many as Heads.
	KVHeads   int     `json:"kv_heads" min:"1" max:"65536"`
	TieHead   bool    `json:"tie_head"`
	RopeTheta float64 `json:"rope_theta" min:"1"`
}

// Data names the tokens to train on.
type Data struct {
	Files   []Path `json:"files"`
	Format  string `json:"format" oneof:"text uint16 uint32 llmc synthetic"`
	Shuffle bool   `json:"shuffle"`
}

// OwnFormat is the data.format of a model that brings its own data. Only a default can be it.
const OwnFormat = "own"

// Train sets the length of the run and the size of a step.
type Train struct {
	Steps      int64  `json:"steps" min:"1" max:"1e12"`
	Batch      int    `json:"batch" min:"1" max:"1048576"`
	MicroBatch int    `json:"micro_batch" min:"1" max:"1048576"`
	Seed       uint64 `json:"seed"`
	// NonFinite says what follows a loss or gradient that is NaN or infinite.
	NonFinite string `json:"non_finite" oneof:"stop skip"`
	// Freeze chooses parameters that stay as they are.
	Freeze Patterns `json:"freeze"`
	// Recompute keeps one activation a layer, and computes the rest again in the backward pass.
	Recompute bool `json:"recompute"`
}

// Validation asks for the loss on held-out data.
type Validation struct {
	Files   []Path `json:"files"` // in data.format
	Every   int64  `json:"every" min:"0"`
	Samples int    `json:"samples" min:"1" max:"1e9"` // at most
}

// Most returns the most samples that a validation takes, or zero if there is none.
func (v Validation) Most() int {
	if v.Every == 0 {
		return 0
	}
	return v.Samples
}

// Validates reports whether the job validates after a step: at the interval, at the end, and for
// each periodic checkpoint that checkpoint.keep_best is to rank.
func (j *Job) Validates(step int64) bool {
	every := j.Validation.Every
	return every > 0 && step > 0 && (step%every == 0 || step == j.Train.Steps || j.Checkpoint.KeepBest > 0 && j.Checkpoint.Due(step))
}

// Optimizer sets the update rule and its learning-rate schedule.
type Optimizer struct {
	Name        string     `json:"name" oneof:"adamw sgd"`
	LR          float64    `json:"lr" min:"0"`
	Betas       [2]float64 `json:"betas" min:"0" below:"1"`
	Eps         float64    `json:"eps" min:"1e-30"`
	Momentum    float64    `json:"momentum" min:"0" below:"1"`
	WeightDecay float64    `json:"weight_decay" min:"0"`
	Clip        float64    `json:"clip" min:"0"`
	Schedule    string     `json:"schedule" oneof:"cosine constant"`
	Warmup      int64      `json:"warmup" min:"0"`
}

// Mesh arranges the devices and spreads them over processes.
type Mesh struct {
	Data   int `json:"data" min:"1" max:"65536"`
	FSDP   int `json:"fsdp" min:"1" max:"65536"`
	Tensor int `json:"tensor" min:"1" max:"65536"`
	// Workers counts the processes on each host. Zero takes the smaller of devices and cores.
	Workers      int   `json:"workers" min:"1" max:"1024"`
	DeviceMemory Bytes `json:"device_memory" min:"1"`
}

// Devices returns the number of devices in the mesh.
func (m Mesh) Devices() int { return m.Data * m.FSDP * m.Tensor }

// Product spells out Devices, for messages.
func (m Mesh) Product() string {
	if m.Tensor > 1 {
		return "mesh.data x mesh.fsdp x mesh.tensor"
	}
	return "mesh.data x mesh.fsdp"
}

// Checkpoint says when to save and what to keep. Zero turns a rule off.
type Checkpoint struct {
	Every     int64         `json:"every" min:"0" hint:"it counts steps, and checkpoint.interval takes a time"`
	Interval  time.Duration `json:"interval" min:"0" hint:"checkpoint.every takes a number of steps"`
	Keep      int           `json:"keep" min:"0"`
	KeepEvery int64         `json:"keep_every" min:"0"`
	KeepBest  int           `json:"keep_best" min:"0"`
	Compress  bool          `json:"compress"`
}

// Due reports whether Every asks for a checkpoint after a step.
func (c Checkpoint) Due(step int64) bool { return c.Every > 0 && step > 0 && step%c.Every == 0 }

// Timeouts bound every wait of a job.
type Timeouts struct {
	// Start bounds the wait for other hosts, and for a worker process to come up.
	Start time.Duration `json:"start" min:"1"`
	// Heartbeat is how long a worker, a host or a link may give no sign of life.
	Heartbeat time.Duration `json:"heartbeat" min:"1"`
	// Collective is how long ranks wait for one that is alive but has not arrived.
	Collective time.Duration `json:"collective" min:"1"`
	// Checkpoint bounds one save or restore, the wait for a quorum included.
	Checkpoint time.Duration `json:"checkpoint" min:"1"`
}

// Path is a file, a folder or a gs:// URL. Reading makes local paths absolute.
type Path string

// Bytes is a size, written like 512MiB or 4GB.
type Bytes int64

var changeDefaults = func(*Job) {}

// ChangeDefaults has Default apply change from now on. It is for the start of a program.
func ChangeDefaults(change func(*Job)) { changeDefaults = change }

// Default returns the job that an empty file describes.
func Default() *Job {
	j := &Job{
		Model:      Model{Arch: "gpt2", Layers: 4, Width: 128, Heads: 4, Context: 128, Vocab: 256, TieHead: true, RopeTheta: 10000},
		Data:       Data{Format: "text", Shuffle: true},
		Train:      Train{Steps: 300, Batch: 16, MicroBatch: 8, NonFinite: "stop"},
		Validation: Validation{Samples: 256},
		Optimizer: Optimizer{
			Name: "adamw", LR: 0.001, Betas: [2]float64{0.9, 0.95}, Eps: 1e-8, Momentum: 0.9,
			WeightDecay: 0.1, Clip: 1, Schedule: "cosine", Warmup: 20,
		},
		Mesh:       Mesh{Data: 2, FSDP: 1, Tensor: 1, DeviceMemory: 4 << 30},
		Checkpoint: Checkpoint{Every: 100, Keep: 3},
		Timeouts: Timeouts{
			Start: 10 * time.Minute, Heartbeat: 10 * time.Second,
			Collective: 10 * time.Minute, Checkpoint: 30 * time.Minute,
		},
	}
	changeDefaults(j)
	return j
}

// Given reports whether the file or an override set key.
func (j *Job) Given(key string) bool { return j.origin[key] != "" }
