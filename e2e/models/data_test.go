package models_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
	"github.com/waypost/waypost/storage"
	"github.com/waypost/waypost/storage/gcstest"
)

func TestResumingAroundEpochsFromABucket(t *testing.T) {
	// 27 samples of 7 tokens make an epoch of 3 steps.
	text := strings.Repeat("The Rays of Light which differ in Colour, differ also in Degrees of Refrangibility. ", 3)[:27*7+1]
	bucket := gcstest.Start(t)
	store, err := storage.Open(t.Context(), bucket.URL("corpus"))
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	put := func(name, content string) {
		if err := store.Put(t.Context(), name, []byte(content)); err != nil {
			t.Fatal(err)
		}
	}
	for i, part := range slices.Collect(slices.Chunk([]byte(text), 11)) {
		put(fmt.Sprintf("part-%d/%02d.txt", i/5, i), string(part))
	}
	put("part-0/notes.md", "not for training")

	out, remote := jobtest.Out(t), []string{"data.format=text", "--data=" + bucket.URL("corpus/part-*/*.txt")}
	for i, steps := range []int{2, 3, 6, 10} {
		jobtest.Run(t, 0, tiny(out, remote, fmt.Sprint("train.steps=", steps), fmt.Sprint("mesh.fsdp=", 1+i%2))...)
	}
	jobtest.Undisturbed(t, out, 10, "data.format=text", "--data="+write(t, "whole.txt", text))

	put("part-9/more.txt", "One more line.")
	jobtest.Run(t, 2, tiny(out, remote)...).Says("data.files was 190 tokens", "is now 204 tokens")
	jobtest.Run(t, 2, tiny(out, remote[:1], "--data="+bucket.URL("corpus/part-1"))...).Says("is a folder")
	jobtest.Run(t, 2, tiny(out, remote[:1], "--data="+bucket.URL("corpus/*.bin2"))...).Says("does not exist")
}
