package ferry

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/link"
	"github.com/qferry/qferry/internal/slot"
	"github.com/qferry/qferry/qwp"
)

// playWindow runs a transcript, in which each line is "command => answer".
//
//	send s 0 1.   symbols alone, frame 0, and frame 1, which ends a group of one row
//	ok SEQ [TXN]  an OK, with a transaction of the one table
//	durable TXN
//	nack SEQ
//	room, suspect, state
func playWindow(t *testing.T, w *window, transcript string) {
	t.Helper()
	var from int64
	resolved := func(p progress) string {
		if p.to == noFrame {
			return "nothing"
		}
		return fmt.Sprintf("to %d, rows %d", p.to, p.Rows)
	}
	for line := range strings.Lines(strings.TrimSpace(transcript)) {
		command, want, _ := strings.Cut(line, "=>")
		var verb, got string
		var a, b int64
		n, _ := fmt.Sscan(command, &verb, &a, &b)
		switch verb {
		case "send":
			for _, word := range strings.Fields(command)[1:] {
				m := message{fsn: noFrame, from: from, size: 10, ends: strings.HasSuffix(word, ".")}
				if _, _ = fmt.Sscanf(word, "%d", &m.fsn); m.ends {
					m.group, from = slot.Amount{Rows: 1}, m.fsn+1
				}
				w.send([]message{m})
			}
		case "ok":
			p, err := w.ok(a, []qwp.TableTxn{{Name: "t", Txn: b}}[:n-2])
			if got = resolved(p); err != nil {
				got += ", never sent"
			}
		case "durable":
			got = resolved(w.uploaded([]qwp.TableTxn{{Name: "T", Txn: a}}))
		case "nack":
			got = "stray"
			if m, inTurn, ok := w.refused(a); ok {
				got = fmt.Sprintf("frame %d of group %d, in turn %v", m.fsn, m.from, inTurn)
			}
		case "room":
			bytes, _ := w.room()
			got = fmt.Sprint(bytes)
		case "suspect":
			got = "none"
			if from, ok := w.suspect(); ok {
				got = fmt.Sprint(from)
			}
		case "state":
			got = fmt.Sprintf("idle %v, answered %v, upload due %v", w.idle(), w.answered(), w.awaitsUpload())
		default:
			t.Fatalf("unknown command in %q", line)
		}
		require.Equal(t, strings.TrimSpace(want), got, line)
	}
}

func TestWindowResolvesWholeGroups(t *testing.T) {
	playWindow(t, &window{}, `
		ok 0  => nothing, never sent
		send s 0. 1. 2 2 3.
		ok 6  => nothing, never sent
		ok -1 => nothing, never sent
		ok 0  => nothing
		ok 3  => to 1, rows 2
		ok 1  => nothing
		ok 4  => nothing
		state => idle false, answered false, upload due false
		send 4.
		ok 6  => to 4, rows 2
		state => idle true, answered true, upload due false
		send 5.
		ok 7  => to 5, rows 1`)
}

func TestWindowBlamesOnlyDataInFlight(t *testing.T) {
	playWindow(t, &window{}, `
		send 0. s 1 2.
		suspect => none
		nack 0  => frame 0 of group 0, in turn true
		nack 1  => stray
		nack 3  => frame 2 of group 1, in turn false
		nack 4  => stray
		nack -1 => stray
		ok 0    => to 0, rows 1
		nack 0  => stray
		nack 3  => frame 2 of group 1, in turn true
		suspect => 1`)
}

func TestWindowWaitsForUploads(t *testing.T) {
	playWindow(t, &window{durable: new(link.Durable)}, `
		send 0. 1 2. 3.
		ok 0 5    => nothing
		state     => idle false, answered false, upload due true
		ok 1 6    => nothing
		ok 2      => nothing
		ok 0      => nothing
		durable 4 => nothing
		durable 5 => to 0, rows 1
		durable 9 => to 2, rows 1
		state     => idle false, answered false, upload due false
		ok 3 8    => to 3, rows 1`)
}

func TestWindowOpensAsOKsArrive(t *testing.T) {
	playWindow(t, &window{allowance: 1}, `
		room => 1
		send 0.
		room => -9
		ok 0 => to 0, rows 1
		room => 11
		send 1. 2.
		ok 2 => to 2, rows 2
		room => 31`)
}
