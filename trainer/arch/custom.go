package arch

import (
	"fmt"

	"github.com/waypost/waypost/trainer/job"
	"github.com/waypost/waypost/trainer/model"
)

// A Custom is a program's own architecture.
type Custom struct {
	Name string // the value of model.arch, in lower case
	// Defaults, if not nil, changes the job that an empty job file describes. A model with data of
	// its own sets Data.Format to [job.OwnFormat].
	Defaults func(*job.Job)
	// New builds the model. Every process of a job calls it, and must get the same one.
	New func(*job.Job) (model.Model, error)
}

var custom *Custom

// Register makes c the program's default architecture. A main function calls it once, before it
// hands over to the command line. Workers are the same executable, so they get c too.
func Register(c Custom) {
	if custom != nil || c.Name == "" || c.Name == "gpt2" || c.Name == "llama" || c.New == nil {
		panic(fmt.Sprintf("arch: cannot register %q: a program has one architecture of its own, with a new name and a New", c.Name))
	}
	custom = &c
	job.ChangeDefaults(func(j *job.Job) {
		if j.Model.Arch = c.Name; c.Defaults != nil {
			c.Defaults(j)
		}
	})
}

// IsCustom reports whether a job trains the program's own architecture, which has no config.json.
func IsCustom(j *job.Job) bool { return custom != nil && j.Model.Arch == custom.Name }
