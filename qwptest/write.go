package qwptest

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/qferry/qferry/internal/lineproto/parse"
	"github.com/qferry/qferry/qwp"
)

// write is the parsed body of a POST /write.
type write struct {
	lines []line       // up to the first bad one
	bad   *parse.Error // nil if all are good
}

type line struct {
	row         qwp.Row
	literals    []parse.Literal
	hasTimeUnit bool
}

// answerWrite acts on a POST /write from a client that may write to this node.
func (h httpConn) answerWrite(req *http.Request, body []byte, s *session) (httpReply, error) {
	precision, known := parse.Precision(req.URL.Query().Get("precision"))
	text, failure := decodeBody(req.Header.Get("Content-Encoding"), body, s.cfg.release)
	switch {
	case failure != nil:
		return h.refuse(failure), nil
	case !known:
		return h.refuse(errPrecision), nil
	case len(text) == 0:
		return noContent, nil
	}
	r := Request{Conn: h.id, Header: req.Header, Sequence: h.next, Bytes: text}
	h.next++
	h.srv.db.update(func() {
		h.srv.stats.Messages++
		h.srv.stats.Bytes += int64(len(body))
	})
	if h.silent {
		return httpReply{}, nil
	}
	maxLine := cmp.Or(s.cfg.advertised, largestBody)
	w := parseWrite(text, parse.Options{Version: s.cfg.release.lineVersion(), Precision: precision, MaxLine: maxLine})
	var a Action
	rejectedLine := noLine
	rejection, intercept := h.srv.nextFault(w.bad == nil && len(w.lines) > 0)
	switch {
	case rejection != nil:
		a, rejectedLine = *rejection, 1
	case intercept != nil:
		r.Message, r.Err = w.message()
		a = intercept(r)
	}
	return h.actOnWrite(w, s, a, rejectedLine)
}

// actOnWrite carries out a. A rejection in it is blamed on rejectedLine.
func (h httpConn) actOnWrite(w write, s *session, a Action, rejectedLine int) (httpReply, error) {
	if a.Delay > 0 && !sleep(a.Delay, h.link.cut) || isClosed(h.link.cut) {
		return httpReply{}, errDrop
	}
	if forged := slices.Concat(a.Reply, a.Raw); len(forged) > 0 {
		h.write(forged)
	}
	var failure *writeError
	if !a.replaces() || a.AfterCommit {
		failure = s.processWrite(w, h.tableOrder)
	}
	if failure == nil && a.Reject != qwp.StatusOK {
		failure = injected(a.Reject, a.Text, rejectedLine)
	}
	drops := a.CloseCode != 0 || a.Drop
	switch {
	case failure != nil:
		reply := h.refuse(failure)
		reply.closes = drops
		return reply, nil
	case drops:
		return httpReply{}, errDrop
	}
	h.silent = a.Silent
	return noContent, nil
}

// refuse counts a failed write and returns its reply.
func (h httpConn) refuse(e *writeError) (reply httpReply) {
	s := h.srv
	var hook func(string)
	s.db.update(func() {
		if e == errNotWritable {
			s.stats.Refused++
			reply = h.misdirected()
			return
		}
		s.stats.Rejections++
		reply = e.reply(s.nextErrorID())
		hook = s.cfg.onRejection
	})
	if hook != nil {
		hook(e.reason())
	}
	return reply
}

// decodeBody undoes gzip. Like QuestDB, it takes any other encoding for none.
func decodeBody(encoding string, body []byte, r release) ([]byte, *writeError) {
	switch {
	case !strings.EqualFold(encoding, "gzip"):
		return body, nil
	case !r.hasGzip():
		return nil, errNoGzip
	case len(body) == 0:
		return nil, nil
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(body))
	if err != nil {
		return nil, errBadGzip
	}
	unzipped.Multistream(false) // QuestDB stops inflating at the end of the first member
	text, err := io.ReadAll(io.LimitReader(unzipped, largestBody+1))
	switch {
	case err != nil:
		return nil, errBadGzip
	case len(text) > largestBody:
		return nil, errInflatesTooFar
	}
	return text, nil
}

func parseWrite(text []byte, opts parse.Options) write {
	var w write
	lines := parse.NewReader(bytes.NewReader(text), opts)
	for {
		row, err := lines.Next()
		if err != nil {
			// QuestDB drops a last line that ends inside a binary value, and reports success.
			if errors.As(err, &w.bad) && w.bad.Problem == parse.Truncated {
				w.bad = nil
			}
			return w
		}
		literals := slices.Clone(lines.Literals())
		for i := range literals {
			literals[i].Text = bytes.Clone(literals[i].Text)
		}
		w.lines = append(w.lines, line{row, literals, lines.HasTimeUnit()})
	}
}

// message returns w's rows as an interceptor sees them.
func (w write) message() (qwp.Message, error) {
	if w.bad != nil {
		return qwp.Message{}, w.bad
	}
	rows := make([]qwp.Row, len(w.lines))
	for i, l := range w.lines {
		rows[i] = l.row
	}
	packed, err := qwp.Pack(rows, 0, math.MaxInt32)
	if err != nil {
		return qwp.Message{}, err
	}
	var all qwp.Message
	for _, msg := range packed {
		m, err := qwp.Decode(msg, nil)
		if err != nil {
			return qwp.Message{}, err
		}
		all.Blocks = append(all.Blocks, m.Blocks...)
	}
	return all, nil
}
