package storage

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
)

// LockName is the file in a store's root that holds the writer's lock.
const LockName = ".waypost-lock"

var scratchPattern = regexp.MustCompile(`\.waypost-tmp-[A-Z2-7]{26}(-\d+)?$`)

// IsScratch reports whether name is one of a store's own temporary files. They lie beside the
// file being written; only a crash leaves one behind, and it can then be deleted.
func IsScratch(name string) bool { return scratchPattern.MatchString(name) }

func scratchName(name string) string { return name + ".waypost-tmp-" + rand.Text() }

func checkName(name string) error {
	if name == "." || !fs.ValidPath(name) || strings.ContainsAny(name, "\x00\r\n") {
		return ErrBadName
	}
	return nil
}

func checkDir(dir string) error {
	if dir == "" {
		return nil
	}
	return checkName(dir)
}

func sortByName(infos []Info) []Info {
	slices.SortFunc(infos, func(a, b Info) int { return strings.Compare(a.Name, b.Name) })
	return infos
}

// annotate gives a non-nil *err its operation and URL, in place of any that it has.
func annotate(err *error, op, url string) {
	if *err == nil {
		return
	}
	cause := *err
	if e, ok := errors.AsType[*fs.PathError](cause); ok && e.Error() == cause.Error() {
		cause = e.Err
	} else if e, ok := errors.AsType[*os.LinkError](cause); ok {
		cause = e.Err
	}
	*err = &fs.PathError{Op: op, Path: url, Err: cause}
}
