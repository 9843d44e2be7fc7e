package train

import (
	"context"
	"io"

	"github.com/waypost/waypost/storage"
	"github.com/waypost/waypost/trainer"
	"github.com/waypost/waypost/trainer/arch"
	"github.com/waypost/waypost/trainer/job"
	"github.com/waypost/waypost/trainer/weights"
)

// maxConfig bounds a config.json.
const maxConfig = 16 << 20

// Plan lays a job over so many hosts, as training it would. It reads no data and no weights, so
// model.init may be a folder with nothing but a config.json.
func Plan(ctx context.Context, j *job.Job, hosts int) (*trainer.Plan, error) {
	ctx, cancel := context.WithTimeout(ctx, j.Timeouts.Start)
	defer cancel()
	var config []byte
	if j.Model.Init != "" {
		stored, err := readConfig(ctx, string(j.Model.Init))
		if err == nil {
			config, err = arch.Adopt(j, stored)
		}
		if err != nil {
			return nil, err
		}
	}
	plan, err := arch.Plan(j, config)
	if err != nil {
		return nil, err
	}
	return plan.Across(hosts), nil
}

func readConfig(ctx context.Context, path string) ([]byte, error) {
	if file, err := storage.OpenFile(ctx, path+"/config.json"); err == nil {
		defer file.Close()
		return io.ReadAll(io.NewSectionReader(file, 0, min(file.Size(), maxConfig)))
	}
	source, err := weights.Open(ctx, path)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	return source.Config, nil
}
