package peers

import (
	"bufio"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
)

// A sheet is rows that have the same columns, for a harness to write.
type sheet struct {
	columns []qwptest.Column
	length  int
	row     func(i int) row
}

type row struct {
	table  string
	micros int64
	values []qwp.Value // one for each column
}

// save writes the file that README.md describes, and returns its path.
func (s sheet) save(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "rows.tsv")
	file, err := os.Create(path)
	require.NoError(t, err)
	defer file.Close()
	out := bufio.NewWriter(file)
	var headings []string
	for _, c := range s.columns {
		param := max(c.Scale, c.Bits, c.Rank) // a type has at most one of them
		headings = append(headings, fmt.Sprintf("%s:%v:%d", c.Name, c.Type, param))
	}
	fmt.Fprintln(out, strings.Join(headings, "\t"))
	for i := range s.length {
		r := s.row(i)
		fmt.Fprintf(out, "%s\t%d", r.table, r.micros)
		for _, v := range r.values {
			fmt.Fprint(out, "\t", cell(v))
		}
		fmt.Fprintln(out)
	}
	require.NoError(t, out.Flush())
	return path
}

// cell returns v as text that loses nothing, and that each harness's language can parse.
func cell(v qwp.Value) string {
	switch v.Type() {
	case 0:
		return `\N`
	case qwp.TypeSymbol, qwp.TypeVarchar:
		return escape(v.Text())
	case qwp.TypeBinary:
		return escape(string(v.Bytes()))
	case qwp.TypeFloat, qwp.TypeDouble:
		return floatCell(v.Float64())
	case qwp.TypeChar, qwp.TypeDate, qwp.TypeTimestamp, qwp.TypeTimestampNanos:
		return longCell(v.Int64())
	case qwp.TypeGeohash:
		hash, _ := v.Geohash()
		return strconv.FormatUint(hash, 10)
	case qwp.TypeDoubleArray:
		shape, elements := v.Array()
		return join(shape, strconv.Itoa, "x") + ":" + join(elements, floatCell, ",")
	case qwp.TypeLongArray:
		shape, elements := v.LongArray()
		return join(shape, strconv.Itoa, "x") + ":" + join(elements, longCell, ",")
	}
	return v.String()
}

func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

func longCell(n int64) string { return strconv.FormatInt(n, 10) }

func floatCell(f float64) string {
	return strings.Replace(strconv.FormatFloat(f, 'g', -1, 64), "Inf", "Infinity", 1)
}

func join[T any](items []T, format func(T) string, separator string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = format(item)
	}
	return strings.Join(texts, separator)
}
