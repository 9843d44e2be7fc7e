package plan

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/waypost/waypost/checkpoint/internal/datafile"
	"github.com/waypost/waypost/checkpoint/internal/replica"
)

// A rank's data is cut into files so that they upload in parallel, and so that what does not
// change lies apart from what does. Both stop where the manifest would list too many files.
const (
	fileSize   = 256 << 20
	fileItems  = 100_000 // keeps a header within the limit of safetensors
	fileBudget = 1024    // for all ranks, beyond what each needs
	maxGroups  = 8       // top-level keys that may get files of their own
	minGroup   = 1 << 20
)

// IsFileName reports whether a plan could have given a file this name.
var IsFileName = regexp.MustCompile(`^rank-\d+-\d+\.(safetensors|wpz)$`).MatchString

// File is one file to write.
type File struct {
	Name    string
	Rank    int
	Tensors [2]int
	Items   []datafile.Item
	Claims  []Claim // by item
	Bytes   int
	ID      uint64 // equal for files that differ at most in their values
}

// box is an item before it has a file.
type box struct {
	datafile.Item
	claim  Claim
	tensor int
	layer  int // a name appears once in a file, so a rank's nth box of each tensor goes together
	still  bool
}

func (b *box) group() string {
	group, _, _ := strings.Cut(b.Name, ".")
	return group
}

func (b *box) shelf() int {
	if b.still {
		return 2*b.layer + 1
	}
	return 2 * b.layer
}

func cut(boxes []box, rank int, options Options) []File {
	byShelf := func(a, b box) int { return a.shelf() - b.shelf() }
	total, groups := 0, 1
	for i := range boxes {
		total += boxes[i].Size()
		if i > 0 && boxes[i].group() != boxes[i-1].group() {
			groups++
		}
	}
	sortStable(boxes, byShelf)
	budget := max(fileBudget/options.Mesh.Size(), 1)
	limit, byGroup := max(fileSize, total/budget), groups <= min(maxGroups, budget)
	var files []File
	for len(boxes) > 0 {
		n, size := 1, boxes[0].Size()
		for ; n < min(len(boxes), fileItems) && size < limit && boxes[n].shelf() == boxes[0].shelf(); n++ {
			if byGroup && size >= minGroup && boxes[n].group() != boxes[n-1].group() {
				break
			}
			size += boxes[n].Size()
		}
		files = append(files, newFile(boxes[:n], rank, len(files), options.Compress))
		boxes = boxes[n:]
	}
	return files
}

func sortStable(boxes []box, compare func(a, b box) int) {
	if !slices.IsSortedFunc(boxes, compare) {
		slices.SortFunc(boxes, func(a, b box) int { return cmp.Or(compare(a, b), a.tensor-b.tensor) })
	}
}

func newFile(boxes []box, rank, number int, compress bool) File {
	f := File{
		Name: fmt.Sprintf("rank-%05d-%03d", rank, number), Rank: rank,
		Tensors: [2]int{boxes[0].tensor, boxes[len(boxes)-1].tensor + 1},
		Items:   make([]datafile.Item, len(boxes)), Claims: make([]Claim, len(boxes)),
	}
	if compress {
		f.Name, f.ID = f.Name+datafile.Compressed, 1
	} else {
		f.Name += datafile.Plain
	}
	// The widest elements go first, which aligns every tensor.
	sortStable(boxes, func(a, b box) int { return b.DType.Bits() - a.DType.Bits() })
	for i, b := range boxes {
		f.Items[i], f.Claims[i] = b.Item, b.claim
		f.Bytes, f.ID = f.Bytes+b.Size(), replica.Mix(f.ID, b.claim.ID)
	}
	return f
}
