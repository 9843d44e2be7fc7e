package ckptbench

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// writeRaw is the yardstick for a save: as many bytes, from aligned memory to a synced file.
func writeRaw(name string, data []byte) error {
	file, err := openDirect(name, os.O_WRONLY|os.O_CREATE, int64(len(data)))
	if err != nil {
		return err
	}
	return errors.Join(inChunks(data, file.Write), file.Sync(), file.Close())
}

// readRaw is the yardstick for a cold load.
func readRaw(name string, data []byte) error {
	file, err := openDirect(name, os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(inChunks(data, func(p []byte) (int, error) { return io.ReadFull(file, p) }), file.Close())
}

func inChunks(data []byte, transfer func([]byte) (int, error)) error {
	for chunk := range slices.Chunk(data, 64<<20) {
		if _, err := transfer(chunk); err != nil {
			return err
		}
	}
	return nil
}

// Evict drops the files below a folder from the page cache.
func Evict(dir string) error { return eachFile(dir, evict) }

// Cache reads the files below a folder into the page cache.
func Cache(dir string) error {
	buffer := make([]byte, 1<<20)
	return eachFile(dir, func(file *os.File) error {
		_, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{file}, buffer)
		return err
	})
}

func eachFile(dir string, do func(*os.File) error) error {
	return filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		return errors.Join(do(file), file.Close())
	})
}
