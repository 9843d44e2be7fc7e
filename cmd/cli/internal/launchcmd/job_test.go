package launchcmd

import (
	"reflect"
	"slices"
	"testing"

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
