package qwp

import (
	"errors"
	"fmt"
	"math"

	"github.com/qferry/qferry/internal/wire"
)

// ErrRowTooLarge means that a row does not fit a message even by itself.
var ErrRowTooLarge = errors.New("row too large")

// Commit returns the message without tables that commits deferred ones.
func Commit() []byte { return wire.AppendHeader(nil, 0, 0) }

// Pack encodes rows into messages of at most limit bytes, each with the given
// flags and each as full as is practical. Every message holds a run of
// consecutive rows, grouped by table, so each table's rows keep their order.
//
// The messages need no earlier ones. With FlagDeltaSymbols each defines the
// symbols it uses from id 0, which overwrites those ids on its connection;
// without, each symbol column has its own dictionary.
//
// Names that differ only in letter case are one name, spelled as first seen.
// Columns that are null throughout a block are left out. Another block starts
// when a column's type, geohash precision or array rank changes. Decimals keep
// their type and share the largest scale in their block; one that would not
// stay exact starts another block.
//
// Pack refuses empty and overlong names, a column given twice in a row, a
// symbol that is not UTF-8 and a Timestamp of another type. Other judgement is
// left to the server.
func Pack(rows []Row, flags Flags, limit int) ([][]byte, error) {
	if err := flags.check(); err != nil {
		return nil, err
	}
	limit = min(limit, math.MaxInt32)
	var msgs [][]byte
	for first := 0; first < len(rows); {
		msg, n, err := packPrefix(rows, first, flags, limit)
		if err != nil {
			return nil, err
		}
		msgs, first = append(msgs, msg), first+n
	}
	return msgs, nil
}

// packPrefix encodes n rows from first on: all that are left, or the most that
// fit, to within 1/64 of the limit. Compression and shared dictionaries make
// sizes hard to predict, so it tries. Rows of even size take two or three tries
// by proportion; doubling and bisection bound the others.
func packPrefix(rows []Row, first int, flags Flags, limit int) (msg []byte, n int, err error) {
	left := len(rows) - first
	tooMany := left + 1
	for round, try := 0, estimate(rows[first:], limit); tooMany-n > 1; round++ {
		var p plan
		for i := first; i < first+try; i++ {
			if err := p.add(&rows[i]); err != nil {
				return nil, 0, fmt.Errorf("qwp: row %d, table %.127q: %w", i, rows[i].Table, err)
			}
		}
		candidate, ok := p.encode(flags)
		if ok && len(candidate) <= limit {
			if msg, n = candidate, try; len(msg) > limit-limit/64 && left-n > n/32 {
				break
			}
		} else {
			tooMany = try
		}
		switch {
		case round < 3:
			growth := min(0.995*float64(limit)/float64(len(candidate)), 8)
			try = int(min(growth*float64(try), float64(left)))
		case tooMany > left:
			try = 2 * n
		default:
			try = (n + tooMany) / 2
		}
		try = min(max(try, n+1), tooMany-1)
	}
	if n == 0 {
		return nil, 0, fmt.Errorf("qwp: row %d, table %q: %w for a message of %d bytes", first, rows[first].Table, ErrRowTooLarge, limit)
	}
	return msg, n, nil
}

// estimate guesses how many rows fill limit bytes. It returns at least 1.
func estimate(rows []Row, limit int) int {
	for i := range rows {
		limit -= 8
		for _, f := range rows[i].Fields {
			limit -= max(f.Value.typ.width(), len(f.Value.str), 1)
		}
		if limit < 0 {
			return max(i, 1)
		}
	}
	return len(rows)
}
