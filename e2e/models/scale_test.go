package models_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
	"github.com/waypost/waypost/trainer"
)

func TestFiveThousandParameterTensors(t *testing.T) {
	out, deep := jobtest.Out(t), []string{"model.layers=417", "model.width=4", "train.batch=3"}
	jobtest.Run(t, 0, tiny(out, deep, "mesh.fsdp=2", "train.steps=2")...)
	jobtest.Run(t, 0, tiny(out, deep, "mesh.data=1", "mesh.fsdp=3", "train.steps=3")...)
	jobtest.Undisturbed(t, out, 3, deep...)
}

func TestModelTooBigForItsDevicesNamesAMeshThatFits(t *testing.T) {
	out, big := jobtest.Out(t), []string{"model.layers=8", "model.width=128", "mesh.device_memory=16MiB", "train.steps=1"}
	refused := jobtest.Run(t, 2, tiny(out, big)...).Says("MiB needed, 16 MiB available", "the largest buffers are optimizer state (")
	if _, err := os.Stat(out); err == nil || len(refused.Events("step")) > 0 {
		t.Error("the job began")
	}
	_, mends, _ := strings.Cut(refused.Stderr(), "would fit with ")
	mesh, _, _ := strings.Cut(mends, ", or with ")
	if mesh != "mesh.data=1 and mesh.fsdp=2" {
		t.Errorf("the suggestion is %q", mesh)
	}
	jobtest.Run(t, 0, tiny(out, big, strings.Split(mesh, " and ")...)...)
}

func TestPlan(t *testing.T) {
	plan := func(code int, args ...string) (report trainer.Report) {
		t.Helper()
		if err := json.Unmarshal([]byte(jobtest.Run(t, code, append(args, "--json")...).Stdout()), &report); err != nil {
			t.Fatal(err)
		}
		return report
	}
	// Hugging Face's defaults describe Llama 7B.
	folder := filepath.Dir(write(t, "config.json", `{"model_type": "llama"}`))
	args := []string{"plan", "--set=model.init=" + folder, "--set=train.batch=4096", "--set=train.micro_batch=1"}
	jobtest.Run(t, 1, args...).Says("out of device memory", "would fit with")
	report := plan(0, append(args, "--nodes=512", "--set=mesh.data=4", "--set=mesh.fsdp=128", "--set=mesh.tensor=8", "--set=train.recompute=true")...)
	devices := 0
	for _, d := range report.Devices {
		devices += d.Count
	}
	if report.Parameters != 6_738_415_616 || devices != 4096 || len(report.Collectives) != 5 {
		t.Errorf("got %+v", report)
	}

	// A device gets the other half of each tensor. The blocks before the last are gathered twice.
	report = plan(0, "plan", "--set=mesh.data=1", "--set=mesh.fsdp=2")
	block := int64(12*128*128 + 13*128)
	for i, want := range []int64{2 * (report.Parameters + 3*block), 2 * report.Parameters} {
		if got := report.Collectives[i]; got.Bytes != want {
			t.Errorf("got %+v, want %d bytes", got, want)
		}
	}
	saved := jobtest.Run(t, 0, "train", "--json", "--out", jobtest.Out(t), "--set=data.format=synthetic", "--set=train.steps=1").Last("checkpoint")
	var actual struct{ Bytes int64 }
	if err := json.Unmarshal([]byte(saved.Line), &actual); err != nil || actual.Bytes < report.Checkpoint || actual.Bytes > report.Checkpoint*101/100 {
		t.Errorf("planned %d bytes, and got %s", report.Checkpoint, saved.Line)
	}
	if text := jobtest.Run(t, 0, "plan").Stdout(); !strings.Contains(text, "reduce-scatter of gradients") {
		t.Errorf("plan printed:\n%s", text)
	}
}
