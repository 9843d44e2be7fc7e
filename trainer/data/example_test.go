package data_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/waypost/waypost/trainer/data"
	"github.com/waypost/waypost/trainer/job"
)

func Example() {
	dir, _ := os.MkdirTemp("", "data")
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "letters.txt")
	if err := os.WriteFile(path, []byte("abcdefghij"), 0o600); err != nil {
		log.Fatal(err)
	}

	j := job.Default()
	j.Data.Files, j.Data.Shuffle = []job.Path{job.Path(path)}, false
	j.Model.Context, j.Train.Batch = 3, 1
	corpus, err := data.Scan(context.Background(), j)
	if err != nil {
		log.Fatal(err)
	}
	reader := corpus.Open(context.Background())
	defer reader.Close()
	sample := make([]int32, 4)
	for position := range int64(4) {
		if err := reader.Sample(sample, nil, position); err != nil {
			log.Fatal(err)
		}
		fmt.Println(string(sample))
	}
	// Output:
	// abcd
	// defg
	// ghij
	// abcd
}
