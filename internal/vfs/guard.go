package vfs

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

// Guard runs f and turns a memory fault into an error that matches [ErrFault].
// A mapping faults when its file is truncated or the disk cannot supply a page.
// Only the calling goroutine is covered, and other panics pass through.
//
// A fault unwinds f as a panic does, so f must release its locks with defer.
func Guard(f func() error) (err error) {
	was := debug.SetPanicOnFault(true)
	defer func() {
		debug.SetPanicOnFault(was)
		switch r := recover().(type) {
		case nil:
		case fault:
			err = fmt.Errorf("%w at address %#x", ErrFault, r.Addr())
		default:
			panic(r)
		}
	}()
	return f()
}

// fault is the runtime's panic for a bad address. A nil dereference has no Addr.
type fault interface {
	runtime.Error
	Addr() uintptr
}
