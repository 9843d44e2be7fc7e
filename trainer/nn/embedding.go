package nn

import "github.com/waypost/waypost/device"

// Embedding looks up rows of a table.
type Embedding struct {
	width int
	ids   []int32
	y     []float32
}

// Embedding builds a look-up in a table with rows of width elements.
func (b *Builder) Embedding(name string, width int) *Embedding {
	return &Embedding{width: width, y: b.Buffer(name, width)}
}

// Forward returns the table's row for each id.
func (l *Embedding) Forward(ids []int32, table []float32) []float32 {
	l.ids = ids
	for i, id := range ids {
		copy(l.row(l.y, i), l.row(table, int(id)))
	}
	return l.y[:len(ids)*l.width]
}

// Backward adds to dTable, which may already hold the gradient of a tied head.
func (l *Embedding) Backward(dTable, dy []float32) {
	for i, id := range l.ids {
		row := l.row(dTable, int(id))
		device.Add(row, row, l.row(dy, i))
	}
}

// row panics past the end of x, even if x has capacity there.
func (l *Embedding) row(x []float32, i int) []float32 {
	return x[i*l.width : (i+1)*l.width : len(x)]
}
