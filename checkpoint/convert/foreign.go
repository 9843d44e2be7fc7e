package convert

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/internal/plan"
	"github.com/waypost/waypost/storage"
)

const (
	configName  = "config.json"
	extension   = ".safetensors"
	indexSuffix = extension + ".index.json"

	maxConfig = 16 << 20
	maxIndex  = 128 << 20
)

// ErrPickle refuses a file that only running Python code can read.
var ErrPickle = errors.New("a pickle, which waypost does not read because loading one can run code")

const (
	mendPickle = `Convert it with PyTorch, if you trust it:
  python -c 'import sys, torch, safetensors.torch as st; state = torch.load(sys.argv[1], map_location="cpu", weights_only=True); st.save_file({k: v.clone().contiguous() for k, v in state.items()}, "model.safetensors")' FILE
or, for a whole Hugging Face folder: AutoModelForCausalLM.from_pretrained(FOLDER).save_pretrained(NEW)`
	mendDCP = `Convert the folder with PyTorch, if you trust it: load it with torch.distributed.checkpoint.load,
and save it with storage_writer=HuggingFaceStorageWriter(NEW, save_distributed=True)`
)

// weights are the files of a foreign model, and the tensors that its index promises in them.
type weights struct {
	files    []string
	promised map[string]string
}

// index is the contents of model.safetensors.index.json.
type index struct {
	Metadata struct {
		TotalSize json.Number `json:"total_size"`
	} `json:"metadata"`
	WeightMap map[string]string `json:"weight_map"`
}

func oneFile(ctx context.Context, store storage.Store, name string) (weights, error) {
	if _, err := store.Stat(ctx, name); errors.Is(err, storage.ErrNotExist) || errors.Is(err, storage.ErrBadName) || errors.Is(err, storage.ErrPermission) {
		return weights{}, nil // it may still be a folder, to which access was granted alone
	} else if err != nil {
		return weights{}, err
	}
	if strings.HasSuffix(name, indexSuffix) {
		return indexedFiles(ctx, store, name)
	}
	if plan.IsFileName(name) || rankFilePattern.MatchString(name) {
		return weights{}, fmt.Errorf("%s holds only one rank's part of each tensor; give its folder, %s", store.URL(name), store.URL(""))
	}
	return weights{files: []string{name}}, nil
}

// folderFiles chooses as transformers does: model.safetensors, else its index. Failing those it
// takes the only index, or else every safetensors file.
func folderFiles(ctx context.Context, store storage.Store, _ string) (weights, error) {
	infos, err := store.List(ctx, "")
	if err != nil {
		return weights{}, err
	}
	var files, indexes []string
	var pickle error
	for _, info := range infos {
		switch name := info.Name; {
		case info.Dir || name[0] == '.':
		case plan.IsFileName(name):
			return weights{}, nil // a checkpoint that has lost its manifest must not pass for whole
		case strings.HasSuffix(name, extension):
			files = append(files, name)
		case strings.HasSuffix(name, indexSuffix):
			indexes = append(indexes, name)
		case path.Ext(name) == ".distcp":
			pickle = fmt.Errorf("%s is %w. %s", store.URL(name), ErrPickle, mendDCP)
		case pickle == nil && slices.Contains([]string{".bin", ".pt", ".pth", ".ckpt", ".pkl"}, path.Ext(name)):
			pickle = identify(ctx, store, name)
		}
	}
	switch {
	case slices.Contains(files, "model"+extension):
		return weights{files: []string{"model" + extension}}, nil
	case slices.Contains(indexes, "model"+indexSuffix):
		return indexedFiles(ctx, store, "model"+indexSuffix)
	case len(indexes) == 1:
		return indexedFiles(ctx, store, indexes[0])
	case len(files) > 0:
		return weights{files: files}, checkSeries(store, files)
	}
	return weights{}, pickle
}

