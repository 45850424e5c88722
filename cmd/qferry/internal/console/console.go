// Package console writes for people: results to standard output, messages and
// progress to standard error. Control characters in what it is given are
// always escaped, as most of that text comes from files and servers.
package console

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"text/tabwriter"

	"golang.org/x/term"

	"github.com/qferry/qferry/internal/export"
)

// A Console is safe for concurrent use, bar direct writes to Out.
type Console struct {
	Out         io.Writer
	OutTerminal bool

	err         io.Writer
	errTerminal bool

	mu  sync.Mutex
	bar int // the width of the progress bar on the screen
}

// New returns a Console on two streams.
func New(out, err io.Writer) *Console {
	return &Console{Out: out, OutTerminal: width(out) > 0, err: err, errTerminal: width(err) > 0}
}

// width returns the columns of a terminal, and 0 for anything else.
func width(w io.Writer) int {
	f, ok := w.(*os.File)
	if !ok || !term.IsTerminal(int(f.Fd())) {
		return 0
	}
	if columns, _, err := term.GetSize(int(f.Fd())); err == nil && columns > 0 {
		return columns
	}
	return 80
}

// Resultf writes one line of results. Its arguments are those of fmt.Sprintf.
func (c *Console) Resultf(format string, args ...any) {
	c.write(c.Out, export.Printable(fmt.Sprintf(format, args...))+"\n")
}

// Notef writes one line for the user that is not a result.
func (c *Console) Notef(format string, args ...any) {
	c.write(c.err, export.Printable(fmt.Sprintf(format, args...))+"\n")
}

// Error writes err, with a line for each error that it joins.
func (c *Console) Error(err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok && strings.Contains(err.Error(), "\n") {
		for _, e := range joined.Unwrap() {
			c.Error(e)
		}
		return
	}
	c.Notef("qferry: %s", strings.TrimPrefix(err.Error(), "qferry: "))
}

// Table writes rows of results in aligned columns.
func (c *Console) Table(indent string, rows [][]string) {
	var aligned, trimmed strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, text := range row {
			fmt.Fprint(w, export.Printable(text), "\t")
		}
		fmt.Fprintln(w)
	}
	w.Flush()
	for line := range strings.Lines(aligned.String()) {
		trimmed.WriteString(indent + strings.TrimRight(line, " \n") + "\n")
	}
	c.write(c.Out, trimmed.String())
}

// Clear empties the screen, or leaves a blank line where there is none.
func (c *Console) Clear() {
	if c.OutTerminal {
		c.write(c.Out, "\x1b[H\x1b[2J")
	} else {
		c.write(c.Out, "\n")
	}
}

func (c *Console) write(w io.Writer, text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.drawBar("")
	fmt.Fprint(w, text)
}
