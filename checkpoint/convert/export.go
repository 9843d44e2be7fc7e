package convert

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/checkpoint/tree"
	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/storage"
)

// DefaultFileSize is the size beyond which an export is split.
const DefaultFileSize = 5_000_000_000

// ExportOptions say what to export.
type ExportOptions struct {
	// Optimizer also writes every tensor outside the model, under its stored name, to
	// optimizer.safetensors.
	Optimizer bool
	// DType, if set, is what the model's F16, BF16, F32 and F64 tensors are cast to. A value that
	// is too large for it fails the export with tensor.ErrOverflow.
	DType tensor.DType
	// FileSize limits the data in one file, though a larger tensor is not cut. Default: DefaultFileSize.
	FileSize int64
	Progress Progress
}

// Exported describes an export.
type Exported struct {
	URL     string   `json:"url"`
	Step    int64    `json:"step"`
	Files   []string `json:"files"` // in the order written
	Tensors int      `json:"tensors"`
	Bytes   int64    `json:"bytes"` // of tensor data
	Config  bool     `json:"config"`
}

// Export writes the source's model (see [SplitModel]) as a Hugging Face folder, with config.json if
// the metadata has one. A per-rank tensor is written once for each rank, as NAME@RANK.
//
// dir may hold other files, such as a tokenizer, but no weights and nothing that would be replaced.
// An error removes what was written. After a crash the folder does not load: a file's header is
// written after its data, and config.json and the index come last.
func Export(ctx context.Context, source *Source, dir string, options ExportOptions) (Exported, error) {
	if err := source.checkConfirmed(); err != nil {
		return Exported{}, err
	}
	files, done, err := planExport(ctx, source, options)
	if err != nil {
		return Exported{}, err
	}
	store, err := storage.Open(ctx, dir)
	if err != nil {
		return Exported{}, err
	}
	defer store.Close()
	if err := checkVacant(ctx, store, files); err != nil {
		return Exported{}, err
	}
	done.URL = store.URL("")
	w := fileWriter{store: store, progress: options.Progress.Of(done.Bytes), window: make([]byte, 0, min(windowSize, done.Bytes))}
	for _, f := range files {
		err := w.write(ctx, f)
		if !errors.Is(err, storage.ErrExist) { // then the file is somebody else's
			done.Files = append(done.Files, f.name)
		}
		if err != nil {
			return Exported{}, errors.Join(err, undo(ctx, store, done.Files))
		}
	}
	return done, nil
}

func undo(ctx context.Context, store storage.Store, names []string) error {
	for _, name := range slices.Backward(names) {
		if err := store.Delete(context.WithoutCancel(ctx), name); err != nil {
			return err
		}
	}
	return nil
}

func checkVacant(ctx context.Context, store storage.Store, files []file) error {
	infos, err := store.List(ctx, "")
	for _, info := range infos {
		if strings.HasSuffix(info.Name, extension) || strings.HasSuffix(info.Name, indexSuffix) ||
			slices.ContainsFunc(files, func(f file) bool { return f.name == info.Name }) {
			return fmt.Errorf("%s: %w; export to another folder, or remove it", store.URL(info.Name), storage.ErrExist)
		}
	}
	return err
}

// planExport returns the files in the order to write them.
func planExport(ctx context.Context, source *Source, options ExportOptions) (files []file, done Exported, err error) {
	modelLeaves, restLeaves := SplitModel(source.Tree())
	model, err := items(ctx, source, modelLeaves, options.DType)
	if err != nil {
		return nil, done, err
	} else if len(model) == 0 {
		return nil, done, fmt.Errorf("%s has no model tensors to export", source.url)
	}
	var rest []item
	limit := cmp.Or(options.FileSize, DefaultFileSize)
	if options.Optimizer {
		if rest, err = items(ctx, source, restLeaves, 0); err != nil {
			return nil, done, err
		} else if len(rest) == 0 {
			return nil, done, fmt.Errorf("%s has no optimizer tensors to export", source.url)
		}
		files = slices.Concat(series("optimizer", rest, limit))
	}
	weights, modelIndex := series("model", model, limit)
	files = append(files, weights...)
	config, hasConfig := source.Metadata()[ConfigKey]
	if hasConfig {
		files = append(files, file{name: configName, text: withDType(config, options.DType)})
	}
	done = Exported{Step: source.Info().Step, Tensors: len(model) + len(rest), Bytes: size(model) + size(rest), Config: hasConfig}
	return append(files, modelIndex...), done, nil
}

// items returns the tensors among leaves, whole, but for the ranks' own copies of others.
func items(ctx context.Context, source *Source, leaves []Leaf, cast tensor.DType) (all []item, err error) {
	omitted := source.Tree().RankCopies()
	for _, leaf := range leaves {
		if _, plain := leaf.Node.Value.(tree.PerRank); plain || leaf.Node.Tensor < 0 || omitted[source.Tree().Tensors[leaf.Node.Tensor]] {
			continue
		}
		t := source.Tree().Tensors[leaf.Node.Tensor]
		copies := []item{{name: leaf.Name, shape: t.Shape}}
		if t.Layout.Kind == sharding.PerRank {
			parts, err := source.Parts(ctx, leaf.Node.Name)
			if err != nil {
				return nil, err
			}
			copies = nil
			for rank, part := range parts {
				copies = append(copies, item{name: tree.RankName(leaf.Name, rank), shape: part.Box.Shape})
			}
		}
		for rank, it := range copies {
			if it.dtype = t.DType; torchNames[t.DType] != "" {
				it.dtype = cmp.Or(cast, t.DType)
			}
			if it.read, it.size, err = source.Source(ctx, checkpoint.Slice{Name: leaf.Node.Name, Rank: rank, DType: it.dtype}); err != nil {
				return nil, err
			}
			all = append(all, it)
		}
	}
	return all, nil
}

// series deals items into files named as transformers does, and returns their index if it needs one.
func series(stem string, items []item, limit int64) (files, indexFile []file) {
	var contents index
	contents.Metadata.TotalSize, contents.WeightMap = json.Number(strconv.FormatInt(size(items), 10)), map[string]string{}
	for len(items) > 0 {
		n, filled := 1, int64(items[0].size)
		for ; n < len(items) && filled+int64(items[n].size) <= limit; n++ {
			filled += int64(items[n].size)
		}
		files, items = append(files, file{name: stem + extension, items: items[:n]}), items[n:]
	}
	if len(files) == 1 {
		return files, nil
	}
	for i := range files {
		files[i].name = seriesName(stem, i+1, len(files))
		for _, it := range files[i].items {
			contents.WeightMap[it.name] = files[i].name
		}
	}
	text, _ := json.MarshalIndent(contents, "", "  ") // strings and a number cannot fail
	return files, []file{{name: stem + indexSuffix, text: append(text, '\n')}}
}

var torchNames = map[tensor.DType]string{tensor.F16: "float16", tensor.BF16: "bfloat16", tensor.F32: "float32", tensor.F64: "float64"}

var dtypeEntry = regexp.MustCompile(`("(?:torch_)?dtype"\s*:\s*)"b?float\d+"`)

// withDType makes a configuration name the dtype that its weights were cast to, since
// transformers would otherwise cast them back.
func withDType(config string, dtype tensor.DType) []byte {
	if dtype == 0 {
		return []byte(config)
	}
	return dtypeEntry.ReplaceAll([]byte(config), []byte(`${1}"`+torchNames[dtype]+`"`))
}
