package device

import (
	"math"

	"github.com/waypost/waypost/device/internal/kernel"
)

// A product is cut so that a packed block of b stays in the L2 cache while strips
// of a pass by it. Only maxDepth affects rounding.
const (
	maxDepth  = 384       // the most terms of a sum taken at once
	blockSize = 384 * 384 // elements in a block of b
	stripRows = 192       // a multiple of every tile's height and of kernel.Lanes

	stripStride = stripRows + kernel.Lanes // an odd number of cache lines
)

// A Workspace multiplies matrices on a device's threads. It serves one goroutine
// at a time.
type Workspace struct {
	team    *Team
	scratch []scratch // by thread

	// The product in progress, whose result is cut into down x across blocks.
	c, a, b             Matrix
	packed              *Packed
	options             Product
	down, across        int
	runBlock, runPanels func(thread, piece int)
}

type scratch struct{ block, strip []float32 }

// NewWorkspace allocates a workspace, whose size suits all products.
func NewWorkspace(dev *Device, name string) *Workspace {
	w := &Workspace{team: dev.Team(), scratch: PerThread(dev, func(dev *Device) scratch {
		return scratch{dev.Alloc(name+".block", blockSize), dev.Alloc(name+".strip", maxDepth*stripStride)}
	})}
	w.runBlock, w.runPanels = w.block, w.panels
	return w
}

// Product holds the options of [Workspace.MatMul]. The zero value is a plain product.
type Product struct {
	TransposeA, TransposeB bool

	Bias []float32 // added to every row
	Add  Matrix    // added to the result; c itself to accumulate
	// ColumnSums receives the sum of the second factor's rows, while they are in
	// the cache anyway. In a linear layer's backward pass it is the bias's gradient.
	ColumnSums []float32
}

var one = []float32{1}

// MatMul sets c to a·b. c must not overlap a or b. An element's rounding depends
// on the inner dimension only, so c may be computed in blocks with the same bits.
func (w *Workspace) MatMul(c, a, b Matrix, p Product) {
	m, n := c.Rows, c.Cols
	_, k := swapIf(p.TransposeA, a.Rows, a.Cols)
	need(c.is(m, n) && a.is(swapIf(p.TransposeA, m, k)) && b.is(swapIf(p.TransposeB, k, n)) &&
		(p.Add.Data == nil || p.Add.is(m, n)) && (p.Bias == nil || len(p.Bias) == n) &&
		(p.ColumnSums == nil || len(p.ColumnSums) == n), "MatMul")
	w.c, w.a, w.b, w.options = c, a, b, p
	work := Work(m * n * k)
	w.down, w.across = grid(m, n, w.team.worth(work))
	w.team.Run(w.down*w.across, work, w.runBlock)
}

// rowUnit is a multiple of every tile's height.
const rowUnit = 24

// grid cuts an m x n result into at most so many blocks, such that the largest costs least.
func grid(m, n, most int) (down, across int) {
	const packing = 24 // a block pays for reading its factors as for this many more rows and columns
	best, panel := math.MaxInt, panelWidth()
	rows, cols := (m+rowUnit-1)/rowUnit, (n+panel-1)/panel
	for d := min(most, rows); d > 0; d-- {
		a := min(most/d, cols)
		height, width := min(m, (rows+d-1)/d*rowUnit), min(n, (cols+a-1)/a*panel)
		if cost := (height + packing) * (width + packing/2); cost < best {
			best, down, across = cost, d, a
		}
	}
	return down, across
}

// block computes one block of the product in progress.
func (w *Workspace) block(thread, piece int) {
	i, bottom := share(w.c.Rows, w.down, piece/w.across, rowUnit)
	j, right := share(w.c.Cols, w.across, piece%w.across, panelWidth())
	m, n, a, b, p := bottom-i, right-j, w.a, w.b, w.options
	if p.TransposeA {
		a = a.Block(0, i, a.Rows, m)
	} else {
		a = a.Block(i, 0, m, a.Cols)
	}
	if p.TransposeB {
		b = b.Block(j, 0, n, b.Cols)
	} else {
		b = b.Block(0, j, b.Rows, n)
	}
	if p.Bias != nil {
		p.Bias = p.Bias[j:right]
	}
	if p.Add.Data != nil {
		p.Add = p.Add.Block(i, j, m, n)
	}
	if i > 0 {
		p.ColumnSums = nil
	} else if p.ColumnSums != nil {
		p.ColumnSums = p.ColumnSums[j:right]
	}
	w.scratch[thread].matMul(w.c.Block(i, j, m, n), a, b, p)
}

