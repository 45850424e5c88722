package main

import (
	"errors"
	"io/fs"
	"os"
)

// isRemoved reports whether a slot or an archive that was listed has gone since. That is no
// fault: a running sender removes the archives that it has retried, and the orphans that it has drained.
func isRemoved(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func (a *app) noteRemoved(path string) { a.Notef("%s has been removed meanwhile", path) }
