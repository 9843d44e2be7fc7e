package main

import (
	"math"
	"math/rand/v2"

	"github.com/waypost/waypost/trainer/model"
)

const inputs, classes = 2, 3

// A spiral is noisy points along one arm for each class. A real data set would read files here.
type spiral struct {
	points int64
	seed   uint64
}

// Data makes mlp a [model.Feeder].
func (mlp) Data(validation bool) (model.Dataset, error) {
	if validation {
		return spiral{points: 1000, seed: 2}, nil
	}
	return spiral{points: 10_000, seed: 1}, nil
}

func (s spiral) Len() int64 { return s.points }

func (s spiral) Read(index int64, label []int32, point []float32) error {
	random := rand.New(rand.NewPCG(s.seed, uint64(index)))
	class, radius := index%classes, 0.2+2*random.Float64()
	sin, cos := math.Sincos(2*math.Pi*float64(class)/classes + 3*radius + 0.2*random.NormFloat64())
	label[0], point[0], point[1] = int32(class), float32(radius*cos), float32(radius*sin)
	return nil
}