func indexedFiles(ctx context.Context, store storage.Store, name string) (weights, error) {
	var contents index
	if _, err := readJSON(ctx, store, name, maxIndex, &contents); err != nil {
		return weights{}, err
	}
	if len(contents.WeightMap) == 0 {
		return weights{}, fmt.Errorf("%s has no weight_map", store.URL(name))
	}
	return weights{slices.Compact(slices.Sorted(maps.Values(contents.WeightMap))), contents.WeightMap}, nil
}

var (
	seriesPattern = regexp.MustCompile(`^(.+)-\d{5}-of-(\d{5})\.safetensors$`)
	rankStem      = regexp.MustCompile(`-\d{5,7}-model$`)
)

func seriesName(stem string, number, count int) string {
	return fmt.Sprintf("%s-%05d-of-%05d%s", stem, number, count, extension)
}

// checkSeries makes sure that none of model-00001-of-00003 and its siblings is missing from the
// sorted files. PyTorch's shard-RANK-model-... files are left to checkRanks.
func checkSeries(store storage.Store, files []string) error {
	checked := map[[2]string]bool{}
	for _, file := range files {
		parts := seriesPattern.FindStringSubmatch(file)
		if parts == nil || rankStem.MatchString(parts[1]) || checked[[2]string(parts[1:])] {
			continue
		}
		checked[[2]string(parts[1:])] = true
		count, _ := strconv.Atoi(parts[2])
		first := 1
		if _, fromZero := slices.BinarySearch(files, seriesName(parts[1], 0, count)); fromZero {
			first = 0
		}
		for number := first; number < first+count; number++ {
			name := seriesName(parts[1], number, count)
			if _, found := slices.BinarySearch(files, name); !found {
				return fmt.Errorf("%s is missing", store.URL(name))
			}
		}
	}
	return nil
}

// readJSON parses a file into value and returns its text, less any byte order mark.
func readJSON(ctx context.Context, store storage.Store, name string, limit int64, value any) ([]byte, error) {
	text, err := storage.ReadFile(ctx, store, name, limit)
	if err != nil {
		return nil, err
	}
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	// Python writes Infinity and NaN, as in some configurations, though JSON has neither.
	strict := strings.NewReplacer("-Infinity", "null", "Infinity", "null", "NaN", "null")
	if err = json.Unmarshal(text, value); err == nil {
		return text, nil
	}
	amended := []byte(strict.Replace(string(text)))
	err = json.Unmarshal(amended, value)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(amended[:max(syntax.Offset-1, 0)], []byte("\n"))
		return nil, fmt.Errorf("%s:%d: %w (JSON has no comments and no trailing commas)", store.URL(name), line, err)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", store.URL(name), err)
	}
	return text, nil
}

// diagnose explains why files did not open as safetensors, if the one to blame is something else.
func diagnose(ctx context.Context, store storage.Store, files []string, err error) error {
	if damage, ok := errors.AsType[*checkpoint.DamageError](err); ok {
		if i := slices.IndexFunc(files, func(name string) bool { return store.URL(name) == damage.URL }); i >= 0 {
			return cmp.Or(identify(ctx, store, files[i]), err)
		}
	}
	return err
}

// identify returns an error if a file is a pickle or a Git LFS pointer.
func identify(ctx context.Context, store storage.Store, name string) error {
	r, err := store.Open(ctx, name)
	if err != nil {
		return nil //nolint:nilerr // the caller has a better error for a file that cannot be read
	}
	defer r.Close()
	start := make([]byte, 32)
	_, _ = r.ReadAt(start, 0)
	switch {
	case bytes.HasPrefix(start, []byte("PK\x03\x04")), start[0] == 0x80 && start[1] >= 2 && start[1] <= 5 && start[8] != '{':
		return fmt.Errorf("%s is %w. %s", store.URL(name), ErrPickle, mendPickle)
	case bytes.HasPrefix(start, []byte("version https://git-lfs")):
		return fmt.Errorf("%s is a Git LFS pointer, not the file itself; run `git lfs pull`", store.URL(name))
	}
	return nil
}
