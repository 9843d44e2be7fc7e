package job

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const sample = `# A job.
model: {layers: 2, dropout: 0.1}
data:
  files: [book.txt, /data/more.txt, gs://bucket/x.txt]
  shuffle: false
train: {steps: 1000, seed: 18446744073709551615}
optimizer:
  name: sgd
  lr: 3e-4
  betas: [0.8, 0.9]
mesh: {device_memory: 2GiB}
checkpoint: {interval: 5m}
timeouts:
`

func read(t *testing.T, dir, text string) (*Job, error) {
	t.Helper()
	path := filepath.Join(dir, "job.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	j := Default()
	if err := j.ReadFile(path); err != nil {
		return nil, err
	}
	return j, j.Check()
}

func TestFileAsPeopleSaveIt(t *testing.T) {
	dir := t.TempDir()
	want := Default()
	want.Model.Layers, want.Model.Dropout = 2, 0.1
	want.Data.Files = []Path{Path(filepath.Join(dir, "book.txt")), "/data/more.txt", "gs://bucket/x.txt"}
	want.Data.Shuffle = false
	want.Train.Steps, want.Train.Seed = 1000, 1<<64-1
	want.Optimizer.Name, want.Optimizer.LR, want.Optimizer.Betas = "sgd", 3e-4, [2]float64{0.8, 0.9}
	want.Mesh.DeviceMemory = 2 << 30
	want.Checkpoint.Interval = 5 * time.Minute

	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	for name, text := range map[string]string{
		"clean":           sample,
		"bom":             "\ufeff" + sample,
		"utf-16":          utf16,
		"crlf":            strings.ReplaceAll(sample, "\n", "\r\n"),
		"trailing spaces": strings.ReplaceAll(sample, "\n", "  \n"),
		"document marks":  "---\n" + sample + "...\n",
		"letter case":     strings.NewReplacer("model", "Model", "sgd", "SGD", "lr", "LR", "false", "No").Replace(sample),
		"spellings":       strings.NewReplacer("1000", "1e3", "3e-4", `"0.0003"`, "2GiB", "2 gib", "device_memory", "device-memory").Replace(sample),
		"tabs":            strings.ReplaceAll(sample, "\n  ", "\n\t") + "\t\n\t# The end.\n",
		"tab on no key":   sample + "\t\n \t# The end.\n",
		"cr":              strings.ReplaceAll(sample, "\n", "\r"),
		"as in Python":    strings.NewReplacer("[0.8, 0.9]", "(0.8, 0.9)", "3e-4", "3e-4,", "1000", "1_000", "layers: 2", "layers: 2.0").Replace(sample),
		"words":           strings.NewReplacer("5m", "5 Minutes", "layers", "arch: GPT-2, layers").Replace(sample),
		"leading zero":    strings.Replace(sample, "1000", "01000", 1),
	} {
		got, err := read(t, dir, text)
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		if got.origin = nil; !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\n got %+v\nwant %+v", name, got, want)
		}
	}
}

