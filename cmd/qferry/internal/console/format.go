package console

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/qferry/qferry/internal/export"
	"github.com/qferry/qferry/qwp"
)

// Count returns "1 row" or "2 rows".
func Count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// Bytes returns a size such as "1.5 MiB".
func Bytes(n int64) string {
	size, unit := float64(n), -1
	for ; size >= 1024; size /= 1024 {
		unit++
	}
	if unit < 0 {
		return fmt.Sprint(n, " B")
	}
	return fmt.Sprintf("%.1f %ciB", size, "KMGTPE"[unit])
}

// Age returns a duration in its two largest units, such as "3d4h".
func Age(d time.Duration) string {
	switch s := max(int64(d/time.Second), 0); {
	case s >= 86400:
		return fmt.Sprintf("%dd%dh", s/86400, s%86400/3600)
	case s >= 3600:
		return fmt.Sprintf("%dh%dm", s/3600, s%3600/60)
	case s >= 60:
		return fmt.Sprintf("%dm%ds", s/60, s%60)
	default:
		return fmt.Sprintf("%ds", s)
	}
}

// Clip cuts s to a number of characters, and shows that it did.
func Clip(s string, size int) string {
	if runes := []rune(s); len(runes) > size && size > 3 {
		return string(runes[:size-3]) + "..."
	}
	return s
}

// Rows writes rows of one table as a grid. The header of a column for which
// marked, which may be nil, is true gets arrows around it.
func (c *Console) Rows(rows []qwp.Row, marked func(column string) bool) {
	var columns export.Columns
	for _, row := range rows {
		columns.Add(row)
	}
	grid := [][]string{{export.TimestampKey}}
	for _, name := range columns.Names {
		if marked != nil && marked(name) {
			name = ">>" + name + "<<"
		}
		grid[0] = append(grid[0], name)
	}
	for _, row := range rows {
		line := []string{gridCell(row.Timestamp)}
		for _, name := range columns.Names {
			line = append(line, gridCell(row.Get(name)))
		}
		grid = append(grid, line)
	}
	c.Table("  ", grid)
}

// gridCell quotes text, which tells "1.5" from 1.5 and "" from null.
func gridCell(v qwp.Value) string {
	const size = 44
	if t := v.Type(); t == qwp.TypeSymbol || t == qwp.TypeVarchar || t == qwp.TypeChar {
		return strconv.QuoteToGraphic(Clip(v.String(), size))
	}
	return Clip(v.String(), size)
}

// Arg returns s as one word of a command that the user may paste into a shell.
func Arg(s string) string {
	plain := func(r rune) bool {
		return unicode.IsLetter(r) || unicode.IsDigit(r) || r == os.PathSeparator || strings.ContainsRune("/._-:", r)
	}
	if strings.TrimFunc(s, plain) == "" && s != "" {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// JSON writes a list of results on one line, with the control characters that
// encoding/json lets through escaped as well.
func JSON[T any](c *Console, list []T) error {
	b, err := json.Marshal(list)
	if err != nil {
		return err
	}
	var safe []byte
	for _, r := range string(b) {
		if text := string(r); export.Printable(text) == text {
			safe = append(safe, text...)
		} else {
			safe = fmt.Appendf(safe, `\u%04x`, r)
		}
	}
	_, err = c.Out.Write(append(safe, '\n'))
	return err
}
