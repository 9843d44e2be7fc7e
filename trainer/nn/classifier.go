package nn

import "github.com/waypost/waypost/device"

// logitRows is how many rows' logits exist at a time: enough to pay for reading a
// large weight once more.
const logitRows = 512

// Classifier is a linear layer without bias, its weight stored as [classes,
// width], followed by softmax cross-entropy. It goes through the rows in chunks,
// taking loss and gradients together, so it never holds all the logits.
type Classifier struct {
	width  int
	work   *device.Workspace
	logits device.Matrix
}

// Classifier builds a classifier.
func (b *Builder) Classifier(name string, width, classes int) *Classifier {
	// An odd number of cache lines to a row keeps the rows in different cache sets.
	rows, stride := min(b.rows, logitRows), ((classes+15)/16|1)*16
	return &Classifier{width, b.work, device.Matrix{
		Data: b.dev.Alloc(name+".logits", rows*stride), Rows: rows, Cols: classes, Stride: stride,
	}}
}

// Loss returns the loss of x against a target for each row, summed over the rows.
// Unless dx and dWeight are nil, it sets them to the sum's gradients.
func (l *Classifier) Loss(dx, dWeight, x, weight []float32, targets []int32) (loss float64) {
	w := device.Dense(weight, l.width)
	var soFar device.Matrix
	for i := 0; i < len(targets); i += l.logits.Rows {
		rows := min(l.logits.Rows, len(targets)-i)
		in, logits := device.Dense(x, l.width).Block(i, 0, rows, l.width), l.logits.Block(0, 0, rows, l.logits.Cols)
		l.work.MatMul(logits, in, w, device.Product{TransposeB: true})
		for r := range rows {
			loss += device.CrossEntropy(logits.Row(r), int(targets[i+r]))
		}
		if dx != nil {
			dw := device.Dense(dWeight, l.width)
			l.work.MatMul(device.Dense(dx, l.width).Block(i, 0, rows, l.width), logits, w, device.Product{})
			l.work.MatMul(dw, logits, in, device.Product{TransposeA: true, Add: soFar})
			soFar = dw
		}
	}
	return loss
}
