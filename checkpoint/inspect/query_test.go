package inspect_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/inspect"
)

var (
	now     = time.Date(2027, 1, 10, 0, 0, 0, 0, time.UTC)
	listing = []checkpoint.Info{
		{Step: 1, Time: now.Add(-72 * time.Hour), Reason: "import", Pinned: true},
		{Step: 2, Time: now.Add(-3 * time.Hour), Reason: "interval", Metrics: map[string]checkpoint.Metric{"loss": 3, "step": 9}},
		{Step: 3, Time: now.Add(-time.Hour), Reason: "interval", Metrics: map[string]checkpoint.Metric{"loss": checkpoint.Metric(math.NaN())}},
		{Step: 4, Time: now, Reason: "final", Bytes: 10, Metrics: map[string]checkpoint.Metric{"loss": -1}},
		{Step: 5, Problem: "its manifest is damaged"},
	}
)

func TestQuery(t *testing.T) {
	where := func(conditions ...string) inspect.Query { return inspect.Query{Where: conditions} }
	for _, c := range []struct {
		query inspect.Query
		want  string
	}{
		{inspect.Query{}, "[1 2 3 4 5]"},
		{inspect.Query{Reverse: true, Limit: 2}, "[5 4]"},
		{where("step>1", " step <= 3 "), "[2 3]"},
		{where("age<2h"), "[3 4]"},
		{where("age>=2.5d"), "[1]"},
		{where("reason=interval"), "[2 3]"},
		{where("pinned==true"), "[1]"},
		{where("bytes>0"), "[4]"},
		{where("loss!=3"), "[4]"},
		{where("metric:step=9"), "[2]"},
		{inspect.Query{Sort: "loss"}, "[4 2 1 3 5]"},
		{inspect.Query{Sort: "loss", Reverse: true}, "[2 4 5 3 1]"},
		{inspect.Query{Sort: "age"}, "[4 3 2 1 5]"},
		{inspect.Query{Sort: "reason", Limit: 3}, "[5 4 1]"},
		{where("step"), "error"},
		{where("step>x"), "error"},
		{where("loss<NaN"), "error"},
		{where("accuracy>1"), "error"},
	} {
		got := "error"
		if infos, err := c.query.Apply(listing, now); err == nil {
			var steps []int64
			for _, info := range infos {
				steps = append(steps, info.Step)
			}
			got = fmt.Sprint(steps)
		}
		if got != c.want {
			t.Errorf("%+v: got %s, want %s", c.query, got, c.want)
		}
	}
}

func FuzzQuery(f *testing.F) {
	f.Add("loss<2.5", "age")
	f.Add("age>=1d", "metric:step")
	f.Fuzz(func(t *testing.T, condition, field string) {
		infos, _ := inspect.Query{Where: []string{condition}, Sort: field}.Apply(listing, now)
		if len(infos) > len(listing) || listing[0].Step != 1 || listing[4].Step != 5 {
			t.Fatal("the listing was changed")
		}
	})
}

func ExampleQuery() {
	infos := []checkpoint.Info{ // from checkpoint.List
		{Step: 100, Metrics: map[string]checkpoint.Metric{"loss": 2.4}},
		{Step: 200, Metrics: map[string]checkpoint.Metric{"loss": 2.1}},
		{Step: 300, Metrics: map[string]checkpoint.Metric{"loss": 2.2}},
	}
	best, _ := inspect.Query{Where: []string{"step>100"}, Sort: "loss", Limit: 1}.Apply(infos, time.Now())
	fmt.Println(best[0].Step)
	// Output: 200
}
