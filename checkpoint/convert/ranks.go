package convert

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/waypost/waypost/checkpoint"
)

// PyTorch's HuggingFaceStorageWriter records neither how many ranks wrote nor a tensor's full shape.
// Each rank, counting from 1, writes those files of one series that it has data for.
var rankFilePattern = regexp.MustCompile(`^shard-(\d{5,7})-model-(\d{5})-of-(\d{5})\.safetensors$`)

// rankFile is what the name of one such file says.
type rankFile struct{ rank, number, count int }

func (f rankFile) name() string {
	return seriesName(fmt.Sprintf("shard-%05d-model", f.rank), f.number, f.count)
}

// rankFiles are a folder's files from several ranks.
type rankFiles struct {
	last   rankFile
	ranks  map[int]bool
	series map[int]map[int]bool // the ranks that wrote each number
	pieces map[int]int          // the most parts that a tensor has in each number's files
	most   int                  // in any
}

// checkRanks refuses a sharded folder that shows a sign of a missing file. Otherwise it returns
// what remains in doubt, since a folder without its last rank can look like a smaller model.
func (s *Source) checkRanks(ctx context.Context) (doubt string, err error) {
	found, err := findRankFiles(ctx, s.Reader)
	if err != nil || len(found.ranks) == 0 {
		return "", err
	}
	if file, why := found.missing(); why != "" {
		return "", fmt.Errorf("%s is missing: %s; if it was never written, rename the others to begin with anything but shard-", s.store.URL(file.name()), why)
	}
	if err := s.checkVocabulary(); err != nil {
		next := found.last
		next.rank++
		return "", fmt.Errorf("%w; is %s missing?", err, s.store.URL(next.name()))
	}
	return fmt.Sprintf("%s holds the files of %d of PyTorch's ranks, up to %s. They do not say how many ranks saved: "+
		"if there were more, tensors are cut short or left out", s.url, len(found.ranks), found.last.name()), nil
}

func findRankFiles(ctx context.Context, r *checkpoint.Reader) (rankFiles, error) {
	found := rankFiles{ranks: map[int]bool{}, series: map[int]map[int]bool{}, pieces: map[int]int{}}
	numbers := map[string]int{}
	for _, file := range r.Files() {
		parts := rankFilePattern.FindStringSubmatch(file.Name)
		if parts == nil {
			return rankFiles{}, nil
		}
		for i, field := range []*int{&found.last.rank, &found.last.number, &found.last.count} {
			*field, _ = strconv.Atoi(parts[i+1]) // a few digits
		}
		if found.series[found.last.number] == nil {
			found.series[found.last.number] = map[int]bool{}
		}
		found.ranks[found.last.rank], found.series[found.last.number][found.last.rank] = true, true
		numbers[file.Name] = found.last.number
	}
	for _, name := range r.Tree().Names {
		parts, err := r.Parts(ctx, name)
		if err != nil {
			return found, err
		} else if len(parts) > 0 {
			number := numbers[parts[0].File]
			found.pieces[number], found.most = max(found.pieces[number], len(parts)), max(found.most, len(parts))
		}
	}
	return found, nil
}

// missing returns a file that should be there, and why. A gap within a tensor has been found before.
func (f rankFiles) missing() (file rankFile, why string) {
	ranks := slices.Sorted(maps.Keys(f.ranks))
	// Replicas are dealt out whole, so a lost rank takes tensors along and leaves no gap in any.
	for i, rank := range ranks {
		if rank > i+1 && f.most < 2 {
			return rankFile{i + 1, f.last.number, f.last.count}, "a later rank has a file"
		}
	}
	for number := 1; number <= f.last.count; number++ {
		writers := f.series[number]
		if writers == nil {
			return rankFile{ranks[0], number, f.last.count}, "no rank has a file of that number"
		}
		if f.most == len(ranks) && len(writers) == f.most-1 && f.pieces[number] == len(writers) {
			lacking := ranks[slices.IndexFunc(ranks, func(rank int) bool { return !writers[rank] })]
			return rankFile{lacking, number, f.last.count}, "every other rank has its part of those tensors"
		}
	}
	return rankFile{}, ""
}

// checkVocabulary compares the token embedding, which most meshes cut, with the configuration.
func (s *Source) checkVocabulary() error {
	var config struct {
		Vocabulary int `json:"vocab_size"`
	}
	_ = json.Unmarshal(s.config, &config) // without one there is nothing to compare
	state := s.Tree()
	for i, name := range state.Names {
		embedding := slices.Contains([]string{"wte.weight", "embed_tokens.weight"},
			strings.TrimPrefix(strings.TrimPrefix(name, "model."), "transformer."))
		if shape := state.Tensors[i].Shape; embedding && len(shape) == 2 && shape[0] < config.Vocabulary {
			return fmt.Errorf("%q has %d rows, but %s has vocab_size %d", name, shape[0], configName, config.Vocabulary)
		}
	}
	return nil
}
