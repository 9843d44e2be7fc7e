package train

import (
	"slices"
	"testing"
	"time"
)

func TestPaceWatch(t *testing.T) {
	even, second, third := []int64{10, 11, 12, 0}, []int64{10, 30, 11, 0}, []int64{10, 11, 30, 0}
	for name, c := range map[string]struct {
		took    time.Duration
		windows [][]int64
		want    []int
	}{
		"even":          {time.Second, slices.Repeat([][]int64{even}, 9), nil},
		"slow":          {time.Second, slices.Repeat([][]int64{second}, 9), []int{1}},
		"hiccups":       {time.Second, slices.Repeat([][]int64{second, second, even, third, second, third}, 3), nil},
		"brief":         {time.Millisecond, slices.Repeat([][]int64{second}, 9), nil},
		"only one busy": {time.Second, slices.Repeat([][]int64{{10, 0}}, 9), nil},
	} {
		var watch paceWatch
		var got []int
		for _, pace := range c.windows {
			if rank, _, slow := watch.observe(c.took, pace); slow {
				got = append(got, rank)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: reported %v, want %v", name, got, c.want)
		}
	}
}
