package ingest

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/qferry/qferry/internal/export"
	"github.com/qferry/qferry/internal/ingest/split"
	"github.com/qferry/qferry/internal/lineproto/parse"
	"github.com/qferry/qferry/qwp"
)

// maxProtocolLines is how many lines a record may span, where a value has line ends in it.
const maxProtocolLines = 200

// createDatabase starts the one line of an InfluxDB export that is neither a row nor a comment.
const createDatabase = "CREATE DATABASE "

// maxFields leaves a record room for its table and its timestamp.
const maxFields = split.MaxCells - 2

// protocolLines turns line protocol into cells, with the keys that a row has in exported JSON.
// As cells, its values meet the same flags and the same choice of types as any others.
type protocolLines struct {
	parser     *parse.Reader
	namesTable bool
}

func newProtocolLines(namesTable bool) *protocolLines {
	opts := parse.Options{Influx: true, MaxLine: 2 * MaxLine, MaxFields: maxFields}
	return &protocolLines{parse.NewReader(nil, opts), namesTable}
}

// isLineProtocol reports whether the first lines of an input are line protocol.
//
// A timestamp after the fields settles it. Without one, a row of CSV such as "2024-01-01;retry n=1" is
// valid too, and so is a header such as "ts;temp T=20". So then the first record and most others must
// have an equals sign, as even a bad line of line protocol does.
func isLineProtocol(lines []string) bool {
	p := newProtocolLines(false)
	var records, valid, timed, withEquals int
	for text := strings.Join(lines, "\n"); text != ""; records++ {
		cells, n, err := p.cut(nil, text, true)
		if err == nil && slices.ContainsFunc(cells, isField) {
			valid++
			if cells[len(cells)-1].Key == export.TimestampKey {
				timed++
			}
		}
		if records == 0 && timed == 1 {
			return true
		}
		if strings.Contains(text[:n], "=") {
			withEquals++
		}
		text = strings.TrimPrefix(text[n:], "\n")
	}
	return timed*2 > records || valid > 0 && valid*2 >= records && withEquals*2 > records && strings.Contains(lines[0], "=")
}

func isField(c split.Cell) bool { return c.Type != qwp.TypeSymbol && c.Key != export.TimestampKey }

func (p *protocolLines) parse(line string) (qwp.Row, error) {
	p.parser.Reset(strings.Trim(line, " \t\ufeff"))
	return p.parser.Next()
}

// cut appends the cells of the first record of buf. It returns the record's length without
// its line end, or -1 if more text is needed. With an error the length is that of the first line.
func (p *protocolLines) cut(cells []split.Cell, buf string, atEOF bool) ([]split.Cell, int, error) {
	first := split.Line(buf, atEOF)
	if first < 0 {
		return cells, -1, nil
	}
	row, firstErr := p.parse(buf[:first])
	end, err := first, firstErr
	for lines := 1; isTruncated(err) && lines < maxProtocolLines && end < len(buf); lines++ {
		next := end + split.LineEnd(buf[end:])
		n := split.Line(buf[next:], atEOF)
		if n < 0 {
			return cells, -1, nil
		}
		end = next + n
		row, err = p.parse(buf[:end])
	}
	if err != nil {
		return cells, first, describeProtocolError(firstErr)
	}
	return p.appendCells(cells, row), end, nil
}

func isTruncated(err error) bool {
	bad, ok := errors.AsType[*parse.Error](err)
	return ok && bad.Problem == parse.Truncated
}

// describeProtocolError leaves out the parser's line number, which is always 1.
func describeProtocolError(err error) error {
	bad, ok := errors.AsType[*parse.Error](err)
	switch {
	case !ok:
		return err
	case bad.Problem == parse.TooManyFields:
		return fmt.Errorf("it has more than %d fields", maxFields)
	case bad.Problem == parse.Truncated:
		return errors.New("a quote is opened and never closed, or the line ends in a backslash")
	}
	return errors.New(bad.Describe())
}

func (p *protocolLines) appendCells(cells []split.Cell, row qwp.Row) []split.Cell {
	if p.namesTable {
		cells = append(cells, split.Cell{Key: export.TableKey, Text: row.Table, Kind: split.String})
	}
	for _, f := range row.Fields {
		c := split.Typed(f.Value)
		c.Key = f.Name
		if c.Key == export.TableKey || c.Key == export.TypesKey {
			c.Key = export.ColumnPrefix + c.Key
		}
		if strings.EqualFold(c.Key, export.TimestampKey) {
			c.Key += "_2" // as for a column of that name in any other format
		}
		cells = append(cells, c)
	}
	if row.Timestamp.IsNull() {
		return cells
	}
	at := split.Typed(row.Timestamp)
	if !p.parser.HasTimeUnit() { // the whole column settles the unit
		at = split.Cell{Text: strconv.FormatInt(row.Timestamp.Int64(), 10), Kind: split.Bare}
	}
	at.Key = export.TimestampKey
	return append(cells, at)
}
