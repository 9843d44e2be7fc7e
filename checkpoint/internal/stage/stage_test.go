package stage

import (
	"bytes"
	"context"
	"math/rand/v2"
	"testing"

	"github.com/waypost/waypost/checkpoint/internal/datafile"
	"github.com/waypost/waypost/checkpoint/internal/plan"
	"github.com/waypost/waypost/checkpoint/tensor"
)

func TestFillCopiesEverySizeAndAlignment(t *testing.T) {
	source := make([]byte, 2*pieceSize+100)
	_, _ = rand.NewChaCha8([32]byte{}).Read(source)
	var b Buffer
	defer b.Free()
	for _, longest := range []int{1, len(source) - 50, 5000} {
		sizes := []int{0, 1023, 1024, longest, 1151, 1, 4097}
		files := make([]plan.File, 2)
		for i := range files {
			for j, size := range sizes {
				files[i].Items = append(files[i].Items, datafile.Item{Shard: tensor.Shard{Data: source[j:][:size]}})
			}
		}
		if err := b.Fill(context.Background(), files); err != nil {
			t.Fatal(err)
		}
		for _, file := range files {
			for j, item := range file.Items {
				if want := source[j:][:sizes[j]]; !bytes.Equal(item.Data, want) || len(want) > 0 && &item.Data[0] == &want[0] {
					t.Fatalf("item %d, of %d bytes, is not a copy", j, len(want))
				}
			}
		}
	}
}
