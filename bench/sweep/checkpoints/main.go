// Command checkpoints times checkpoints on inputs that nothing was tuned to, and prints Markdown tables.
//
//	go run ./bench/sweep/checkpoints WAYPOST DIR [states|commands|bucket|crowd|large|throng]...
//
// WAYPOST is the binary, and DIR a folder on the disk to measure. With no part named, it runs the
// first four. large needs 8 GB of memory and of disk.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/waypost/waypost/internal/ckptbench"
	"github.com/waypost/waypost/storage/gcstest"
)

var ctx = context.Background()

// A sweep is one run. Its helpers panic on any error.
type sweep struct {
	binary, dir string
	bucket      *gcstest.Server
}

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: checkpoints WAYPOST DIR [states|commands|bucket|crowd|large|throng]...")
	}
	s := sweep{binary: os.Args[1], dir: must(os.MkdirTemp(os.Args[2], "waypost-sweep-")), bucket: gcstest.New()}
	defer os.RemoveAll(s.dir)
	defer s.bucket.Close()
	check(os.Setenv(gcstest.HostVariable, s.bucket.Host()))
	parts := map[string]func(){"states": s.states, "commands": s.commands, "bucket": s.remote, "crowd": s.crowd, "large": s.large, "throng": s.throng}
	names := os.Args[3:]
	if len(names) == 0 {
		names = []string{"states", "commands", "bucket", "crowd"}
	}
	for _, name := range names {
		if parts[name] == nil {
			log.Panicf("there is no part %q", name)
		}
		parts[name]()
	}
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func timed(do func()) float64 {
	start := time.Now()
	do()
	return time.Since(start).Seconds()
}

// waypost runs the binary, and returns its standard output.
func (s *sweep) waypost(args ...string) []byte {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, s.binary, args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil && !strings.Contains(string(output), " among ") {
		log.Panicf("%v: %v: %s", args, err, &stderr)
	}
	return output
}

func heading(title string, columns ...string) {
	fmt.Printf("\n### %s\n\n| %s |\n|%s\n", title, strings.Join(columns, " | "), strings.Repeat(" --- |", len(columns)))
}

func row(name string, cells ...any) {
	for _, cell := range cells {
		if seconds, ok := cell.(float64); ok {
			cell = fmt.Sprintf("%.3g", seconds)
		}
		name += fmt.Sprint(" | ", cell)
	}
	fmt.Printf("| %s |\n", name)
}

// states times the Go library between processes, beside the hardware.
func (s *sweep) states() {
	heading("Checkpoints of other states, seconds", "State and workers", "Stall", "Raw copy", "First stall", "Save", "Raw write",
		"Load", "Resharded", "Cold load", "Raw read")
	for _, c := range []string{
		"tiny 2", "huge 2", "many 2", "swarm 2", "bf16 2", "bf16 1", "bf16 3", "bf16 8", "bf16 2 --compress", "odd 2", "odd 3", "odd 8",
	} {
		var r ckptbench.Result
		fields := strings.Fields(c)
		args := append([]string{"bench", "checkpoint", "--json", "--dir", s.dir, "--state", fields[0], "--workers"}, fields[1:]...)
		check(json.Unmarshal(s.waypost(args...), &r))
		row(c, r.Stall, r.RawCopy, r.StallFirst, r.Save, r.RawWrite, r.Load, r.Reshard, r.LoadCold, r.RawRead)
	}
}
