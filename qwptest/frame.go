package qwptest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// WebSocket opcodes and close codes, from RFC 6455.
const (
	opContinuation = 0x0
	opText         = 0x1
	opBinary       = 0x2
	opClose        = 0x8
	opPing         = 0x9
	opPong         = 0xA

	closeNormal      = 1000
	closeProtocol    = 1002
	closeUnsupported = 1003
	closeTooBig      = 1009
)

// closeWith is an error that ends a connection with a Close frame of that code.
// Any other error just drops it.
type closeWith int

func (c closeWith) Error() string { return fmt.Sprintf("close with code %d", int(c)) }

var errDrop = errors.New("drop the connection")

// readFrame reads one frame from a client into buf's memory. It takes only what
// QuestDB takes, so no fragments and no text, and judges a size by the header.
func readFrame(r io.Reader, buf []byte, limit int) (op byte, payload []byte, err error) {
	var head [14]byte
	if _, err := io.ReadFull(r, head[:2]); err != nil {
		return 0, nil, err
	}
	final, reserved, op := head[0]&0x80 != 0, head[0]&0x70 != 0, head[0]&0x0F
	masked, size := head[1]&0x80 != 0, uint64(head[1]&0x7F)
	if reserved || !masked || op&7 > 2 {
		return 0, nil, errDrop
	}
	sizeBytes := 0
	switch size {
	case 126:
		size, sizeBytes = 0, 2
	case 127:
		size, sizeBytes = 0, 8
	}
	rest := head[2 : 2+sizeBytes+4]
	if _, err := io.ReadFull(r, rest); err != nil {
		return 0, nil, err
	}
	for _, b := range rest[:sizeBytes] {
		size = size<<8 | uint64(b)
	}
	switch control := op >= opClose; {
	case control && (!final || size > 125 || op == opClose && size == 1):
		return 0, nil, errDrop
	case !control && size > uint64(limit):
		return 0, nil, closeWith(closeTooBig)
	}
	payload = slices.Grow(buf[:0], int(size))[:size]
	if _, err := io.ReadFull(r, payload); err != nil {
		return 0, nil, err
	}
	switch {
	case op == opText:
		return 0, nil, closeWith(closeUnsupported)
	case op == opContinuation || !final:
		return 0, nil, closeWith(closeProtocol)
	}
	unmask(payload, rest[sizeBytes:])
	return op, payload, nil
}

func unmask(b, key []byte) {
	wide := uint64(binary.LittleEndian.Uint32(key)) * (1<<32 + 1)
	for ; len(b) >= 8; b = b[8:] {
		binary.LittleEndian.PutUint64(b, binary.LittleEndian.Uint64(b)^wide)
	}
	for i := range b {
		b[i] ^= key[i%4]
	}
}

func serverFrame(op byte, payload []byte) []byte {
	b := append(make([]byte, 0, 10+len(payload)), 0x80|op)
	switch n := len(payload); {
	case n < 126:
		b = append(b, byte(n))
	case n < 1<<16:
		b = binary.BigEndian.AppendUint16(append(b, 126), uint16(n))
	default:
		b = binary.BigEndian.AppendUint64(append(b, 127), uint64(n))
	}
	return append(b, payload...)
}

// echoCode returns the code with which to answer a client's Close frame.
func echoCode(payload []byte) closeWith {
	if len(payload) < 2 {
		return closeNormal
	}
	switch code := closeWith(binary.BigEndian.Uint16(payload)); {
	case code == 1004, code >= 2000 && code < 3000:
		return closeProtocol
	case code < 1000, code == 1005, code == 1006, code >= 1015 && code < 2000, code >= 5000:
		return closeNormal
	default:
		return code
	}
}
