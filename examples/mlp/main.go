// Mlp is waypost's whole command line around a model of its own: a classifier that tells the arms
// of a spiral apart.
//
//	go run ./examples/mlp train --out run --set mesh.fsdp=2
//	go run ./examples/mlp drill
package main

import (
	"os"

	"github.com/waypost/waypost/cmd/cli"
	"github.com/waypost/waypost/trainer/arch"
	"github.com/waypost/waypost/trainer/job"
	"github.com/waypost/waypost/trainer/model"
)

func main() {
	arch.Register(arch.Custom{
		Name: "mlp",
		Defaults: func(j *job.Job) {
			j.Model.Layers, j.Model.Width = 3, 64
			j.Data.Format = job.OwnFormat
			j.Train.Steps, j.Train.Batch, j.Train.MicroBatch = 600, 128, 32
			j.Optimizer.LR, j.Validation.Every = 0.01, 100
		},
		New: func(j *job.Job) (model.Model, error) {
			return mlp{layers: j.Model.Layers, width: j.Model.Width, dropout: j.Model.Dropout}, nil
		},
	})
	os.Exit(cli.Main(os.Args[1:]))
}
