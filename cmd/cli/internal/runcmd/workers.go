package runcmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
)

// askTimeout bounds PyTorch's import, which can take minutes on a cold network disk.
const askTimeout = 5 * time.Minute

// deviceModules are the PyTorch modules that count the devices which a value of --workers names.
var deviceModules = map[string]string{"auto": "accelerator", "gpu": "cuda", "xpu": "xpu"}

// countWorkers reads --workers. Only PyTorch knows which devices the command will see, so it is asked.
func countWorkers(ctx context.Context, value string, command []string) (int, error) {
	if n, err := strconv.Atoi(value); err == nil {
		return n, nil
	} else if value == "cpu" {
		return runtime.NumCPU(), nil
	} else if deviceModules[value] == "" {
		return 0, fmt.Errorf("--workers is %q; want a number, or cpu, gpu, xpu or auto for one on each such device", value)
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	// The module for any accelerator came with PyTorch 2.6.
	code := fmt.Sprintf("import torch; print('', getattr(torch, %q, torch.cuda).device_count(), end='')", deviceModules[value])
	output, err := exec.CommandContext(ctx, python(command), "-c", code).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%w: %s", err, strings.TrimSpace(string(exit.Stderr)))
	}
	n := 0
	if err == nil {
		n, err = strconv.Atoi(string(output[strings.LastIndex(string(output), " ")+1:]))
	}
	switch {
	case err != nil:
		return 0, fmt.Errorf("--workers is %s, but the PyTorch of %s cannot count the devices; give a number: %w", value, python(command), err)
	case n == 0 && value == "auto":
		return runtime.NumCPU(), nil
	case n == 0:
		return 0, fmt.Errorf("--workers is %s, but PyTorch sees no such device; give a number, or cpu", value)
	}
	return n, nil
}

// python returns the command's interpreter, or else torchrun's PYTHON_EXEC, or else the one on the PATH.
func python(command []string) string {
	if len(command) > 0 && strings.HasPrefix(filepath.Base(command[0]), "python") && !strings.HasSuffix(command[0], ".py") {
		return command[0]
	} else if named := os.Getenv("PYTHON_EXEC"); named != "" {
		return named
	} else if _, err := exec.LookPath("python"); err != nil {
		return "python3"
	}
	return "python"
}

// scriptName returns the name of a command's Python script, or else of its program.
func scriptName(command []string) string {
	script := slices.IndexFunc(command, func(arg string) bool { return strings.HasSuffix(arg, ".py") })
	return strings.TrimSuffix(filepath.Base(command[max(script, 0)]), ".py")
}
