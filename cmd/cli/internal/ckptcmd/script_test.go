package ckptcmd_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/cmd/cli"
	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/storage/gcstest"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"waypost": func() { os.Exit(cli.Main(os.Args[1:])) }})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:  "testdata",
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"save": save, "flip": flip, "exits": exits},
		Setup: func(env *testscript.Env) error {
			server := gcstest.New()
			server.Inject(gcstest.Flaky(1, 0.1))
			env.Defer(server.Close)
			env.Setenv(gcstest.HostVariable, server.Host())
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
	})
}

// save OUT STEP REASON LOSS commits a small state on a 2 x 2 x 2 mesh. The step is in its values.
func save(ts *testscript.TestScript, _ bool, args []string) {
	step, err := strconv.Atoi(args[1])
	ts.Check(err)
	loss, err := strconv.ParseFloat(args[3], 64)
	ts.Check(err)
	mesh, err := sharding.ParseMesh("data=2,fsdp=2,tensor=2")
	ts.Check(err)
	filled := func(rank int, layout sharding.Layout, value int, shape ...int) *tensor.Tensor {
		data := make([]float32, layout.Spec.Box(mesh, shape, rank).Elements())
		for i := range data {
			data[i] = float32(value)
		}
		return tensor.Of(data, shape...).With(layout)
	}
	both := sharding.Layout{Kind: sharding.Sharded, Spec: sharding.Spec{{"fsdp"}, {"tensor"}}}
	ranks := checkpoint.Ranks{}
	for rank := range mesh.Size() {
		ranks[rank] = map[string]any{
			"model": map[string]any{
				"fc.weight": filled(rank, both, step, 5, 8),
				"fc.bias":   filled(rank, sharding.Layout{Kind: sharding.Replicated}, 1, 8),
			},
			"optimizer": map[string]any{"momentum": filled(rank, sharding.Shard(0, "fsdp"), 2, 5, 8), "steps": step},
		}
	}
	ctx := context.Background()
	manager, err := checkpoint.NewManager(ctx, ts.MkAbs(args[0]), checkpoint.Options{Mesh: mesh, StartOver: true})
	ts.Check(err)
	_, err = manager.Save(ctx, int64(step), ranks, checkpoint.SaveOptions{
		Reason: args[2], Metrics: map[string]float64{"loss": loss},
		Metadata: map[string]string{"hf_config": "{\"dtype\": \"float32\"}\n"},
	})
	ts.Check(err)
	ts.Check(manager.Close())
}

// flip GLOB changes one bit near the end of each matching file.
func flip(ts *testscript.TestScript, _ bool, args []string) {
	paths, err := filepath.Glob(ts.MkAbs(args[0]))
	if err != nil || len(paths) == 0 {
		ts.Fatalf("nothing matches %s (%v)", args[0], err)
	}
	for _, path := range paths {
		data := []byte(ts.ReadFile(path))
		data[len(data)-5] ^= 1
		ts.Check(os.WriteFile(path, data, 0o600))
	}
}

// exits CODE ARGS... runs `waypost ckpt ARGS...` and checks its exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec("waypost", append([]string{"ckpt"}, args[1:]...)...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("got %v, want exit code %s", err, args[0])
	}
}
