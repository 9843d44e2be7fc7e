// Package inspect answers questions about checkpoints: which ones match a query, what one holds
// and on which ranks, and how two differ.
package inspect

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/waypost/waypost/checkpoint"
)

// A Query filters and orders a listing. The zero Query keeps it as it is.
type Query struct {
	// Where holds conditions that must all be true, each a field, an operator (<, <=, =, !=, >=, >)
	// and a value: "step>=100", "age<2h", "reason=preemption", "pinned=true", "loss<2.5".
	//
	// The fields are step, age, bytes, reason, pinned and finite. Any other name is a metric, as is
	// any name after "metric:". A checkpoint that lacks the metric, or has NaN, meets no condition.
	Where []string
	// Sort is a field to order by, lowest first. Checkpoints without a value come last either way.
	Sort    string
	Reverse bool
	// Limit, if positive, keeps only the first so many.
	Limit int
}

// A field's value in one checkpoint. A number that is NaN is unknown.
type value struct {
	number float64
	text   string
}

func (v value) compare(other value) int {
	return cmp.Or(cmp.Compare(v.number, other.number), strings.Compare(v.text, other.text))
}

type field struct {
	get   func(checkpoint.Info) value
	parse func(string) (value, error)
}

func number(n float64, err error) (value, error) { return value{number: n}, err }

func truth(b bool) value {
	if b {
		return value{number: 1}
	}
	return value{}
}

func parseNumber(text string) (value, error) { return number(strconv.ParseFloat(text, 64)) }

func parseTruth(text string) (value, error) {
	b, err := strconv.ParseBool(text)
	return truth(b), err
}

// parseAge reads a Go duration, or days as in "7d".
func parseAge(text string) (value, error) {
	if days, ok := strings.CutSuffix(text, "d"); ok {
		n, err := strconv.ParseFloat(days, 64)
		return number(n*24*60*60, err)
	}
	age, err := time.ParseDuration(text)
	return number(age.Seconds(), err)
}

func lookUp(name string, now time.Time) (f field, isMetric bool) {
	switch name {
	case "step":
		return field{func(c checkpoint.Info) value { return value{number: float64(c.Step)} }, parseNumber}, false
	case "bytes":
		return field{func(c checkpoint.Info) value { return value{number: float64(c.Bytes)} }, parseNumber}, false
	case "age":
		return field{func(c checkpoint.Info) value {
			if c.Time.IsZero() {
				return value{number: math.NaN()}
			}
			return value{number: now.Sub(c.Time).Seconds()}
		}, parseAge}, false
	case "reason":
		return field{
			func(c checkpoint.Info) value { return value{text: c.Reason} },
			func(text string) (value, error) { return value{text: text}, nil },
		}, false
	case "pinned":
		return field{func(c checkpoint.Info) value { return truth(c.Pinned) }, parseTruth}, false
	case "finite":
		return field{func(c checkpoint.Info) value { return truth(c.Finite) }, parseTruth}, false
	}
	return field{func(c checkpoint.Info) value {
		if metric, has := c.Metrics[strings.TrimPrefix(name, "metric:")]; has {
			return value{number: float64(metric)}
		}
		return value{number: math.NaN()}
	}, parseNumber}, true
}

// find is lookUp, but refuses a metric that none of a listing's checkpoints has: it is likely a typo.
func find(name string, infos []checkpoint.Info, now time.Time) (field, error) {
	f, isMetric := lookUp(name, now)
	known := map[string]bool{}
	for _, info := range infos {
		for metric := range info.Metrics {
			known[metric] = true
		}
	}
	if isMetric && len(infos) > 0 && !known[strings.TrimPrefix(name, "metric:")] {
		names := append([]string{"step", "age", "bytes", "reason", "pinned", "finite"}, slices.Sorted(maps.Keys(known))...)
		return f, fmt.Errorf("no checkpoint has %q; there are %s", name, strings.Join(names, ", "))
	}
	return f, nil
}

var conditionPattern = regexp.MustCompile(`^\s*([^<>=!]+?)\s*(<=|>=|!=|==|<|>|=)\s*(.*?)\s*$`)

// accepted gives, for each operator, whether less, equal and greater meet it.
var accepted = map[string][3]bool{
	"<": {true, false, false}, "<=": {true, true, false}, "=": {false, true, false}, "==": {false, true, false},
	"!=": {true, false, true}, ">=": {false, true, true}, ">": {false, false, true},
}

// Apply returns the checkpoints that the query selects, with ages counted up to now.
// Its errors are mistakes in the query.
func (q Query) Apply(infos []checkpoint.Info, now time.Time) ([]checkpoint.Info, error) {
	selected := append([]checkpoint.Info{}, infos...)
	for _, condition := range q.Where {
		parts := conditionPattern.FindStringSubmatch(condition)
		if parts == nil {
			return nil, fmt.Errorf("%q is not a condition such as step>=100, age<2h, reason=final or loss<2.5", condition)
		}
		f, err := find(parts[1], infos, now)
		if err != nil {
			return nil, err
		}
		want, err := f.parse(parts[3])
		if err != nil || math.IsNaN(want.number) {
			return nil, fmt.Errorf("%q: %s cannot be %q", condition, parts[1], parts[3])
		}
		selected = slices.DeleteFunc(selected, func(c checkpoint.Info) bool {
			got := f.get(c)
			return math.IsNaN(got.number) || !accepted[parts[2]][got.compare(want)+1]
		})
	}
	if q.Reverse {
		slices.Reverse(selected)
	}
	if q.Sort != "" {
		f, err := find(q.Sort, infos, now)
		if err != nil {
			return nil, err
		}
		slices.SortStableFunc(selected, func(a, b checkpoint.Info) int {
			x, y := f.get(a), f.get(b)
			// cmp puts NaN first, so comparing the other way round also puts it last.
			if q.Reverse || math.IsNaN(x.number) || math.IsNaN(y.number) {
				return y.compare(x)
			}
			return x.compare(y)
		})
	}
	if q.Limit > 0 {
		selected = selected[:min(q.Limit, len(selected))]
	}
	return selected, nil
}
