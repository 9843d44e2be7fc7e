package probe

import (
	"context"
	"net"
	"net/http"
	"syscall"

	"google.golang.org/api/googleapi"

	"github.com/waypost/waypost/internal/tap"
)

// Drill makes a call, unless a drill has started this process and wants it to fail.
func Drill(ctx context.Context, op tap.Op, path string, run func() error) error {
	if !tap.Active() {
		return run()
	}
	answer, err := tap.Ask(ctx, tap.Question{Op: op, Path: path})
	if err == nil && (answer == tap.Answer{} || answer.After) {
		err = run()
	}
	switch {
	case err != nil:
		return err
	case answer.Status != 0:
		return &googleapi.Error{Code: answer.Status, Message: http.StatusText(answer.Status)}
	case answer.Errno == syscall.ECONNRESET:
		return &net.OpError{Op: "read", Net: "tcp", Err: answer.Errno}
	case answer.Errno != 0:
		return answer.Errno
	}
	return nil
}
