package launchcmd

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/launch"
	"github.com/waypost/waypost/trainer/job"
)

func TestEveryPathOfAJobFileIsSent(t *testing.T) {
	var keys []string
	for section := range reflect.TypeFor[job.Job]().Fields() {
		if !section.IsExported() {
			continue
		}
		for field := range section.Type.Fields() {
			if field.Type == reflect.TypeFor[job.Path]() || field.Type == reflect.TypeFor[[]job.Path]() {
				keys = append(keys, section.Tag.Get("json")+"."+field.Tag.Get("json"))
			}
		}
	}
	if !slices.Equal(keys, pathKeys) {
		t.Errorf("a job file has the paths %q, and the launchers know %q", keys, pathKeys)
	}
}

func TestAnEmptiedListOfFilesStaysEmpty(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("job.yaml", []byte("{data: {files: [a.txt]}, validation: {files: [b.txt]}}"), 0o600); err != nil {
		t.Fatal(err)
	}
	train := &cobra.Command{Use: "train"}
	train.Flags().StringArray("set", nil, "")
	j := launch.Job{Verb: "train"}
	args := []string{"job.yaml", "--set=data.format=synthetic", "--set=data.files=[]", "--set=validation.files=[]"}
	if err := new(jobFlags).fill(&j, train, args); err != nil {
		t.Fatal(err)
	}
	var overrides []string
	for _, arg := range j.Args(nil) {
		if override, ok := strings.CutPrefix(arg, "--set="); ok {
			overrides = append(overrides, override)
		}
	}
	if got, err := job.Load([]string{j.JobFile}, nil, overrides); err != nil || len(got.Data.Files)+len(got.Validation.Files) > 0 {
		t.Errorf("with %q the agent reads %+v (%v)", overrides, got, err)
	}
}
