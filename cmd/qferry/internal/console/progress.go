package console

import (
	"fmt"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/qferry/qferry/internal/export"
)

const (
	barInterval  = 200 * time.Millisecond
	lineInterval = 2 * time.Second
	barWidth     = 24
)

// A Step is how far some work has come. Total is 0 if it is not known.
type Step struct {
	Label       string
	Done, Total int64
}

// Progress shows the steps that poll returns, which it calls from another
// goroutine until stop has returned. A terminal gets a bar, and anything else
// a line every few seconds if there is news. Quick work shows nothing.
func (c *Console) Progress(poll func() Step) (stop func()) {
	interval := lineInterval
	if c.errTerminal {
		interval = barInterval
	}
	done := make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		tick := time.NewTicker(interval)
		defer tick.Stop()
		for last := ""; ; {
			select {
			case <-done:
				return
			case <-tick.C:
			}
			if text := poll().render(c.errTerminal); c.errTerminal {
				c.mu.Lock()
				c.drawBar(text)
				c.mu.Unlock()
			} else if text != last {
				c.Notef("%s", text)
				last = text
			}
		}
	})
	return sync.OnceFunc(func() {
		close(done)
		wg.Wait()
		c.write(c.err, "")
	})
}

func (s Step) render(bar bool) string {
	label := export.Printable(s.Label)
	if s.Total <= 0 {
		return label
	}
	share := min(max(float64(s.Done)/float64(s.Total), 0), 1)
	text := fmt.Sprintf("%3.0f%% %s", 100*share, label)
	if full := int(share * barWidth); bar {
		return "[" + strings.Repeat("#", full) + strings.Repeat("-", barWidth-full) + "] " + text
	}
	return text
}

// drawBar overwrites the bar with spaces and no escape codes, which old
// Windows consoles lack. The caller holds c.mu.
func (c *Console) drawBar(text string) {
	if text == "" && c.bar == 0 {
		return
	}
	if columns := width(c.err); columns > 0 {
		text = Clip(text, columns-1)
	}
	size := utf8.RuneCountInString(text)
	fmt.Fprint(c.err, "\r", text, strings.Repeat(" ", max(c.bar-size, 0)), "\r")
	c.bar = size
}
