//go:build drills

package drill_test

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/waypost/waypost/drill"
	"github.com/waypost/waypost/storage/gcstest"
)

func TestMatrix(t *testing.T) {
	server := gcstest.Start(t)
	t.Setenv("WAYPOST_GCS_LEASE", "5s") // a killed host's successor waits it out
	for name, mesh := range map[string][3]int{"data": {2, 1, 2}, "fsdp": {1, 3, 3}, "mixed": {2, 2, 2}} {
		for store, dir := range map[string]string{"disk": t.TempDir(), "bucket": server.URL(name)} {
			t.Run(name+"-"+store, func(t *testing.T) {
				t.Parallel()
				report := run(t, 0, "--dir", dir, "--steps=48",
					fmt.Sprint("--set=mesh.data=", mesh[0]), fmt.Sprint("--set=mesh.fsdp=", mesh[1]), fmt.Sprint("--set=mesh.workers=", mesh[2]))
				requireSound(t, report, len(drill.Scenarios())-1)
				requireEmpty(t, dir)
			})
		}
	}
}

func TestMatrixSeedReplaysChaos(t *testing.T) {
	var runs [2][]drill.Fault
	for i := range runs {
		for _, f := range run(t, 0, "--scenario=chaos", "--seed=7").Scenarios[0].Faults {
			runs[i] = append(runs[i], drill.Fault{Name: f.Name, Step: f.Step, Worker: f.Worker})
		}
	}
	if len(runs[0]) != 8 || !reflect.DeepEqual(runs[0], runs[1]) {
		t.Errorf("one seed gave %+v and %+v", runs[0], runs[1])
	}
}
