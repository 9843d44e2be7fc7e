package data

import (
	"context"
	"errors"
	"fmt"

	"github.com/zeebo/xxh3"

	"github.com/waypost/waypost/internal/shm"
	"github.com/waypost/waypost/trainer/job"
	"github.com/waypost/waypost/trainer/model"
)

// Sets are a job's data. They are plain data, for handing to workers.
type Sets struct {
	Train      *Corpus
	Validation *Corpus // nil unless the job validates
}

// Find finds and checks the data that a job trains a model on: token files, or the model's own.
func Find(ctx context.Context, j *job.Job, m model.Model) (sets Sets, err error) {
	if j.Data.Format == job.OwnFormat {
		return findOwn(j, m)
	}
	if sample := m.Sample(); sample.Tokens != j.Model.Context+1 || sample.Features > 0 {
		return sets, fmt.Errorf("data.format is %s, but the model's samples are not model.context + 1 tokens", j.Data.Format)
	}
	if sets.Train, err = Scan(ctx, j); err != nil || j.Validation.Most() == 0 {
		return sets, err
	}
	if sets.Validation, err = scan(ctx, j, j.Validation.Files); err != nil {
		return sets, fmt.Errorf("validation.files: %w", err)
	}
	if c := sets.Validation; c.Samples < 1 {
		return sets, fmt.Errorf("validation.files: %s has %d tokens, and one sample needs %d", c, c.Tokens, c.Context+1)
	}
	sets.Validation.holdOut()
	return sets, nil
}

// holdOut gives a corpus one order for every seed, spread over all of it. Synthetic samples then
// come from a seed that no job is likely to have.
func (c *Corpus) holdOut() { c.Shuffle, c.Seed = true, 0x76616c6964617465 }

func findOwn(j *job.Job, m model.Model) (sets Sets, err error) {
	sets.Train = &Corpus{Own: true, Shuffle: j.Data.Shuffle, Seed: j.Train.Seed}
	if j.Validation.Most() > 0 {
		sets.Validation = &Corpus{Own: true}
		sets.Validation.holdOut()
	}
	if err := sets.Bind(m); err != nil {
		return sets, err
	}
	for _, c := range []*Corpus{sets.Train, sets.Validation} {
		if c != nil && err == nil {
			c.Digest, err = c.digestOwn()
		}
	}
	return sets, err
}

// Bind opens the model's own data, if the sets stand for that. Each process does it once.
func (s Sets) Bind(m model.Model) error {
	if !s.Train.Own {
		return nil
	}
	feeder, ok := m.(model.Feeder)
	if !ok {
		return errors.New("the model has no data of its own; set data.format to text, uint16, uint32, llmc or synthetic")
	}
	if err := s.Train.bind(feeder, m.Sample(), false); err != nil {
		return fmt.Errorf("the model's training data: %w", err)
	}
	if s.Validation != nil {
		if err := s.Validation.bind(feeder, m.Sample(), true); err != nil {
			return fmt.Errorf("the model's validation data: %w", err)
		}
	}
	return nil
}

func (c *Corpus) bind(feeder model.Feeder, sample model.Sample, validation bool) (err error) {
	if c.dataset, err = feeder.Data(validation); err != nil {
		return err
	}
	switch {
	case c.dataset == nil || c.dataset.Len() < 1:
		return errors.New("it has no samples")
	case c.Samples > 0 && c.dataset.Len() != c.Samples:
		return fmt.Errorf("it changed while the job ran: it had %d samples and has %d", c.Samples, c.dataset.Len())
	}
	c.Samples, c.Sample = c.dataset.Len(), sample
	return nil
}

// ownProbes is how many evenly spaced samples of a model's own data are hashed.
const ownProbes = 1024

func (c *Corpus) digestOwn() (string, error) {
	tokens, features, hash := make([]int32, c.Sample.Tokens), make([]float32, c.Sample.Features), xxh3.New()
	count := min(c.Samples, ownProbes)
	for i := range count {
		if err := c.readOwn(c.Samples/count*i+c.Samples%count*i/count, tokens, features); err != nil {
			return "", err
		}
		_, _ = hash.Write(shm.Bytes(tokens))
		_, _ = hash.Write(shm.Bytes(features))
	}
	return fmt.Sprintf("%d samples with hash %016x", c.Samples, hash.Sum64()), nil
}

func (c *Corpus) readOwn(index int64, tokens []int32, features []float32) error {
	if err := c.dataset.Read(index, tokens, features); err != nil {
		return fmt.Errorf("read sample %d of the model's data: %w", index, err)
	}
	return nil
}
