package train

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/convert"
	"github.com/waypost/waypost/storage"
	"github.com/waypost/waypost/trainer/model"
	"github.com/waypost/waypost/trainer/weights"
)

// ErrOtherJob means that the output's checkpoints are not this job's to resume from.
var ErrOtherJob = errors.New("cannot resume")

const (
	identityKey     = weights.JobKey // in a checkpoint's metadata
	identityVersion = 1
)

// An identity is what a checkpoint records of the job that wrote it.
type identity struct {
	Version  int               `json:"version"`
	Settings map[string]string `json:"settings"`
	Origin   origin            `json:"init"`
	Updates  int64             `json:"updates"`

	url string // of the checkpoint that it was read from
}

func (p *Program) identity() *identity {
	settings := p.job.Values("model", "data", "train", "validation", "optimizer")
	delete(settings, "model.init")
	settings["data.files"] = p.data.Train.Digest
	if settings["validation.files"] = "unset"; p.data.Validation != nil {
		settings["validation.files"] = p.data.Validation.Digest
	}
	return &identity{Version: identityVersion, Settings: settings, Origin: p.origin}
}

// metadata returns what is saved beside the state, after so many updates.
func (p *Program) metadata(updates int64) map[string]string {
	id := p.identity()
	id.Updates = updates
	text, _ := json.Marshal(id) // strings and numbers only
	metadata := map[string]string{identityKey: string(text)}
	if p.origin.Config != nil {
		metadata[convert.ConfigKey] = string(p.origin.Config)
	} else if language, ok := p.plan.Model.(model.Language); ok {
		metadata[convert.ConfigKey] = string(language.HFConfig())
	}
	return metadata
}

func readIdentity(reader *checkpoint.Reader) (*identity, error) {
	metadata := reader.Metadata()
	id := &identity{url: reader.Info().URL}
	if json.Unmarshal([]byte(metadata[identityKey]), id) != nil || id.Settings == nil {
		return nil, fmt.Errorf("%w from %s: `waypost train` did not write it; to start from its weights, set model.init to it and choose another --out",
			ErrOtherJob, id.url)
	}
	if id.Version > identityVersion {
		return nil, fmt.Errorf("%w from %s: a newer waypost wrote it; upgrade", ErrOtherJob, id.url)
	}
	if id.Origin.Path != "" {
		id.Origin.Config = []byte(metadata[convert.ConfigKey])
	}
	return id, nil
}

// peek returns the identity in the output's latest checkpoint, or nil. Whatever stands in the way
// is dealt with by the restore. It refuses an output that is itself a checkpoint.
func (p *Program) peek(ctx context.Context) (*identity, error) {
	reader, err := checkpoint.Open(ctx, p.options.Out)
	if err != nil {
		return nil, nil
	}
	defer reader.Close()
	url := reader.Info().URL
	if folder, _ := storage.Split(url); folder != p.options.Out {
		return nil, fmt.Errorf("--out names one checkpoint, not a job's output; to go on from it, run `waypost ckpt cp %s NEW` and pass --out NEW", url)
	}
	if p.options.StartOver {
		return nil, nil
	}
	id, _ := readIdentity(reader)
	return id, nil
}

// mayChange reports whether a resumed job may differ in a setting.
func mayChange(key string) bool {
	return slices.Contains([]string{"train.steps", "train.non_finite", "train.recompute"}, key) ||
		strings.HasPrefix(key, "optimizer.") || strings.HasPrefix(key, "validation.")
}

// changes lists the settings that differ from an earlier identity.
func (id *identity) changes(earlier *identity) []event.Changed {
	var changes []event.Changed
	if !id.Origin.same(earlier.Origin) {
		changes = append(changes, event.Changed{Key: "model.init", Old: earlier.Origin.String(), New: id.Origin.String()})
	}
	for _, key := range slices.Sorted(maps.Keys(id.Settings)) {
		if old, recorded := earlier.Settings[key]; recorded && old != id.Settings[key] {
			changes = append(changes, event.Changed{Key: key, Old: old, New: id.Settings[key]})
		}
	}
	return changes
}

// continues refuses to carry on from a job that computed something else.
func (id *identity) continues(earlier *identity) error {
	var refused []string
	for _, change := range id.changes(earlier) {
		if !mayChange(change.Key) {
			refused = append(refused, fmt.Sprintf("%s was %s and is now %s", change.Key, change.Old, change.New))
		}
	}
	if refused == nil {
		return nil
	}
	return fmt.Errorf("%w from %s: %s; change it back, or choose another --out", ErrOtherJob, earlier.url, strings.Join(refused, ", "))
}
