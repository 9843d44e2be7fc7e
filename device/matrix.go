package device

import "github.com/waypost/waypost/device/internal/kernel"

// A Matrix is a view of a slice: element (i, j) is Data[i*Stride+j].
type Matrix struct {
	Data               []float32
	Rows, Cols, Stride int
}

// Dense views all of data as rows of cols elements.
func Dense(data []float32, cols int) Matrix {
	need(cols > 0 && len(data)%cols == 0, "Dense")
	return Matrix{data, len(data) / cols, cols, cols}
}

// Row returns row i.
func (m Matrix) Row(i int) []float32 { return m.Data[i*m.Stride:][:m.Cols] }

// Block returns the view of rows x cols elements that starts at (i, j).
func (m Matrix) Block(i, j, rows, cols int) Matrix {
	need(min(i, j) >= 0 && min(rows, cols) > 0 && rows <= m.Rows-i && cols <= m.Cols-j, "Block")
	return Matrix{m.Data[i*m.Stride+j:], rows, cols, m.Stride}
}

// is reports whether m has this shape, is not empty, and lies within its slice.
func (m Matrix) is(rows, cols int) bool {
	return m.Rows == rows && m.Cols == cols && rows > 0 && cols > 0 &&
		m.Stride >= cols && len(m.Data) >= cols && (len(m.Data)-cols)/m.Stride >= rows-1
}

func (m Matrix) from(i, j int) []float32 { return m.Data[i*m.Stride+j:] }

func padded(n int) int { return roundUp(n, kernel.Lanes) }

// pack copies m to the start of dst, as rows of stride elements that are padded
// as the tiles need.
func pack(dst []float32, stride int, m Matrix) Matrix {
	dst = dst[:m.Rows*stride]
	active.Pack(dst, m.Data, m.Rows, m.Cols, stride, m.Stride)
	return Matrix{dst, m.Rows, m.Cols, stride}
}

// packTransposed is pack for the transpose of m.
func packTransposed(dst []float32, stride int, m Matrix) Matrix {
	dst = dst[:m.Cols*stride]
	if m.Rows < stride {
		clear(dst)
	}
	rows, cols := m.Rows&^7, m.Cols&^7
	if rows > 0 && cols > 0 {
		active.Transpose(dst, m.Data, rows, cols, stride, m.Stride)
	}
	if cols < m.Cols {
		kernel.Transpose(dst[cols*stride:], m.from(0, cols), rows, m.Cols-cols, stride, m.Stride)
	}
	if rows < m.Rows {
		kernel.Transpose(dst[rows:], m.from(rows, 0), m.Rows-rows, m.Cols, stride, m.Stride)
	}
	return Matrix{dst, m.Cols, m.Rows, stride}
}
