package convert

import (
	"context"
	"encoding/json"
	"errors"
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
	closed bool                 // a tensor that is cut over all of these ranks ends at the last
}

// ErrUnconfirmed refuses to copy or export a sharded folder that may lack its last ranks' files.
var ErrUnconfirmed = errors.New("it may be incomplete")

// checkRanks refuses a sharded folder that shows a sign of a missing file. A folder without its last
// rank looks like a smaller model, so one that shows no sign of being whole either is left in doubt.
func (s *Source) checkRanks(ctx context.Context) error {
	found, err := s.findRankFiles(ctx)
	if err != nil || len(found.ranks) == 0 {
		return err
	}
	if file, why := found.missing(); why != "" {
		return fmt.Errorf("%s is missing: %s; if it was never written, rename the others to begin with anything but shard-", s.store.URL(file.name()), why)
	}
	s.last = found.last
	if err := s.checkVocabulary(); err != nil {
		return fmt.Errorf("%w; is %s missing?", err, s.nextRank())
	}
	if !found.closed {
		s.doubt = fmt.Sprintf("%s holds PyTorch's files up to %s, and nothing in them says how many ranks saved: "+
			"if there were more than %d, tensors are cut short or left out", s.url, s.last.name(), s.last.rank)
	}
	return nil
}

func (s *Source) nextRank() string {
	return s.store.URL(rankFile{s.last.rank + 1, s.last.number, s.last.count}.name())
}

// Confirm states how many of PyTorch's ranks wrote a sharded folder. If the files agree, that
// settles the Doubt.
func (s *Source) Confirm(ranks int) error {
	switch {
	case s.last.rank == 0:
		return fmt.Errorf("%s is not a sharded folder from PyTorch, so it takes no number of ranks", s.url)
	case ranks > s.last.rank:
		return fmt.Errorf("%s is missing: the folder has the files of %d ranks, not %d", s.nextRank(), s.last.rank, ranks)
	case ranks < s.last.rank:
		return fmt.Errorf("%s has the files of %d ranks, not %d; some may be from an earlier save", s.url, s.last.rank, ranks)
	}
	s.doubt = ""
	return nil
}

func (s *Source) checkConfirmed() error {
	if s.doubt != "" {
		return fmt.Errorf("%w: %s", ErrUnconfirmed, s.doubt)
	}
	return nil
}

// endsShort reports whether parts are cut as torch.chunk cuts for exactly that many ranks: all
// equal but for a shorter last one, where one more rank would have made them all shorter.
func endsShort(shape []int, parts []checkpoint.Part) bool {
	last := parts[len(parts)-1].Box
	for d, size := range shape {
		chunk := parts[0].Box.Shape[d]
		uneven := slices.ContainsFunc(parts[:len(parts)-1], func(p checkpoint.Part) bool { return p.Box.Shape[d] != chunk })
		if !uneven && last.Shape[d] < chunk && last.Offset[d] == chunk*(len(parts)-1) && size <= (chunk-1)*(len(parts)+1) {
			return true
		}
	}
	return false
}

func (s *Source) findRankFiles(ctx context.Context) (rankFiles, error) {
	found := rankFiles{ranks: map[int]bool{}, series: map[int]map[int]bool{}, pieces: map[int]int{}}
	numbers := map[string]int{}
	for _, file := range s.Files() {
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
	vocabulary := s.vocabulary()
	for i, name := range s.Tree().Names {
		parts, err := s.Parts(ctx, name)
		if err != nil {
			return found, err
		} else if len(parts) > 0 {
			number := numbers[parts[0].File]
			found.pieces[number], found.most = max(found.pieces[number], len(parts)), max(found.most, len(parts))
		}
		if shape := s.Tree().Tensors[i].Shape; len(parts) > 1 && len(parts) == len(found.ranks) {
			allRows := isEmbedding(name, shape) && shape[0] == vocabulary && parts[0].Box.Shape[1] == shape[1]
			found.closed = found.closed || allRows || endsShort(shape, parts)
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

// vocabulary returns the configuration's vocab_size, or 0.
func (s *Source) vocabulary() int {
	var config struct {
		Vocabulary int `json:"vocab_size"`
	}
	_ = json.Unmarshal(s.config, &config) // without one there is nothing to compare
	return config.Vocabulary
}

func isEmbedding(name string, shape []int) bool {
	name = strings.TrimPrefix(strings.TrimPrefix(name, "model."), "transformer.")
	return len(shape) == 2 && (name == "wte.weight" || name == "embed_tokens.weight")
}

// checkVocabulary compares the token embedding, which most meshes cut, with the configuration.
func (s *Source) checkVocabulary() error {
	state, vocabulary := s.Tree(), s.vocabulary()
	for i, name := range state.Names {
		if shape := state.Tensors[i].Shape; isEmbedding(name, shape) && shape[0] < vocabulary {
			return fmt.Errorf("%q has %d rows, but %s has vocab_size %d", name, shape[0], configName, vocabulary)
		}
	}
	return nil
}
