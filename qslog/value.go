package qslog

import (
	"encoding"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log/slog"
	"math"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"
)

// storable returns a resolved value that is no group as one that every server stores
// and reads back: a string of valid UTF-8, or an Int64, Float64, Bool, Time or Duration
// that is in range and is not what QuestDB takes for null.
func storable(v slog.Value) slog.Value {
	if v.Kind() == slog.KindAny {
		v = fromAny(v.Any())
	}
	fits := true
	switch v.Kind() {
	case slog.KindString:
		return slog.StringValue(validText(v.String()))
	case slog.KindUint64:
		if v.Uint64() <= math.MaxInt64 {
			return slog.Int64Value(int64(v.Uint64()))
		}
		fits = false
	case slog.KindInt64:
		fits = v.Int64() != math.MinInt64
	case slog.KindDuration:
		fits = v.Duration() != math.MinInt64
	case slog.KindFloat64:
		fits = !math.IsNaN(v.Float64()) && !math.IsInf(v.Float64(), 0)
	case slog.KindTime:
		if t := v.Time(); t.IsZero() || !inYears(t, 1, 9999) {
			return slog.StringValue(t.Format(time.RFC3339Nano))
		}
	}
	if !fits {
		return slog.StringValue(v.String())
	}
	return v
}

func inYears(t time.Time, first, last int) bool {
	year := t.UTC().Year()
	return first <= year && year <= last
}

const nilText = "<nil>"

// fromAny returns the number, bool, time or text that stands for v, which is an any as
// slog takes every type. It never prints v with package fmt, which would overflow the
// stack on a map that holds itself.
func fromAny(v any) (result slog.Value) {
	value := reflect.ValueOf(v)
	if v == nil || value.Kind() == reflect.Pointer && value.IsNil() {
		return slog.StringValue(nilText)
	}
	defer func() {
		if cause := recover(); cause != nil {
			result = slog.StringValue(fmt.Sprintf("!PANIC in a method of %T: %v", v, cause))
		}
	}()
	switch v := v.(type) {
	case *time.Time:
		return slog.TimeValue(*v)
	case *time.Duration:
		return slog.DurationValue(*v)
	case error:
		return slog.StringValue(v.Error())
	case fmt.Stringer:
		return slog.StringValue(v.String())
	case encoding.TextMarshaler:
		text, err := v.MarshalText()
		return textOrError(v, string(text), err)
	case json.Marshaler:
		return asJSON(v)
	case []byte:
		if !utf8.Valid(v) {
			return slog.StringValue("0x" + hex.EncodeToString(v[:min(len(v), maxText)]))
		}
		return slog.StringValue(string(v))
	}
	value = reflect.Indirect(value)
	switch {
	case value.CanInt():
		return slog.Int64Value(value.Int())
	case value.CanUint():
		return slog.Uint64Value(value.Uint())
	case value.CanFloat():
		return slog.Float64Value(value.Float())
	case value.CanComplex():
		return slog.StringValue(fmt.Sprint(value.Complex()))
	case value.Kind() == reflect.Bool:
		return slog.BoolValue(value.Bool())
	case value.Kind() == reflect.String:
		return slog.StringValue(value.String())
	}
	return asJSON(v)
}

func asJSON(v any) slog.Value {
	text, err := marshal(v)
	return textOrError(v, text, err)
}

func textOrError(v any, text string, err error) slog.Value {
	if err != nil {
		text = fmt.Sprintf("!ERROR in a %T: %v", v, err)
	}
	return slog.StringValue(text)
}

// marshal is json.Marshal without the escapes for HTML, which would spoil a search.
func marshal(v any) (string, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(v)
	return strings.TrimSuffix(text.String(), "\n"), err
}

// validText returns s as valid UTF-8, cut to what a row could hold of it.
func validText(s string) string { return strings.ToValidUTF8(cut(s, maxText), "\uFFFD") }

const cutMark = "…[cut]"

// cut returns s if it has at most size bytes, and otherwise its start and cutMark in
// that many. It splits no character.
func cut(s string, size int) string {
	if len(s) <= size {
		return s
	}
	end := size - len(cutMark)
	for back := 1; back < utf8.UTFMax && !utf8.RuneStart(s[end]); back++ {
		end--
	}
	return s[:end] + cutMark
}
