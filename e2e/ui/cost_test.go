package ui_test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
	"github.com/waypost/waypost/internal/trace"
)

// BenchmarkProfiling compares the steps of the default job that are captured with those in between.
func BenchmarkProfiling(b *testing.B) {
	const window = 15
	job := jobtest.Start(b, "train", "--json", "--job=bench", "--out", jobtest.Out(b),
		"--set=data.format=synthetic", "--set=train.steps=1e9", "--set=checkpoint.every=0")
	job.Await("step", jobtest.From(window))
	var on, off []float64
	seconds := func(first int64) (list []float64) {
		job.Await("step", jobtest.From(first+window-1))
		for _, e := range job.Events("step")[first-1:][:window] {
			list = append(list, e.Seconds)
		}
		return list
	}
	for b.Loop() {
		var result struct{ Report trace.Report }
		printed := jobtest.Run(b, 0, "profile", "--job=bench", "--json", fmt.Sprint("--steps=", window), "--output", filepath.Join(b.TempDir(), "trace.json")).Stdout()
		check(b, json.Unmarshal([]byte(printed), &result))
		on = append(on, seconds(result.Report.First)...)
		off = append(off, seconds(job.Last("step").Step+2)...)
	}
	median := func(list []float64) float64 { return slices.Sorted(slices.Values(list))[len(list)/2] }
	b.ReportMetric(1e3*median(off), "ms/step")
	b.ReportMetric(100*(median(on)/median(off)-1), "%slower")
}
