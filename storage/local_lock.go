package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"syscall"
)

const maxHolder = 4096

func lockedBy(holder string) error {
	if holder == "" {
		holder = "another process"
	}
	return fmt.Errorf("%w by %s", ErrLocked, holder)
}

// localLock is an flock. The file stays after Release: removing it would let two processes lock
// two different files of the same name.
type localLock struct {
	file    *os.File
	release func() error
}

func (s *local) Lock(ctx context.Context, holder string) (_ Lock, err error) {
	defer annotate(&err, "lock", s.root)
	path, err := s.path(ctx, LockName)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(s.root, 0o777); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|syscall.O_NOFOLLOW, 0o666)
	if err != nil {
		return nil, err
	}
	if err := takeLock(file, holder); err != nil {
		_ = file.Close()
		return nil, err
	}
	return &localLock{file, sync.OnceValue(func() error {
		// Unlock by hand: a child between fork and exec shares the descriptor.
		return errors.Join(file.Truncate(0), syscall.Flock(int(file.Fd()), syscall.LOCK_UN), file.Close())
	})}, nil
}

func takeLock(file *os.File, holder string) error {
	err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		other, _ := io.ReadAll(io.LimitReader(file, maxHolder))
		return lockedBy(string(other))
	}
	if err != nil {
		return err
	}
	if err := file.Truncate(0); err != nil {
		return err
	}
	// A full disk must not stop the commands that free it; the holder then goes unnamed.
	if _, err = file.WriteString(holder); errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return nil
	}
	return err
}

func (l *localLock) Release() error { return l.release() }

func (l *localLock) Err() error {
	held, err1 := l.file.Stat()
	named, err2 := os.Stat(l.file.Name())
	if err1 != nil || err2 != nil || !os.SameFile(held, named) {
		return &fs.PathError{Op: "lock", Path: l.file.Name(), Err: fmt.Errorf("%w: released, removed or replaced", ErrLockLost)}
	}
	return nil
}
