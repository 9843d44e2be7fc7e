package device

import "math"

// PageSize is the number of positions in a page of a [Cache].
const PageSize = 64

// A Sequence is one of the runs of tokens in a pass. Their rows follow each other.
type Sequence struct {
	Past   int     // positions that are in the cache already
	Tokens int     // rows in this pass, for the positions after those
	Pages  []int32 // position p lies in Pages[p/PageSize]
}

// A Cache holds one layer's keys and values, in pages that any sequence may be given.
// What a page held before does not matter.
type Cache struct {
	pages, heads, size int
	data               []float32
}

// NewCache allocates pages for heads of size elements.
func NewCache(dev *Device, name string, pages, heads, size int) *Cache {
	return &Cache{pages, heads, size, dev.Alloc(name, pages*heads*PageSize*(size+padded(size)))}
}

// page returns a head's part of a page, as the tiles read it: a column for each key, and a
// row for each value.
func (c *Cache) page(page int32, head int) (keys, values Matrix) {
	data := c.data[(int(page)*c.heads+head)*PageSize*(c.size+padded(c.size)):]
	return Matrix{data, c.size, PageSize, PageSize}, Matrix{data[c.size*PageSize:], PageSize, c.size, padded(c.size)}
}

// pagedRows is about how many queries go through the pages together.
const pagedRows = 24

// PagedAttention computes causal scaled dot-product attention for new tokens of many
// sequences, on a device's threads. It serves one goroutine at a time.
type PagedAttention struct {
	context, group, size int
	team                 *Team
	scratch              []pagedScratch // by thread

	// The call in progress.
	out, q, k, v Matrix
	cache        *Cache
	sequences    []Sequence
	runHead      func(thread, piece int)
}

// pagedScratch has a row for each query of a block.
type pagedScratch struct{ queries, scores, sums Matrix }

// NewPagedAttention allocates the scratch for up to context positions, and heads of size
// elements. Each head of keys serves group neighbouring heads of queries.
func NewPagedAttention(dev *Device, name string, context, group, size int) *PagedAttention {
	a := &PagedAttention{context: context, group: group, size: size, team: dev.Team()}
	a.runHead = a.head
	a.scratch = PerThread(dev, func(dev *Device) pagedScratch {
		rows := roundUp(pagedRows, group)
		matrix := func(part string, cols int) Matrix { return Matrix{dev.Alloc(name+part, rows*cols), rows, cols, cols} }
		// The extra line keeps the rows of scores in different cache sets.
		return pagedScratch{matrix(".queries", size), matrix(".scores", roundUp(context, PageSize)+padded(1)), matrix(".sums", size)}
	})
	return a
}

// Forward adds k and v to the sequences' pages, and sets out to the attention of q over all
// that each sequence has so far. The operands have a row per token, with the heads side by
// side. A token's result depends neither on other sequences, nor on which pages its own has,
// nor on how many passes brought it. No two sequences may write to one page.
func (a *PagedAttention) Forward(out, q, k, v Matrix, cache *Cache, sequences []Sequence) {
	rows, keys, work := 0, cache.heads*a.size, Work(0)
	for _, s := range sequences {
		need(s.Past >= 0 && s.Tokens > 0 && s.Past+s.Tokens <= min(a.context, len(s.Pages)*PageSize), "PagedAttention")
		for _, page := range s.Pages {
			need(page >= 0 && int(page) < cache.pages, "PagedAttention")
		}
		rows += s.Tokens
		work += Work(2 * (s.Tokens*a.group + fetchRows) * (s.Past + s.Tokens) * keys)
	}
	need(cache.size == a.size && out.is(rows, a.group*keys) && q.is(rows, a.group*keys) && k.is(rows, keys) && v.is(rows, keys), "PagedAttention")
	a.out, a.q, a.k, a.v, a.cache, a.sequences = out, q, k, v, cache, sequences
	a.team.Run(len(sequences)*cache.heads, work, a.runHead)
}

// head serves one head of keys of one sequence.
func (a *PagedAttention) head(thread, piece int) {
	index, head, first := piece/a.cache.heads, piece%a.cache.heads, 0
	for _, s := range a.sequences[:index] {
		first += s.Tokens
	}
	s, scratch := a.sequences[index], a.scratch[thread]
	for t := range s.Tokens {
		keys, values := a.cache.page(s.Pages[(s.Past+t)/PageSize], head)
		slot := (s.Past + t) % PageSize
		for i, x := range a.k.from(first+t, head*a.size)[:a.size] {
			keys.Data[i*PageSize+slot] = x
		}
		copy(values.Row(slot), a.v.from(first+t, head*a.size))
	}
	width := a.group * a.size // a token's queries, which become group rows
	for start, end := range pieces(s.Tokens, scratch.queries.Rows/a.group) {
		for t := start; t < end; t++ {
			copy(scratch.queries.Data[(t-start)*width:][:width], a.q.from(first+t, head*width))
		}
		a.attend(scratch, s.Pages, head, s.Past+start, s.Past+end)
		for t := start; t < end; t++ {
			copy(a.out.from(first+t, head*width)[:width], scratch.sums.Data[(t-start)*width:])
		}
	}
}

// attend turns the scratch's queries, for positions [start, end), into its sums.
func (a *PagedAttention) attend(s pagedScratch, pages []int32, head, start, end int) {
	rows := (end - start) * a.group
	Scale(s.queries.Data[:rows*a.size], float32(1/math.Sqrt(float64(a.size))))
	for p, pageEnd := range pieces(end, PageSize) {
		keys, _ := a.cache.page(pages[p/PageSize], head)
		keys.Cols = pageEnd - p
		multiply(s.scores, 0, p, rows, plain(s.queries), keys, nil, Matrix{})
	}
	for r := range rows {
		scores, seen := s.scores.Row(r), start+r/a.group+1
		active.Softmax(scores[:seen])
		clear(scores[seen:end])
	}
	var soFar Matrix
	for p, pageEnd := range pieces(end, PageSize) {
		_, values := a.cache.page(pages[p/PageSize], head)
		values.Rows = pageEnd - p
		multiply(s.sums, 0, 0, rows, factor{s.scores.Data[p:], s.scores.Stride, 1}, values, nil, soFar)
		soFar = s.sums
	}
}
