package cell

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/qwp"
)

var errLiteral = errors.New("malformed")

// Literal reads the types that have one spelling, which is that of
// qwp.Value.String: UUID, IPv4, CHAR, BINARY, LONG256, GEOHASH and arrays.
func Literal(t qwp.Type, s string) (qwp.Value, bool) {
	v, err := literal(t, s)
	return v, err == nil
}

func literal(t qwp.Type, s string) (qwp.Value, error) {
	switch t {
	case qwp.TypeUUID:
		id, err := uuid.Parse(s)
		return qwp.UUIDValue(id), err
	case qwp.TypeIPv4:
		addr, err := netip.ParseAddr(s)
		if err != nil {
			return qwp.Value{}, err
		}
		return qwp.IPv4Value(addr)
	case qwp.TypeChar:
		if r, size := utf8.DecodeRuneInString(s); s != "" && size == len(s) && r <= math.MaxUint16 {
			return qwp.CharValue(uint16(r)), nil
		}
		if code, ok := strings.CutPrefix(s, `\u`); ok {
			unit, err := strconv.ParseUint(code, 16, 16)
			return qwp.CharValue(uint16(unit)), err
		}
	case qwp.TypeBinary:
		b, err := hex.DecodeString(strings.TrimPrefix(s, "0x"))
		return qwp.BinaryValue(b), err
	case qwp.TypeLong256:
		return long256(s)
	case qwp.TypeGeohash:
		return geohash(s)
	case qwp.TypeDoubleArray:
		return array(s, qwp.DoubleArrayValue, func(s string) (float64, error) {
			if s == "null" {
				return math.NaN(), nil
			}
			if n := new(Number); n.Parse(s) && !n.FitsDouble() && !n.Real && len(n.Int) <= 20 && !strings.HasSuffix(s, "0") {
				return 0, errLiteral // an identifier, which rounding would change
			}
			return strconv.ParseFloat(s, 64)
		})
	case qwp.TypeLongArray:
		return array(s, qwp.LongArrayValue, func(s string) (int64, error) { return strconv.ParseInt(s, 10, 64) })
	}
	return qwp.Value{}, errLiteral
}

func long256(s string) (qwp.Value, error) {
	text, isHex := strings.CutPrefix(s, "0x")
	base := 10
	if isHex {
		base = 16
	}
	if len(text) > 78 {
		return qwp.Value{}, errLiteral
	}
	n, ok := new(big.Int).SetString(text, base)
	if !ok || n.Sign() < 0 || n.BitLen() > 256 {
		return qwp.Value{}, errLiteral
	}
	var words [4]uint64
	for i, b := range n.FillBytes(make([]byte, 32)) {
		words[3-i/8] = words[3-i/8]<<8 | uint64(b)
	}
	return qwp.Long256Value(words), nil
}

// geohash reads 0s and 1s as bits, and anything else, or whatever follows a
// '#', as the usual base 32.
func geohash(s string) (qwp.Value, error) {
	if hash, err := strconv.ParseUint(s, 2, 64); err == nil {
		return qwp.GeohashValue(hash, len(s))
	}
	s = strings.ToLower(strings.TrimPrefix(s, "#"))
	var hash uint64
	for i := range len(s) {
		digit := strings.IndexByte("0123456789bcdefghjkmnpqrstuvwxyz", s[i])
		if digit < 0 {
			return qwp.Value{}, errLiteral
		}
		hash = hash<<5 | uint64(digit)
	}
	return qwp.GeohashValue(hash, 5*len(s))
}

// array reads nested brackets, which must be rectangular, or [](2x0).
func array[T float64 | int64](s string, build func([]int, []T) (qwp.Value, error), parse func(string) (T, error)) (qwp.Value, error) {
	if dims, ok := strings.CutPrefix(s, "[]("); ok && strings.HasSuffix(dims, ")") {
		var shape []int
		for _, dim := range strings.SplitN(dims[:len(dims)-1], "x", wire.MaxRank) {
			n, err := strconv.Atoi(dim)
			if err != nil {
				return qwp.Value{}, err
			}
			shape = append(shape, n)
		}
		return build(shape, nil)
	}
	p := arrayParser[T]{rest: s, parse: parse}
	for p.take('[') {
		if p.shape = append(p.shape, -1); len(p.shape) > wire.MaxRank {
			return qwp.Value{}, errLiteral
		}
	}
	p.rest = s
	if len(p.shape) == 0 || !p.list(0) || strings.TrimSpace(p.rest) != "" {
		return qwp.Value{}, fmt.Errorf("array: %w", errLiteral)
	}
	return build(p.shape, p.elems)
}

type arrayParser[T float64 | int64] struct {
	rest  string
	parse func(string) (T, error)
	shape []int // -1 until the first list of that depth has ended
	elems []T
}

func (p *arrayParser[T]) take(b byte) bool {
	p.rest = strings.TrimLeft(p.rest, " \t")
	if p.rest == "" || p.rest[0] != b {
		return false
	}
	p.rest = p.rest[1:]
	return true
}

func (p *arrayParser[T]) list(depth int) bool {
	if depth == len(p.shape) {
		end := max(strings.IndexAny(p.rest, ",]"), 0)
		v, err := p.parse(strings.Trim(p.rest[:end], " \t\""))
		p.elems, p.rest = append(p.elems, v), p.rest[end:]
		return err == nil
	}
	if !p.take('[') {
		return false
	}
	n := 0
	for ; !p.take(']'); n++ {
		if n > 0 && !p.take(',') || !p.list(depth+1) {
			return false
		}
	}
	if p.shape[depth] < 0 {
		p.shape[depth] = n
	}
	return p.shape[depth] == n
}
