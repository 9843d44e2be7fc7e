// Jobs times real `waypost train` jobs, and prints one JSON line for each measurement that its
// arguments name. Where there is a target, "target_met" says whether it was. It needs Linux.
//
//	recovery   from a killed worker to caught up, beside torchrun on bench/peers/recovery.py
//	notice     from a notice to its commit
//	readiness  what being ready to recover costs
//	data       loading a terabyte of sparse files, and from a slow bucket
//	life       starting, saving, recovering, stopping and resuming, in several settings
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"maps"
	"os"
	"slices"
	"time"
)

const patience = 5 * time.Minute

var (
	waypost  = flag.String("waypost", "bin/waypost", "the binary")
	torchrun = flag.String("torchrun", "torchrun", "the peer's launcher")
	peer     = flag.String("peer", "bench/peers/recovery.py", "the peer's script")
	scratch  = flag.String("dir", "", "a folder on the disk to measure")
	runs     = flag.Int("runs", 5, "how often to repeat each measurement")
)

// A result is one line of output.
type result map[string]any

func main() {
	flag.Parse()
	measurements := map[string]func(context.Context, string) (result, error){
		"recovery": recovery, "notice": notice, "readiness": readiness, "data": data, "life": life,
	}
	known, names := slices.Sorted(maps.Keys(measurements)), flag.Args()
	if len(names) == 0 {
		names = known
	}
	for _, name := range names {
		if measurements[name] == nil {
			log.Fatalf("no measurement is named %q; there are %v", name, known)
		}
		r, err := measure(measurements[name])
		if err != nil {
			log.Fatalf("%s: %v", name, err)
		}
		r["name"] = name
		_ = json.NewEncoder(os.Stdout).Encode(r)
	}
}

func measure(run func(context.Context, string) (result, error)) (result, error) {
	dir, err := os.MkdirTemp(*scratch, "waypost-bench-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return run(ctx, dir)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
