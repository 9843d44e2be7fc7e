package train

import (
	"fmt"
	"testing"

	"github.com/waypost/waypost/trainer"
)

func TestChoose(t *testing.T) {
	host := func(generation uint64, shard int, steps ...int64) holding {
		h := holding{Generation: generation, Shards: []int{shard}}
		for _, step := range steps {
			h.Positions = append(h.Positions, trainer.Position{Step: step, Updates: step})
		}
		return h
	}
	for name, c := range map[string]struct {
		holdings []holding
		want     string
	}{
		"level":                     {[]holding{host(1, 0, 9, 8), host(1, 1, 9, 8)}, "9 [[0] [1]]"},
		"one a step behind":         {[]holding{host(1, 0, 9, 8), host(1, 1, 8, 7)}, "8 [[0] [1]]"},
		"a replica is ahead":        {[]holding{host(1, 0, 9, 8), host(1, 1, 8, 7), host(1, 1, 9, 8)}, "9 [[0] [2]]"},
		"a shard is lost":           {[]holding{host(1, 0, 9, 8), host(0, 1)}, "0 []"},
		"back after an absence":     {[]holding{host(1, 0, 3, 2), host(2, 0, 9, 8), host(2, 1, 9, 8)}, "9 [[1] [2]]"},
		"step 8 may be overwritten": {[]holding{host(2, 0, 9, 8), host(1, 1, 8, 7)}, "0 []"},
		"one never began again":     {[]holding{host(2, 0, 9), host(1, 1, 9, 8)}, "9 [[0] [1]]"},
	} {
		at, holders := choose(c.holdings, 2)
		if got := fmt.Sprint(at.Step, holders); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
