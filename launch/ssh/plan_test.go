package ssh

import (
	"testing"

	"github.com/waypost/waypost/launch"
)

func TestCoordinatorsCanLoseWhatTheJobCan(t *testing.T) {
	for _, test := range []struct{ hosts, least, want int }{
		{1, 1, 0}, {2, 2, 1}, {2, 1, 1}, {3, 3, 1}, {3, 2, 3}, {4, 1, 3}, {8, 7, 3}, {5, 3, 5}, {64, 1, 5},
	} {
		p := plan{job: &launch.Job{}, hosts: make([]Host, test.hosts), least: test.least, most: test.hosts}
		if got := p.countCoordinators(); got != test.want {
			t.Errorf("%+v: got %d", test, got)
		}
	}
}

func TestOutcome(t *testing.T) {
	for _, test := range []struct {
		codes       []int // in the order of exit
		least, want int
	}{
		{[]int{lost, 0, 0}, 2, 0}, {[]int{75, 0, 0}, 2, 0}, {[]int{lost, 75, 75}, 2, 75}, {[]int{lost, 75, 75}, 3, 1},
		{[]int{75, 1, 1}, 1, 1}, {[]int{2, 75, 75}, 3, 2}, {[]int{2, 75, 75}, 2, 75}, {[]int{137, 75}, 2, 1},
	} {
		f := follower{plan: &plan{hosts: make([]Host, len(test.codes)), least: test.least}}
		for _, code := range test.codes {
			f.states, f.last = append(f.states, state{ended: true, code: code}), code
		}
		if got, _ := f.outcome(); got != test.want {
			t.Errorf("%+v: got %d", test, got)
		}
	}
}
