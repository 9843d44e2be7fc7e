package nn

import (
	"math"

	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/model"
)

// Rotary gives queries and keys their positions, by turning pairs of elements in each head.
// It remembers nothing, so one serves all of a model's layers.
type Rotary struct {
	size     int
	table    []float32
	decoding *model.Decoding
}

// Rotary builds rotary positions for heads with two elements to each frequency.
func (b *Builder) Rotary(name string, context int, frequencies []float32) *Rotary {
	size := 2 * len(frequencies)
	table := b.dev.Alloc(name, context*size)
	for position := range len(table) / size {
		fillAngles(table[position*size:], position, frequencies)
	}
	return &Rotary{size, table, b.setup.Decoding}
}

// fillAngles writes a position's row of the table that [device.Rotate] takes. The angles are
// rounded to float32, as Hugging Face's are.
func fillAngles(row []float32, position int, frequencies []float32) {
	for i, frequency := range frequencies {
		sin, cos := math.Sincos(float64(float32(float32(position) * frequency)))
		row[i], row[len(frequencies)+i] = float32(cos), float32(sin)
	}
}

// Forward rotates the samples in x, in place.
func (l *Rotary) Forward(x []float32, samples int) { l.rotate(x, samples, false) }

// Backward turns the output's gradient into the input's, in place.
func (l *Rotary) Backward(d []float32, samples int) { l.rotate(d, samples, true) }

func (l *Rotary) rotate(x []float32, samples int, back bool) {
	if d := l.decoding; d != nil {
		n := len(x) / len(d.Positions)
		for i, position := range d.Positions {
			device.Rotate(x[i*n:][:n], l.table[position*l.size:][:l.size], l.size, back)
		}
		return
	}
	n := len(x) / samples
	for s := range samples {
		device.Rotate(x[s*n:][:n], l.table, l.size, back)
	}
}
