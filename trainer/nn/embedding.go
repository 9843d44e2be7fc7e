package nn

import (
	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/model"
)

// Embedding looks up rows of a table. On a tensor axis each device has its share of the rows.
type Embedding struct {
	// Padding is a row that look-ups give no gradient, or -1.
	Padding int

	axis               model.Axis
	width, first, rows int
	ids                []int32
	y                  []float32
}

// Embedding builds a look-up in a table of rows x width elements.
func (b *Builder) Embedding(name string, rows, width int) *Embedding {
	l := &Embedding{Padding: -1, axis: b.setup.Tensor, width: width, y: b.Buffer(name, width)}
	l.first, l.rows = l.axis.Share(rows)
	return l
}

// Forward returns the table's row for each id.
func (l *Embedding) Forward(ids []int32, table []float32) []float32 {
	l.ids = ids
	for i, id := range ids {
		if l.holds(id) {
			copy(l.row(l.y, i), l.row(table, int(id)-l.first))
		} else {
			clear(l.row(l.y, i))
		}
	}
	y := l.y[:len(ids)*l.width]
	l.axis.Sum(y)
	return y
}

// Backward adds to dTable, which may already hold the gradient of a tied head.
func (l *Embedding) Backward(dTable, dy []float32) {
	for i, id := range l.ids {
		if dTable != nil && l.holds(id) && int(id) != l.Padding {
			row := l.row(dTable, int(id)-l.first)
			device.Add(row, row, l.row(dy, i))
		}
	}
}

// holds claims every id for a table that is not split, so that a bad one panics.
func (l *Embedding) holds(id int32) bool {
	return !l.axis.Splits() || uint(int(id)-l.first) < uint(l.rows)
}

// row panics past the end of x, even if x has capacity there.
func (l *Embedding) row(x []float32, i int) []float32 {
	return x[i*l.width : (i+1)*l.width : len(x)]
}
