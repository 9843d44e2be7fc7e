package train

import (
	"context"
	"fmt"
	"slices"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/waypost/waypost/internal/shm"
	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/trainer/arch"
	"github.com/waypost/waypost/trainer/job"
	"github.com/waypost/waypost/trainer/weights"
)

const parallelReads = 8

// An origin is the model that model.init names. Its zero value stands for weights from the seed.
type origin struct {
	Path string `json:"path,omitempty"`
	// Digest covers the first row of every parameter, which tells trained models apart.
	Digest string `json:"digest,omitempty"`
	Config []byte `json:"-"`

	url     string // of the very checkpoint or folder that Path led to
	missing error  // why it could not be opened, which matters only to a job with no checkpoint
}

func (o origin) String() string {
	if o.Path == "" {
		return "unset"
	}
	return fmt.Sprintf("%s (weights %s)", o.Path, o.Digest)
}

func (o origin) same(earlier origin) bool { return o.Digest == earlier.Digest }

// findOrigin checks model.init and completes j.Model from it. A job that resumes needs no weights
// from there, so it goes by its checkpoint if they have gone, or if their own job has moved on.
func findOrigin(ctx context.Context, j *job.Job, previous *identity) (origin, error) {
	o := origin{Path: string(j.Model.Init)}
	if o.Path == "" {
		return o, nil
	}
	source, err := weights.Open(ctx, o.Path)
	if err == nil {
		defer source.Close()
	}
	if previous != nil && previous.Origin.Path == o.Path && (err != nil || !source.Foreign() && source.Info().URL != o.Path) {
		o = previous.Origin
		o.missing = fmt.Errorf("%s no longer holds the weights that the job began with", o.Path)
		o.Config, err = arch.Adopt(j, o.Config)
		return o, err
	}
	if err != nil {
		return o, fmt.Errorf("model.init: %w", err)
	}
	o.url = source.Info().URL
	if o.Config, err = arch.Adopt(j, source.Config); err != nil {
		return o, err
	}
	built, err := arch.Build(j, o.Config)
	if err != nil {
		return o, err
	}
	params := slices.Concat(built.Groups()...)
	if err := source.Match(built); err != nil {
		return o, fmt.Errorf("model.init: %s %w", o.Path, err)
	}
	rows := make([][]float32, len(params))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(parallelReads)
	for i, param := range params {
		box := sharding.Whole(param.Shape)
		if len(param.Shape) > 1 {
			box.Shape = append([]int{1}, param.Shape[1:]...)
		}
		rows[i] = make([]float32, box.Elements())
		reads.Go(func() error { return source.ReadParam(ctx, param, box, rows[i]) })
	}
	if err := reads.Wait(); err != nil {
		return o, fmt.Errorf("model.init: %w", err)
	}
	o.Digest = fmt.Sprintf("%016x", xxh3.Hash(shm.Bytes(slices.Concat(rows...))))
	return o, nil
}
