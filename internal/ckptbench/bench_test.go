package ckptbench

import (
	"context"
	"log"
	"os"
	"testing"

	"github.com/waypost/waypost/sharding"
)

func TestMain(m *testing.M) {
	if len(os.Args) != 2 || os.Args[1] != "worker" {
		os.Exit(m.Run())
	}
	if err := Work(os.Stdin, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func TestRun(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("WAYPOST_SCOPE", dir)
	result, err := Run(context.Background(), Options{State: "tiny", Workers: 3, Repeats: 1, Dir: dir}, []string{os.Args[0], "worker"})
	if want := NewState("tiny", 1, 0, false).bytes; err != nil || result.Save <= 0 || result.Bytes < int64(want) {
		t.Fatalf("got %+v, %v; the state has %d bytes", result, err, want)
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

func TestStatesHaveThePeersSizes(t *testing.T) {
	for name, want := range map[string][2]int{
		"gpt2": {444, 3 * 124_439_808}, "many": {10_000, 40_960_000}, "swarm": {100_000, 25_600_000}, "huge": {1, 1 << 28}, "tiny": {4, 2762},
	} {
		got := [2]int{len(states[name]())}
		for _, shape := range states[name]() {
			got[1] += sharding.Elements(shape)
		}
		if got != want {
			t.Errorf("%s has %v tensors and elements, want %v", name, got, want)
		}
	}
}

func TestCheckNoticesAnotherStep(t *testing.T) {
	s := NewState("tiny", 1, 0, true)
	if s.Fill(1); s.Check(1) != nil || s.Check(2) == nil {
		t.Errorf("step 1 gives %v and step 2 gives %v", s.Check(1), s.Check(2))
	}
}
