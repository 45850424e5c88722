// Package wire holds the QWP primitives that package qwp shares with the row
// path and the send loop: headers, column boundaries, Gorilla timestamps,
// names and 256-bit integers. They work on the caller's bytes and allocate only
// to report an error or to return a string.
//
// A message is little-endian:
//
//	"QWP1" | u8 version | u8 flags | u16 tables | u32 payload length
//	varint first id | varint count | count texts     (only with FlagDelta)
//	table blocks
//
// A text is a varint length and that many bytes.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

// The fixed header and its flags.
const (
	Magic      = "QWP1"
	HeaderSize = 12

	FlagDefer   = 0x01
	FlagGorilla = 0x04
	FlagDelta   = 0x08

	version = 1
)

// The protocol's limits.
const (
	MaxRows    = 1_000_000 // in a block
	MaxColumns = 2048      // in a block
	MaxNameLen = 127       // bytes
	MaxSymbols = 2_000_000 // in a dictionary
	MaxBlocks  = 65535     // in a message
	MaxRank    = 32        // dimensions of an array
	MaxGeoBits = 60

	// MaxDecimalDigits is the most digits that a decimal has, and so also its largest scale.
	MaxDecimalDigits = 76
)

var le = binary.LittleEndian

// AppendHeader appends a header whose payload length is 0 until Finish.
func AppendHeader(dst []byte, flags byte, tables int) []byte {
	return append(dst, Magic[0], Magic[1], Magic[2], Magic[3], version, flags, byte(tables), byte(tables>>8), 0, 0, 0, 0)
}

// Finish sets the payload length in msg's header from len(msg).
func Finish(msg []byte) {
	le.PutUint32(msg[8:], uint32(len(msg)-HeaderSize))
}

// MakeCommit clears FlagDefer in msg's header.
func MakeCommit(msg []byte) { msg[5] &^= FlagDefer }

// Size returns the length of the whole message that the header at the start of
// b claims, which may be more or less than len(b). It reports false if b does
// not start with a header of this version, or the length overflows an int32.
func Size(b []byte) (int, bool) {
	if len(b) < HeaderSize || string(b[:4]) != Magic || b[4] != version {
		return 0, false
	}
	n := le.Uint32(b[8:])
	if n > math.MaxInt32-HeaderSize {
		return 0, false
	}
	return HeaderSize + int(n), true
}

// Head is a message split at its table blocks. Its slices alias the message.
type Head struct {
	Flags                  byte
	Tables                 int // the number of blocks
	DeltaStart, DeltaCount int
	Delta                  []byte // DeltaCount texts
	Blocks                 []byte
}

// ParseHead checks the magic, the version, the length and the bounds of the
// dictionary delta. It does not look at the blocks.
func ParseHead(msg []byte) (Head, error) {
	switch {
	case len(msg) < HeaderSize:
		return Head{}, fmt.Errorf("%d bytes are too few for a header", len(msg))
	case string(msg[:4]) != Magic:
		return Head{}, errors.New("bad magic")
	case msg[4] != version:
		return Head{}, fmt.Errorf("unsupported version %d", msg[4])
	case uint64(le.Uint32(msg[8:])) != uint64(len(msg)-HeaderSize):
		return Head{}, fmt.Errorf("the header claims a payload of %d bytes, but there are %d", le.Uint32(msg[8:]), len(msg)-HeaderSize)
	}
	h := Head{Flags: msg[5], Tables: int(le.Uint16(msg[6:]))}
	r := Reader{Rest: msg[HeaderSize:]}
	if h.Flags&FlagDelta != 0 {
		h.DeltaStart = r.Count("first symbol id", MaxSymbols)
		h.DeltaCount = r.Count("symbol count", MaxSymbols-h.DeltaStart)
		h.Delta = r.texts(h.DeltaCount)
		if r.Err != nil {
			return Head{}, fmt.Errorf("dictionary delta: %w", r.Err)
		}
	}
	h.Blocks = r.Rest
	return h, nil
}

// CountRows sums the rows of all blocks. It reads only the header of the last
// block, so a nil error does not mean that the message is well formed.
func CountRows(h Head) (int64, error) {
	var rows int64
	if err := eachBlock(h, func(b Block) { rows += int64(b.Rows) }); err != nil {
		return 0, err
	}
	return rows, nil
}

// TableNames returns the distinct table names, in order of first appearance.
// It reads as much as CountRows does.
func TableNames(h Head) ([]string, error) {
	var names []string
	seen := map[string]bool{}
	err := eachBlock(h, func(b Block) {
		if !seen[string(b.Table)] {
			name := string(b.Table)
			seen[name] = true
			names = append(names, name)
		}
	})
	if err != nil {
		return nil, err
	}
	return names, nil
}

// AppendTables appends the table name of each block of a message that is [Wellformed].
func AppendTables(names [][]byte, h Head) [][]byte {
	_ = eachBlock(h, func(b Block) { names = append(names, b.Table) })
	return names
}

func eachBlock(h Head, visit func(Block)) error {
	r := Reader{Rest: h.Blocks}
	for i := range h.Tables {
		b := r.Block()
		if i < h.Tables-1 {
			r.skipColumns(b, h.Flags)
		}
		if r.Err != nil {
			return fmt.Errorf("block %d: %w", i, r.Err)
		}
		visit(b)
	}
	return nil
}

// skipColumns moves past the schema and the data of a block whose header has been read.
func (r *Reader) skipColumns(b Block, flags byte) {
	schema := r.Schema(b.Columns)
	for c := 0; c < b.Columns && r.Err == nil; c++ {
		_, typ := schema.ColumnDef()
		r.Column(typ, b.Rows, flags)
	}
}
