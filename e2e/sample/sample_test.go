// Package sample_test trains models and samples from them, through the command line.
package sample_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
)

func TestMain(m *testing.M) { jobtest.Main(m) }

const verse = "the quick brown fox jumps over the lazy dog. "

// recite trains a model of bytes until it knows the verse.
func recite(t *testing.T, changes ...string) (out string) {
	out, book := jobtest.Out(t), filepath.Join(t.TempDir(), "book.txt")
	if err := os.WriteFile(book, []byte(strings.Repeat(verse, 300)), 0o644); err != nil {
		t.Fatal(err)
	}
	jobtest.Run(t, 0, jobtest.Tiny(out, append([]string{
		"--data=" + book, "data.format=text", "model.vocab=256", "model.width=32", "model.heads=4", "model.context=80", "model.dropout=0",
		"train.batch=4", "train.steps=200", "optimizer.lr=0.005", "mesh.data=1",
	}, changes...)...)...)
	return out
}

type result struct {
	Text, End string
	Tokens    []int32
}

func results(t *testing.T, cmd *exec.Cmd) []result {
	t.Helper()
	var report struct{ Samples []result }
	cmd.Stderr = t.Output()
	output, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(output, &report)
	}
	if err != nil {
		t.Fatalf("%v: %v", cmd.Args, err)
	}
	return report.Samples
}

func sample(t *testing.T, args ...string) []result {
	t.Helper()
	return results(t, exec.CommandContext(t.Context(), "waypost", append([]string{"sample", "--json"}, args...)...))
}

func export(t *testing.T, out string) (folder string) {
	folder = filepath.Join(t.TempDir(), "model")
	jobtest.Run(t, 0, "ckpt", "export", out, folder)
	return folder
}

func TestRecitesFromAnyMeshAndFromItsExport(t *testing.T) {
	out := recite(t, "model.arch=llama", "model.kv_heads=2", "mesh.fsdp=2", "mesh.tensor=2", "mesh.workers=1")
	folder := export(t, out)
	for _, ref := range []string{out, out + "@200", folder} {
		got := jobtest.Run(t, 0, "sample", ref, "--prompt=the quick", "--prompt=over the l", "--temperature=0", "--tokens=11").Stdout()
		if want := "the quick brown fox \n---\nover the lazy dog. th"; strings.TrimSpace(got) != want {
			t.Errorf("%s gives %q, want %q", ref, got, want)
		}
	}

	batch := sample(t, out, "--temperature=3", "--seed=1", "--prompt=a, b", "--prompt=the")
	if alone := sample(t, out, "--temperature=3", "--seed=1", "--prompt=the")[0]; !reflect.DeepEqual(alone, batch[1]) || len(alone.Tokens) != 77 || alone.End != "context" {
		t.Errorf("got %v alone, and %v in a batch", alone, batch[1])
	}
	jobtest.Run(t, 0, "sample", out, "--prompt=the").Says("after 77 new tokens")
	jobtest.Run(t, 2, "sample", out, "--prompt=the", "--tokens=78").Says("context is 80", "to 77")
	jobtest.Run(t, 2, "sample", out, "--prompt", verse+verse).Says("90 tokens", "context of 80")
	jobtest.Run(t, 2, "sample", out, "--prompt=the", "--ids").Says(`"the" is no token id`)
	jobtest.Run(t, 2, "sample", out).Says("--prompt is missing")
	jobtest.Run(t, 1, "sample", t.TempDir(), "--prompt=the").Says("no checkpoint")

	path := filepath.Join(folder, "config.json")
	config, _ := os.ReadFile(path)
	for _, end := range []string{"32", "[0, 32]"} {
		if err := os.WriteFile(path, []byte(strings.Replace(string(config), `"eos_token_id": null`, `"eos_token_id": `+end, 1)), 0o644); err != nil {
			t.Fatal(err)
		}
		args := []string{folder, "--ids", "--prompt", fmt.Sprintf("%d", []byte("the qui")), "--top-k=1", "--tokens=5"}
		if got, want := append(sample(t, args...), sample(t, append(args, "--ignore-eos")...)...), []result{
			{"", "stop", []int32("ck ")}, {"", "length", []int32("ck br")},
		}; !reflect.DeepEqual(got, want) {
			t.Errorf("with the end %s: got %v, want %v", end, got, want)
		}
	}
}

// The model is large enough for every kind of layer to be shared out.
func TestThreadsChangeNoBitOfTraining(t *testing.T) {
	for _, arch := range []string{"gpt2", "llama"} {
		var outs []string
		for _, cores := range []string{"1", "5"} {
			t.Setenv("GOMAXPROCS", cores)
			outs = append(outs, jobtest.Out(t))
			jobtest.Run(t, 0, jobtest.Tiny(outs[len(outs)-1], "model.arch="+arch, "model.width=136", "model.context=130", "train.batch=3", "train.steps=2", "mesh.data=1")...)
		}
		jobtest.Run(t, 0, "ckpt", "diff", outs[0], outs[1])
	}
}
