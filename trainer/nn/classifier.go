package nn

import (
	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/model"
)

// logitRows is how many rows' logits exist at a time: enough to pay for reading a
// large weight once more.
const logitRows = 512

// Classifier is a linear layer without bias, its weight stored as [classes,
// width], followed by softmax cross-entropy. It goes through the rows in chunks,
// taking loss and gradients together, so it never holds all the logits. On a tensor
// axis each device has its share of the classes.
type Classifier struct {
	width, first int
	axis         model.Axis
	work         *device.Workspace
	team         *device.Team
	fixed        *fixedWeight
	logits       device.Matrix
	// totals holds, for each row, every device's log-sum-exp and then the target's logit.
	totals []float32

	// The chunk in progress.
	targets []int32
	losses  [logitRows]float64
	runRows func(thread, piece int)
}

// Classifier builds a classifier.
func (b *Builder) Classifier(name string, width, classes int) *Classifier {
	l := &Classifier{width: width, axis: b.setup.Tensor, work: b.work, team: b.dev.Team(), fixed: b.fixedWeight(name, width, classes)}
	l.runRows = l.crossEntropy
	l.first, classes = l.axis.Share(classes)
	// An odd number of cache lines to a row keeps the rows in different cache sets.
	rows, stride := min(b.rows, logitRows), ((classes+15)/16|1)*16
	if l.fixed != nil {
		rows = b.setup.Samples
	}
	l.logits = device.Matrix{Data: b.dev.Alloc(name+".logits", rows*stride), Rows: rows, Cols: classes, Stride: stride}
	if l.axis.Splits() {
		l.totals = b.dev.Alloc(name+".totals", rows*(l.axis.Size+1))
	}
	return l
}

// Loss returns the loss of x against a target for each row, summed over the rows.
// It sets dx and dWeight, unless they are nil, to the sum's gradients.
func (l *Classifier) Loss(dx, dWeight, x, weight []float32, targets []int32) (loss float64) {
	w := device.Dense(weight, l.width)
	var soFar device.Matrix
	for i := 0; i < len(targets); i += l.logits.Rows {
		rows := min(l.logits.Rows, len(targets)-i)
		in, logits := device.Dense(x, l.width).Block(i, 0, rows, l.width), l.logits.Block(0, 0, rows, l.logits.Cols)
		l.work.MatMul(logits, in, w, device.Product{TransposeB: true})
		if l.axis.Splits() {
			loss += l.splitCrossEntropy(logits, targets[i:])
		} else {
			l.targets = targets[i : i+rows]
			l.team.Run(l.team.Size(), device.PerElement*device.Work(rows*logits.Cols), l.runRows)
			for _, term := range l.losses[:rows] {
				loss += term
			}
		}
		if dx != nil {
			l.work.MatMul(device.Dense(dx, l.width).Block(i, 0, rows, l.width), logits, w, device.Product{})
		}
		if dWeight != nil {
			dw := device.Dense(dWeight, l.width)
			l.work.MatMul(dw, logits, in, device.Product{TransposeA: true, Add: soFar})
			soFar = dw
		}
	}
	if dx != nil {
		l.axis.Sum(dx)
	}
	return loss
}

// crossEntropy takes a thread's share of the chunk.
func (l *Classifier) crossEntropy(_, piece int) {
	rows, pieces := len(l.targets), l.team.Size()
	for r := piece * rows / pieces; r < (piece+1)*rows/pieces; r++ {
		l.losses[r] = device.CrossEntropy(l.logits.Row(r), int(l.targets[r]))
	}
}

// splitCrossEntropy is [device.CrossEntropy] for rows that are spread over the axis. Each device
// takes the softmax of its part, and then weighs it by that part's share of the whole.
func (l *Classifier) splitCrossEntropy(logits device.Matrix, targets []int32) (loss float64) {
	n := l.axis.Size
	totals := device.Dense(l.totals[:logits.Rows*(n+1)], n+1)
	clear(totals.Data)
	for r := range logits.Rows {
		if target := uint(int(targets[r]) - l.first); target < uint(logits.Cols) {
			totals.Row(r)[n] = logits.Row(r)[target]
		}
		totals.Row(r)[l.axis.Index] = float32(device.Softmax(logits.Row(r)))
	}
	l.axis.Sum(totals.Data)
	for r := range logits.Rows {
		shares, chosen := totals.Row(r)[:n], totals.Row(r)[n]
		loss += device.Softmax(shares) - float64(chosen)
		device.Scale(logits.Row(r), shares[l.axis.Index])
		if target := uint(int(targets[r]) - l.first); target < uint(logits.Cols) {
			logits.Row(r)[target]--
		}
	}
	return loss
}
