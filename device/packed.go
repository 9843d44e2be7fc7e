package device

// Packed is the second factor of many products, laid out once in the order in which the
// tiles read it. A product with few rows is then one sweep through memory.
type Packed struct {
	rows, cols int
	data       []float32 // panels of rows x panelWidth
}

// NewPacked allocates a factor of rows x cols elements.
func NewPacked(dev *Device, name string, rows, cols int) *Packed {
	data := dev.Alloc(name, rows*roundUp(cols, panelWidth()))
	preferHugePages(data)
	return &Packed{rows, cols, data}
}

// Set copies b, or its transpose, into p.
func (p *Packed) Set(b Matrix, transpose bool) {
	need(b.is(swapIf(transpose, p.rows, p.cols)), "Packed.Set")
	for j, end := range pieces(p.cols, panelWidth()) {
		if dst := p.data[j*p.rows:]; transpose {
			packTransposed(dst, panelWidth(), b.Block(j, 0, end-j, p.rows))
		} else {
			pack(dst, panelWidth(), b.Block(0, j, p.rows, end-j))
		}
	}
}

// fetchRows is the cost of reading a factor from memory, in rows multiplied by it.
const fetchRows = 8

// MatMulPacked sets c to a·b + bias + add, with the bits of [Workspace.MatMul]. bias and
// add are optional, as in [Product].
func (w *Workspace) MatMulPacked(c, a Matrix, b *Packed, bias []float32, add Matrix) {
	m, n, k := c.Rows, b.cols, b.rows
	need(c.is(m, n) && a.is(m, k) && (add.Data == nil || add.is(m, n)) && (bias == nil || len(bias) == n), "MatMulPacked")
	w.c, w.a, w.packed, w.options = c, a, b, Product{Bias: bias, Add: add}
	work := Work((m + fetchRows) * n * k)
	w.across = min(w.team.worth(work), (n+panelWidth()-1)/panelWidth())
	w.team.Run(w.across, work, w.runPanels)
}

// panels computes a range of columns of the packed product in progress.
func (w *Workspace) panels(_, piece int) {
	c, b, panel := w.c, w.packed, panelWidth()
	left, right := share(b.cols, w.across, piece, panel)
	for j := left; j < right; j += panel {
		bias, add := w.options.Bias, w.options.Add
		for k0, k1 := range pieces(b.rows, runLength(b.rows)) {
			run := Matrix{b.data[j*b.rows+k0*panel:], k1 - k0, min(panel, right-j), panel}
			multiply(c, 0, j, c.Rows, factor{w.a.Data[k0:], w.a.Stride, 1}, run, bias, add)
			bias, add = nil, c
		}
	}
}