func TestBadFile(t *testing.T) {
	const data = "data: {format: synthetic}\n"
	for text, want := range map[string]string{
		data + "train:\n  stesp: 3":                     `job.yaml:3: unknown key "train.stesp"; did you mean train.steps?`,
		data + "trian: {steps: 3}":                      `job.yaml:2: unknown key "trian"; did you mean train?`,
		data + "train: {lr: 3}":                         "did you mean optimizer.lr?",
		data + "steps: 3":                               "did you mean train.steps?",
		data + "optimizer: {learning_rate: 3}":          "did you mean optimizer.lr?",
		data + "mesh: {pipeline: 3}":                    "mesh has data, fsdp, tensor, workers, device_memory",
		data + "optimizer: sgd":                         "optimizer is a section, not a key; did you mean optimizer.name?",
		data + "mesh: 2":                                "mesh is a section, not a key; mesh has data, fsdp",
		data + "model:\n  layers = 2":                   "job.yaml:2: model is a section, not a key; write each key with a colon",
		data + "model:\n  layers: 2\n   heads: 2":       "indent a section's keys alike",
		data + "model:\n  layers: 2\n\theads: 2":        "job.yaml:4: bad YAML: the file is indented with both tabs and spaces",
		data + "model:\n  num_hidden_layers: 2":         `job.yaml:3: unknown key "model.num_hidden_layers"; did you mean model.layers?`,
		data + "train: {batchSize: 2}":                  "did you mean train.batch?",
		data + "training: {steps: 2}":                   "did you mean train?",
		data + "output_dir: run":                        "did you mean --out?",
		data + "base: 1":                                "the sections are model, data,",
		data + "model.layers: x":                        "job.yaml:2: model.layers: want a number",
		data + "train: {steps: 10,000}":                 "job.yaml:2: a comma before 000 ends the value",
		data + "checkpoint: {every: 10m}":               "checkpoint.interval takes a time",
		data + "train: {steps: many}":                   `job.yaml:2: train.steps: want a number`,
		data + "train:\n  steps:\u00a03\n  batch: 2":    "no-break spaces",
		data + "train: {steps: 2.5}":                    "want a whole number",
		data + "train:\n  steps:":                       "has no value",
		data + "train: {steps: [1]}":                    "single value",
		data + "train: {steps: 1, Steps: 2}":            "already set",
		data + "train: {steps: 1}\ntrain: {batch: 2}":   "job.yaml:3: bad YAML",
		data + "train: {seed: -1}":                      "train.seed: want a whole number from 0",
		data + "train: {batch: 4, micro_batch: 8}":      "job.yaml:2: train.micro_batch (8) is larger than train.batch (4)",
		data + "optimizer:\n  lr: 0,001":                `got "0,001"`,
		data + "optimizer: {lr: .nan}":                  "want a number",
		data + "optimizer: {name: adam}":                "want adamw or sgd",
		data + "optimizer: {betas: [0.9, 1]}":           "less than 1",
		data + "optimizer: {betas: 0.9}":                "list of 2",
		data + "mesh: {fsdp: 0}":                        "mesh.fsdp: want at least 1",
		data + "mesh: {workers: 3}":                     "each worker needs a device",
		data + "mesh: {data: 65536, fsdp: 2}":           "the limit is 65536",
		data + "mesh:\n  device_memory: 1,5GB":          "want a size",
		data + "model: {heads: 5}":                      "multiple of model.heads",
		data + "checkpoint: {interval: 30}":             "with a unit",
		data + "---\n" + data:                           "2 YAML documents",
		data + "train: " + strings.Repeat("[", 100_000): "brackets",
		"":                                    "no training data",
		"It was a dark night.":                "training data goes in --data",
		"data: {files: tokens.bin}":           "looks like a token file",
		"data: {files: a, format: synthetic}": "reads no files",
	} {
		if _, err := read(t, t.TempDir(), text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", text, err, want)
		}
	}
}

func TestOtherNamesAreUnambiguous(t *testing.T) {
	for ours, theirs := range otherNames {
		if !slices.Contains(keys, ours) && namesIn(ours) == nil && ours != "--out" {
			t.Errorf("%s is no key", ours)
		}
		for name := range strings.FieldsSeq(theirs) {
			for other, names := range otherNames {
				if other != ours && slices.Contains(strings.Fields(names), name) {
					t.Errorf("%s stands for both %s and %s", name, ours, other)
				}
			}
		}
	}
}

func TestSet(t *testing.T) {
	j := Default()
	for _, assignment := range []string{"optimizer.betas=0.5,0.6", "data.files=/a: b #c.txt", " Train.Batch = 4"} {
		if err := j.Set(assignment); err != nil {
			t.Fatal(err)
		}
	}
	if err := j.Check(); err != nil {
		t.Fatal(err)
	}
	if j.Optimizer.Betas != [2]float64{0.5, 0.6} || j.Data.Files[0] != "/a: b #c.txt" || j.Train.MicroBatch != 4 {
		t.Errorf("got %+v", j)
	}
	if !j.Given("train.batch") || j.Given("train.micro_batch") {
		t.Error("Given does not follow Set")
	}
	if err := j.Set("data.files=[/a, /b]"); err != nil || len(j.Data.Files) != 2 {
		t.Errorf("a list gave %v, %v", j.Data.Files, err)
	}
	if err := j.Set("train.steps"); err == nil {
		t.Error("an override with no value was accepted")
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Add("a: &x {steps: 1}\ntrain: *x")
	f.Fuzz(func(t *testing.T, text string) {
		j := Default()
		if j.parse("job.yaml", []byte(text)) == nil && j.Check() == nil && (j.Mesh.Devices() < 1 || j.Train.MicroBatch < 1) {
			t.Errorf("accepted %+v", j)
		}
	})
}

func TestPatterns(t *testing.T) {
	j := Default()
	if err := j.Set("train.freeze=[h.1, '*.[2-3]', !*.bias]"); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]bool{"h.1": true, "h.1.w": true, "h.10.w": false, "a.h.3.w": true, "h.2.bias": false, "w": false} {
		if j.Train.Freeze.Match(name) != want {
			t.Errorf("%s: want %v", name, want)
		}
	}
	for _, list := range []string{"[*.wte]", "\n  - !*.wte"} {
		if err := j.parse("job.yaml", []byte("train:\n freeze: "+list)); err == nil || !strings.Contains(err.Error(), "put quotes") {
			t.Errorf("%s: got %v", list, err)
		}
	}
}

func TestTextGivenAsTheJobFile(t *testing.T) {
	err := Default().parse("book.txt", []byte("Chapter 1\n\nHe said: no: never\n"))
	if err == nil || !strings.Contains(err.Error(), "goes in --data") {
		t.Errorf("got %v", err)
	}
}
