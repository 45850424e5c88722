package relay

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/qferry/qferry/internal/lineproto/parse"
	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/sender"
)

// stage writes the rows of all lines to s, which holds them until it is flushed.
func (r *Relay) stage(ctx context.Context, s *sender.Sender, lines *parse.Reader, arrived time.Time) *refusal {
	var fields []qwp.Field
	var columns columnSet
	for {
		row, err := lines.NextInto(fields)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return r.badLine(err)
		}
		fields = row.Fields
		if columns.add(row) > maxColumns {
			return errColumns
		}
		switch at := row.Timestamp; {
		case at.IsNull():
			row.Timestamp = qwp.TimestampValue(arrived.UnixMicro())
		case at.Type() == qwp.TypeTimestampNanos && !lines.HasTimeUnit() && !r.opts.Nanos && at.Int64() >= 0:
			row.Timestamp = qwp.TimestampValue(at.Int64() / 1000)
		}
		err = s.WriteRow(ctx, row)
		if errors.Is(err, sender.ErrInvalidRow) {
			row.Fields = withoutRepeats(row.Fields)
			err = s.WriteRow(ctx, row)
		}
		if err != nil {
			return badRow(err, lines.Line())
		}
	}
}

// maxFields is how many symbols and other fields a line may have. A row cannot have as many columns,
// but a line may repeat names, and each of its fields takes some hundred bytes while it is parsed.
const maxFields = 2 * qwp.MaxColumns

// maxColumns is how many different columns a request may name, in all its tables. A column takes
// a few bytes of a body and about a kilobyte of a batch, so --max-body alone would not bound that.
const maxColumns = 1 << 15

// A columnSet counts the different columns of a request. The zero value is empty.
type columnSet struct {
	seen map[column]struct{}
	last []column // by position in a row, so that rows of one layout need no lookup
}

type column struct{ table, name string }

// add notes the columns of row, and returns how many the set then has.
func (s *columnSet) add(row qwp.Row) int {
	if s.seen == nil {
		s.seen = map[column]struct{}{}
	}
	if len(row.Fields) == 0 { // its table takes memory all the same
		s.seen[column{table: row.Table}] = struct{}{}
	}
	for i := range row.Fields {
		c := column{row.Table, row.Fields[i].Name}
		switch {
		case i == len(s.last):
			s.last = append(s.last, c)
		case s.last[i] == c:
			continue
		}
		s.last[i] = c
		s.seen[c] = struct{}{}
	}
	return len(s.seen)
}

// withoutRepeats keeps the first of the fields that have one name, as QuestDB does. A tag and a
// field of InfluxDB's may share one.
func withoutRepeats(fields []qwp.Field) []qwp.Field {
	seen := map[string]bool{}
	return slices.DeleteFunc(fields, func(f qwp.Field) bool {
		name := wire.Fold(f.Name)
		repeated := seen[name]
		seen[name] = true
		return repeated
	})
}

// badLine returns the refusal for an error of the parser.
func (r *Relay) badLine(err error) *refusal {
	bad, ok := errors.AsType[*parse.Error](err)
	if !ok {
		return r.unreadable(err)
	}
	e := &refusal{status: http.StatusBadRequest, message: bad.Describe(), line: bad.Line}
	if bad.Problem == parse.TooLong {
		e = refusef(http.StatusRequestEntityTooLarge, "the line has more than %d bytes (--max-line)", r.opts.MaxLine)
		e.line = bad.Line
	}
	return e
}

// badRow returns the refusal for an error of the sender, at a line.
func badRow(err error, line int) *refusal {
	switch {
	case errors.Is(err, sender.ErrInvalidRow):
		message := strings.TrimPrefix(err.Error(), sender.ErrInvalidRow.Error()+": ")
		return &refusal{status: http.StatusBadRequest, message: message, line: line}
	case errors.Is(err, sender.ErrBackpressure): // the batch has reached its limit
		return refusef(http.StatusRequestEntityTooLarge, "the rows take more than twice --max-body; send fewer lines in a request")
	}
	return unavailable(err)
}
