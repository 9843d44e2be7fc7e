package convert_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/convert"
	"github.com/waypost/waypost/checkpoint/tensor"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func Example() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "convert")
	defer os.RemoveAll(dir)
	run := filepath.Join(dir, "run")
	manager, err := checkpoint.NewManager(ctx, run, checkpoint.Options{})
	check(err)
	state := map[string]any{"model": map[string]any{"weight": tensor.Of([]float32{1, 2, 3, 4}, 2, 2)}}
	_, err = manager.Save(ctx, 100, state, checkpoint.SaveOptions{Metadata: map[string]string{convert.ConfigKey: "{}"}})
	check(err)
	check(manager.Close())

	source, err := convert.Open(ctx, run+"@100")
	check(err)
	defer source.Close()
	done, err := convert.Export(ctx, source, filepath.Join(dir, "model"), convert.ExportOptions{DType: tensor.BF16})
	check(err)
	fmt.Println(done.Files, done.Bytes)
	// Output: [model.safetensors config.json] 8
}
