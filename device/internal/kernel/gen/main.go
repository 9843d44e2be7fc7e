// Command gen writes the assembly kernels. One description serves AVX2, AVX-512 and
// NEON, and all perform the same operations on each element in the same order, so
// they give the same bits. It is a module of its own to keep avo out of waypost's
// dependencies.
package main

import (
	"flag"
	"fmt"
	"go/format"
	"log"
	"os"
	"regexp"
	"strings"

	"github.com/mmcloughlin/avo/build"
)

var (
	isa = flag.String("isa", "", "AVX2, AVX512 or NEON")

	width int             // float32 lanes in a register
	table strings.Builder // the fields of the kernel.Set
)

func main() {
	flag.Parse()
	if width = map[string]int{"NEON": 4, "AVX2": 8, "AVX512": 16}[*isa]; width == 0 {
		log.Fatalf("unknown -isa %q", *isa)
	}
	tiles()
	pack()
	transpose()
	elementwise()
	sum()
	dropout()
	optimizers()
	sumSquares()
	layerNorm()
	layerNormBackward()
	rmsNorm()
	swiGLU()
	rotate()
	softmax()
	columnSoftmax()
	columnSoftmaxBackward()
	build.Generate()

	// avo does not spill: short of registers, it takes those that only AVX-512 has.
	path, assembly := output("out")
	if r := regexp.MustCompile(`\b[XY](1[6-9]|[23]\d)\b`).Find(assembly); r != nil && *isa == "AVX2" {
		log.Fatalf("an AVX2 kernel uses %s", r)
	}
	if neon() {
		if err := os.WriteFile(path, lower(assembly), 0o644); err != nil {
			log.Fatal(err)
		}
	}
	path, stubs := output("stubs")
	stubs, err := format.Source(fmt.Appendf(stubs, "\nvar set%s = Set{\nName: %q,\nWidth: %d,\n%s}\n",
		*isa, strings.ToLower(*isa), width, &table))
	if err == nil {
		err = os.WriteFile(path, stubs, 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// output reads back the file that avo wrote for a flag.
func output(name string) (path string, data []byte) {
	path = flag.Lookup(name).Value.String()
	data, err := os.ReadFile(path)
	if err != nil {
		log.Fatal(err)
	}
	return path, data
}

// function emits one function and returns its name.
func function(name, signature string, body func()) string {
	name = strings.ToLower(*isa) + name
	build.TEXT(name, build.NOSPLIT, signature)
	build.Pragma("noescape")
	labels = 0
	body()
	if !neon() {
		build.VZEROUPPER()
	}
	build.RET()
	return name
}

// kernel emits the function for a field of kernel.Set.
func kernel(field, signature string, body func()) {
	fmt.Fprintf(&table, "%s: %s,\n", field, function(field, signature, body))
}
