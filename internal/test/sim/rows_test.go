package sim

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/sender"
)

var tables = []string{"a", "b"}

var columns = []qwptest.Column{
	{Name: "id", Type: qwp.TypeLong}, {Name: "host", Type: qwp.TypeSymbol}, {Name: "kind", Type: qwp.TypeSymbol},
	{Name: "price", Type: qwp.TypeDouble}, {Name: "note", Type: qwp.TypeVarchar}, {Name: "bad", Type: qwp.TypeLong},
	{Name: "key", Type: qwp.TypeUUID},
}

// A record is a row's values. All follow from its id, so that a value which has
// strayed from another row shows.
type record struct {
	ID    int64     `qdb:"id"`
	Host  string    `qdb:"host,symbol"` // new ones keep appearing
	Kind  *string   `qdb:"kind,symbol"` // old ones keep coming back
	Price float64   `qdb:"price"`
	Note  *string   `qdb:"note"`       // now and then above the smallest segment and size limit
	Bad   *string   `qdb:"bad"`        // text, which the server refuses for this column
	Key   *string   `qdb:"key"`        // text, which the server takes only if it is a UUID
	Time  time.Time `qdb:",timestamp"` // zero for the server's
}

func large(id int) bool { return id%59 == 58 }

func recordOf(written *row) record {
	id := written.id
	r := record{
		ID: int64(id), Host: "host-" + strconv.Itoa(id/3), Price: float64(id) / 4,
		Time: time.UnixMicro(1_700_000_000_000_000 + int64(id*1000+id*id%7)),
	}
	if id%5 != 0 {
		r.Kind = new("kind-" + strconv.Itoa(id%4))
	}
	if large(id) {
		r.Note = new(strings.Repeat(strconv.Itoa(id%10), 1100))
	} else if id%3 == 0 {
		r.Note = new(strings.Repeat(strconv.Itoa(id)+".", 1+id%23))
	}
	if written.hostPad > 0 {
		r.Host = strconv.Itoa(id) + strings.Repeat("h", written.hostPad)
	}
	switch {
	case written.bad && written.badKey:
		r.Key = new("no key")
	case written.bad:
		r.Bad = new("no number")
	case id%7 == 2:
		r.Key = new("123e4567-e89b-12d3-a456-426614174000")
	}
	if written.untimed {
		r.Time = time.Time{}
	}
	return r
}

func text(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

// matches reports whether row has exactly r's values.
func (r record) matches(row qwp.Row) bool {
	same := func(name string, want *string) bool {
		v := row.Get(name)
		return v.IsNull() == (want == nil) && v.Text() == text(want)
	}
	sameKey := same("key", r.Key) || r.Key != nil && row.Get("key").Type() == qwp.TypeUUID
	return sameKey && same("host", &r.Host) && same("kind", r.Kind) && same("note", r.Note) && same("bad", r.Bad) &&
		row.Get("price").Float64() == r.Price && (r.Time.IsZero() || row.Timestamp.Time().Equal(r.Time))
}

// A way writes records, and returns how many the sender took.
type way struct {
	name  string
	write func(ctx context.Context, s *sender.Sender, table string, records []record) (int, error)
}

var ways = []way{{"rows", writeRows}, {"structs", writeStructs}, {"columns", writeColumns}}

func writeRows(ctx context.Context, s *sender.Sender, table string, records []record) (int, error) {
	for i, r := range records {
		s.Table(table).Int64Column("id", r.ID).Symbol("host", r.Host).Float64Column("price", r.Price)
		if r.Kind != nil {
			s.Symbol("kind", *r.Kind)
		}
		if r.Note != nil {
			s.StringColumn("note", *r.Note)
		}
		if r.Bad != nil {
			s.StringColumn("bad", *r.Bad)
		}
		if r.Key != nil {
			s.StringColumn("key", *r.Key)
		}
		var err error
		if r.Time.IsZero() {
			err = s.AtServerTime(ctx)
		} else {
			err = s.At(ctx, r.Time)
		}
		if err != nil {
			return i, err
		}
	}
	return len(records), nil
}

func writeStructs(ctx context.Context, s *sender.Sender, table string, records []record) (int, error) {
	t, err := sender.NewTable[record](table)
	if err != nil {
		return 0, fmt.Errorf("the record's tags: %w", err)
	}
	return t.Write(ctx, s, records...)
}

func writeColumns(ctx context.Context, s *sender.Sender, table string, records []record) (int, error) {
	optional := func(column func(string, []string) sender.Column, name string, get func(record) *string) sender.Column {
		return column(name, pluck(records, func(r record) string { return text(get(r)) })).
			WithNulls(pluck(records, func(r record) bool { return get(r) == nil }))
	}
	hosts := slices.Compact(pluck(records, func(r record) string { return r.Host }))
	return s.WriteColumns(ctx, table,
		sender.Int64s("id", pluck(records, func(r record) int64 { return r.ID })),
		sender.SymbolIndexes("host", hosts, pluck(records, func(r record) int32 { return int32(slices.Index(hosts, r.Host)) })),
		optional(sender.Symbols, "kind", func(r record) *string { return r.Kind }),
		sender.Float64s("price", pluck(records, func(r record) float64 { return r.Price })),
		optional(sender.Strings, "note", func(r record) *string { return r.Note }),
		optional(sender.Strings, "bad", func(r record) *string { return r.Bad }),
		optional(sender.Strings, "key", func(r record) *string { return r.Key }),
		sender.Times(pluck(records, func(r record) time.Time { return r.Time })),
	)
}

func pluck[T, V any](items []T, get func(T) V) []V {
	values := make([]V, len(items))
	for i, item := range items {
		values[i] = get(item)
	}
	return values
}
