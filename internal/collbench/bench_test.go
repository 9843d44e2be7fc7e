package collbench

import (
	"cmp"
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
		{Operation: AllReduce, Type: "bfloat16", Transport: Shm, Workers: 2, PerHost: 1},
		{Operation: ReduceScatter, Type: "int64", Reduction: "min", Transport: TCP, Workers: 3, PerHost: 2},
		{Operation: AllGather, Transport: TCP, Workers: 2, PerHost: 1, Encrypt: true},
		{Operation: Broadcast, Type: "uint8", Transport: Shm, Workers: 3, PerHost: 1},
		{Operation: AllToAll, Type: "float16", Transport: TCP, Workers: 3, PerHost: 1},
		{Operation: AllReduce, Transport: TCPLoop, Workers: 2, PerHost: 1},
		{Operation: AllReduce, Transport: CopyLoop, Workers: 2, PerHost: 1},
		{Operation: AllReduce, Transport: TLSLoop, Workers: 2, PerHost: 1, Encrypt: true},
	} {
		options.Type, options.Reduction = cmp.Or(options.Type, "float32"), cmp.Or(options.Reduction, "sum")
		options.Sizes, options.Calls = []int{24 * 4099}, 10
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
		"unknown operation":  func(o *Options) { o.Operation = "sort" },
		"unknown transport":  func(o *Options) { o.Transport = "udp" },
		"unknown element":    func(o *Options) { o.Type = "complex64" },
		"unknown reduction":  func(o *Options) { o.Reduction = "xor" },
		"1 to 1000000 calls": func(o *Options) { o.Calls = -1 },
		"multiple of 12":     func(o *Options) { o.Operation = AllToAll },
		"1 to 256 workers":   func(o *Options) { o.Workers = 0 },
		"between 2 workers":  func(o *Options) { o.Transport = TLSLoop },
		"multiple of 4":      func(o *Options) { o.Sizes = []int{6} },
		"16 GiB":             func(o *Options) { o.Sizes = []int{1 << 40} },
	} {
		options := Options{Operation: AllReduce, Type: "float32", Reduction: "sum", Transport: Shm, Workers: 3, PerHost: 1, Sizes: []int{4}}
		change(&options)
		if err := options.Check(); err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got %v, want an error with %q", err, phrase)
		}
	}
}
