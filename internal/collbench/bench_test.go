package collbench

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestMain(m *testing.M) {
	if os.Args[len(os.Args)-1] != "worker" {
		os.Exit(m.Run())
	}
	if err := Work(os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func TestRun(t *testing.T) {
	for _, options := range []Options{
		{Operation: AllReduce, Transport: Shm, Workers: 2, PerHost: 1},
		{Operation: ReduceScatter, Transport: TCP, Workers: 3, PerHost: 2},
		{Operation: AllGather, Transport: TCP, Workers: 2, PerHost: 1, Encrypt: true},
		{Operation: AllReduce, Transport: TLSLoop, Workers: 2, PerHost: 1, Encrypt: true},
	} {
		options.Sizes = []int{4100}
		if err := options.Check(); err != nil {
			t.Fatal(err)
		}
		if medians, err := Run(t.Context(), options, []string{os.Args[0], "worker"}); err != nil || len(medians) != 1 || medians[0] <= 0 {
			t.Errorf("%+v: %v, error %v", options, medians, err)
		}
	}
}

func TestBadOptions(t *testing.T) {
	for phrase, change := range map[string]func(*Options){
		"unknown operation": func(o *Options) { o.Operation = "sort" },
		"unknown transport": func(o *Options) { o.Transport = "udp" },
		"1 to 256 workers":  func(o *Options) { o.Workers = 0 },
		"between 2 workers": func(o *Options) { o.Transport = TLSLoop },
		"multiple of 4":     func(o *Options) { o.Sizes = []int{6} },
		"16 GiB":            func(o *Options) { o.Sizes = []int{1 << 40} },
	} {
		options := Options{Operation: AllReduce, Transport: Shm, Workers: 3, PerHost: 1, Sizes: []int{4}}
		change(&options)
		if err := options.Check(); err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got %v, want an error with %q", err, phrase)
		}
	}
}
