package drill

import (
	"bytes"
	"encoding/xml"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestAdvisedIntervalWastesLeast(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		step := time.Duration(rapid.Int64Range(1, 5000).Draw(t, "step")) * time.Millisecond
		save := time.Duration(rapid.Int64Range(10, 120).Draw(t, "save")) * time.Second
		mtbf := time.Duration(rapid.Int64Range(1, 1000).Draw(t, "mtbf")) * time.Hour
		a := advise(step, save, time.Minute, mtbf, nil)
		for _, factor := range []float64{0.5, 0.9, 1.1, 2} {
			interval := factor * a.IntervalSeconds
			if waste := save.Seconds()/interval + interval/2/mtbf.Seconds(); waste < a.Waste {
				t.Fatalf("%g s wastes %g, and the advised %g s wastes %g", interval, waste, a.IntervalSeconds, a.Waste)
			}
		}
	})
}

func TestAdviceOnGrace(t *testing.T) {
	slow := []Result{{Cost: Cost{NoticeToCommitSeconds: new(31.0)}}}
	for _, c := range []struct {
		step, save time.Duration
		results    []Result
		enough     bool
	}{
		{time.Second, 28 * time.Second, nil, true},
		{2 * time.Second, 28 * time.Second, nil, false},
		{time.Second, time.Second, slow, false},
	} {
		a := advise(c.step, c.save, 30*time.Second, time.Hour, c.results)
		if a.GraceEnough != c.enough || strings.Contains(a.String(), "NOT") == c.enough {
			t.Errorf("%+v: %s", c, a)
		}
	}
}

func TestScheduleFollowsFromTheSeed(t *testing.T) {
	mixes, _ := choose([]string{"chaos", soak})
	schedule := func(s Scenario, seed uint64) []blow {
		d := &drill{Options: Options{Subject: Train{}, Seed: seed}, baseline: baseline{last: 8008}}
		for step := int64(4); step <= d.baseline.last; step += 4 {
			d.baseline.saves = append(d.baseline.saves, step)
		}
		blows, err := d.schedule(s)
		if err != nil {
			t.Fatal(err)
		}
		return blows
	}
	for _, s := range mixes {
		if !slices.Equal(schedule(s, 1), schedule(s, 1)) || slices.Equal(schedule(s, 1), schedule(s, 2)) {
			t.Errorf("%s: want one schedule for each seed", s.Name)
		}
	}
	blows := schedule(mixes[1], 1)
	for _, f := range faults {
		if !slices.ContainsFunc(blows, func(b blow) bool { return b.fault == f }) {
			t.Errorf("a soak never has %s", f.name)
		}
	}
	if slices.ContainsFunc(blows, func(b blow) bool { return b.sampled && b.relaunches }) {
		t.Error("a soak replaces the agent whose resources it measures")
	}
}

func TestResizeKeepsTheTensorAxis(t *testing.T) {
	train := Train{}
	train.mesh.Data, train.mesh.FSDP, train.mesh.Tensor = 2, 2, 2
	want := []string{"train", "--set", "mesh.data=1", "--set", "mesh.fsdp=3", "--set", "mesh.workers=6"}
	if got := train.arguments(nil, 8); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSoakNoticesEachLeak(t *testing.T) {
	flat := Usage{40 << 20, 60 << 20, 50, 1 << 20, 20}
	for leaking := -1; leaking < len(gauges); leaking++ {
		samples := slices.Repeat([]Usage{flat}, 100)
		for i := range samples {
			if leaking >= 0 {
				value := gauges[leaking].field(&samples[i])
				*value += *value * int64(i) / 25
			}
		}
		var trial trial
		trial.checkFlat(samples)
		problems := trial.result.Problems
		if leaking < 0 && problems != nil || leaking >= 0 && (len(problems) != 1 || !strings.HasPrefix(problems[0], gauges[leaking].name)) {
			t.Errorf("with gauge %d growing: %q", leaking, problems)
		}
	}
}

func TestJUnitHoldsAnyProblem(t *testing.T) {
	const problem = "a <b> & \"c\"\n\x1b[31mred"
	var text bytes.Buffer
	report := &Report{Scenarios: []Result{{Name: "good", Passed: true}, {Name: "bad", Problems: []string{problem}}}}
	if err := report.JUnit(&text); err != nil {
		t.Fatal(err)
	}
	type testCase struct {
		Name    string `xml:"name,attr"`
		Failure string `xml:"failure"`
	}
	type suite struct {
		Tests    int        `xml:"tests,attr"`
		Failures int        `xml:"failures,attr"`
		Cases    []testCase `xml:"testcase"`
	}
	var got suite
	want := suite{2, 1, []testCase{{"good", ""}, {"bad", strings.ReplaceAll(problem, "\x1b", "\uFFFD")}}}
	if err := xml.Unmarshal(text.Bytes(), &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v from\n%s", got, err, &text)
	}
}
