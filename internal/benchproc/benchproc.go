// Package benchproc runs a benchmark's worker processes. A worker reads its orders as JSON from its
// standard input, writes its result to its standard output, and ends when its parent does.
package benchproc

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
)

// Run starts command, which must call Work, and decodes its result. files become descriptors 3 and up.
func Run(ctx context.Context, command []string, rank int, orders, result any, files ...*os.File) error {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.ExtraFiles, cmd.Stderr = files, &stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	go func() { _ = json.NewEncoder(stdin).Encode(orders) }() // a worker that gets none fails
	output, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("worker %d: %w: %s", rank, err, strings.TrimSpace(stderr.String()))
	}
	return json.Unmarshal(output, result)
}

// Work is a worker process's part of Run. It gives up when stdin ends, as when Run's process dies.
func Work[Orders, Result any](stdin io.Reader, stdout io.Writer, measure func(Orders) (Result, error)) error {
	var orders Orders
	if err := json.NewDecoder(stdin).Decode(&orders); err != nil {
		return fmt.Errorf("read the worker's orders: %w", err)
	}
	done := make(chan error, 2)
	go func() {
		_, _ = io.Copy(io.Discard, stdin)
		done <- errors.New("the benchmark has ended")
	}()
	go func() {
		result, err := measure(orders)
		if err == nil {
			err = json.NewEncoder(stdout).Encode(result)
		}
		done <- err
	}()
	return <-done
}