// runLength returns how many of a product's k terms are summed at once.
func runLength(k int) int { return min(roundUp(evenSize(k, maxDepth), 8), maxDepth) }

func (w scratch) matMul(c, a, b Matrix, p Product) {
	m, n := c.Rows, c.Cols
	_, k := swapIf(p.TransposeA, a.Rows, a.Cols)
	panel, depth := panelWidth(), runLength(k)
	width := roundUp(evenSize(n, blockSize/depth/panel*panel), panel)
	for j0 := 0; j0 < n; j0 += width {
		j1 := min(j0+width, n)
		bias, add, sums := p.Bias, p.Add, Matrix{}
		for k0 := 0; k0 < k; k0 += depth {
			k1 := min(k0+depth, k)
			// The block is a row of panels, each contiguous.
			packed := func(j, cols int) Matrix { return Matrix{w.block[j*(k1-k0):], k1 - k0, cols, panel} }
			for j := 0; j < j1-j0; j += panel {
				end := min(j+panel, j1-j0)
				if dst := packed(j, end-j).Data; p.TransposeB {
					packTransposed(dst, panel, b.Block(j0+j, k0, end-j, k1-k0))
				} else {
					pack(dst, panel, b.Block(k0, j0+j, k1-k0, end-j))
				}
				if p.ColumnSums != nil {
					multiply(Matrix{p.ColumnSums, 1, n, n}, 0, j0+j, 1, factor{one, 0, 0}, packed(j, end-j), nil, sums)
				}
			}
			for i0 := 0; i0 < m; i0 += stripRows {
				i1 := min(i0+stripRows, m)
				var strip factor
				switch {
				case !p.TransposeA:
					strip = plain(a.Block(i0, k0, i1-i0, k1-k0))
				case panel <= kernel.Lanes: // a narrow tile does too little per term to fetch a cache line for each
					strip = plain(packTransposed(w.strip, k1-k0, a.Block(k0, i0, k1-k0, i1-i0)))
				default: // a's long stride would crowd a few cache sets
					strip = transposed(pack(w.strip, stripStride, a.Block(k0, i0, k1-k0, i1-i0)))
				}
				for j := 0; j < j1-j0; j += panel {
					end := min(j+panel, j1-j0)
					multiply(c, i0, j0+j, i1-i0, strip, packed(j, end-j), bias, add)
				}
			}
			bias, add, sums = nil, c, Matrix{p.ColumnSums, 1, n, n}
		}
	}
}

func swapIf(swap bool, a, b int) (int, int) {
	if swap {
		return b, a
	}
	return a, b
}

// evenSize returns the size of the fewest equal pieces of n that do not exceed most.
func evenSize(n, most int) int {
	count := (n + most - 1) / most
	return (n + count - 1) / count
}

// panelWidth returns the columns of the widest tile.
func panelWidth() int { return active.Width * len(active.Tiles) }

// A factor is the left side of a product: element (i, p) is data[i*row+p*col].
type factor struct {
	data     []float32
	row, col int
}

func plain(m Matrix) factor      { return factor{m.Data, m.Stride, 1} }
func transposed(m Matrix) factor { return factor{m.Data, 1, m.Stride} }

// multiply covers the block of c at (i, j) with tiles of a·b + bias + add. b is
// packed. The optional bias and add are indexed like c.
func multiply(c Matrix, i, j, rows int, a factor, b Matrix, bias []float32, add Matrix) {
	panel := panelWidth()
	for j0 := 0; j0 < b.Cols; j0 += panel {
		j1 := min(j0+panel, b.Cols)
		var biasPart, addPart []float32
		if bias != nil {
			biasPart = bias[j+j0:]
		}
		done := 0
		for _, tile := range active.Tiles[(j1-j0-1)/active.Width] {
			if count := (rows - done) / tile.Rows; count > 0 {
				if add.Data != nil {
					addPart = add.from(i+done, j+j0)
				}
				tile.Run(c.from(i+done, j+j0), a.data[done*a.row:], b.Data[j0:], biasPart, addPart,
					count, j1-j0, b.Rows, c.Stride, a.row, a.col, b.Stride, add.Stride)
				if done += count * tile.Rows; done == rows {
					break
				}
			}
		}
	}
}
