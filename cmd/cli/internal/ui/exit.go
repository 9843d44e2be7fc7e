// Package ui holds what all commands share: exit codes, JSON and table output, progress bars.
package ui

import (
	"errors"
	"fmt"

	"github.com/waypost/waypost/internal/exitcode"
)

type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string { return e.err.Error() }
func (e exitError) Unwrap() error { return e.err }

// WithCode gives err an exit code.
func WithCode(code int, err error) error { return exitError{code, err} }

// Usage marks err as the user's mistake in a command line or a job file.
func Usage(err error) error { return exitError{exitcode.Usage, err} }

// Usagef formats a Usage error.
func Usagef(format string, args ...any) error { return Usage(fmt.Errorf(format, args...)) }

// Exit ends a command that has said all there is to say, with the given code.
func Exit(code int) error { return exitError{code, errors.New("")} }

// ExitCode returns the exit code for a command's error.
func ExitCode(err error) int {
	if exit, ok := errors.AsType[exitError](err); ok {
		return exit.code
	}
	return exitcode.Failed
}
