package server

import "os"

// openUnlinked returns a file with no name.
func openUnlinked(name string, _ int, _ os.FileMode) (*os.File, error) {
	file, err := os.CreateTemp("", name)
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}
