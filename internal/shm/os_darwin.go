package shm

import (
	"errors"
	"os"
)

func create(_ string, size int) (*os.File, error) {
	file, err := os.CreateTemp("", "waypost-shm-")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Remove(file.Name()), file.Truncate(int64(size))); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func populate([]byte) bool { return false }
