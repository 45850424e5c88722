package relay_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/relay"
	"github.com/qferry/qferry/internal/test/crashfs"
	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
)

func TestLinesBecomeRows(t *testing.T) {
	onEachTransport(t, "", func(t *testing.T, s *scene) {
		for path, text := range map[string]string{
			"/write":                            `a,k=v\ w f=1.5,i=2i,u=3u,b=t,s="C:\Users \"x\"",seen=5t 1700000000123456789`,
			"/write?precision=u&db=x":           "b n=1i 1700000000123456\r\n\r\n",
			"/api/v2/write?precision=s&org=o":   "c,n=tag n=2i,N=3i,m=4i 1700000000",
			"/api/v2/write?precision=ms&bucket": "d n=1i 1700000000123456789n",
		} {
			a := s.send(http.MethodPost, path, strings.NewReader(zip(t, text)), "Content-Encoding", "gzip")
			require.Equal(t, http.StatusNoContent, a.status, a.text)
		}
		s.mustPost("")
		s.drain()
		for table, want := range map[string]string{
			"a": `a k="v w" f=1.5 i=2 u=3 b=true s="C:\\Users \"x\"" seen=1970-01-01T00:00:00.000005Z @2023-11-14T22:13:20.123456Z`,
			"b": `b n=1 @2023-11-14T22:13:20.123456Z`,
			"c": `c n="tag" m=4 @2023-11-14T22:13:20.000000Z`,
			"d": `d n=1 @2023-11-14T22:13:20.123456789Z`,
		} {
			require.Equal(t, "["+want+"]", fmt.Sprint(s.server.Rows(table)))
		}
	})
}

func TestNanosecondsAreKeptOnRequest(t *testing.T) {
	o := defaults()
	o.Nanos = true
	s := startWith(t, o)
	s.mustPost("t id=1i 1700000000123456789")
	s.drain()
	require.Equal(t, qwp.TimestampNanosValue(1700000000123456789), s.server.Rows("t")[0].Timestamp)
}

func TestRowWithNoTimeGetsThatOfItsArrival(t *testing.T) {
	onEachTransport(t, "", func(t *testing.T, s *scene) {
		s.server.Stop()
		before := time.Now().Truncate(time.Microsecond)
		s.mustPost("t id=1i")
		after := time.Now()
		require.NoError(t, s.server.Restart())
		s.drain()
		require.WithinRange(t, s.server.Rows("t")[0].Timestamp.Time(), before, after)
	})
}

func TestBadLineCostsItsWholeRequestAndNoOther(t *testing.T) {
	// The good lines fill more than one frame, and the flush keys must not let those go early.
	const good = 3000
	onEachTransport(t, "auto_flush_rows=10;auto_flush_interval=1;", func(t *testing.T, s *scene) {
		s.mustPost(lines(0, 5, 0))
		before := lines(100, 100+good, 1000)
		for bad, want := range map[string]string{
			"t id=oops":       `column "id": the value is invalid: "oops"`,
			"t":               "the line has no fields",
			"t a.b=1i":        `table "t", column "a.b": `,
			"t id=1i -1":      "the designated timestamp 1969-12-31 23:59:59.999999999 +0000 UTC is out of range",
			"t note=\"\xff\"": "not valid UTF-8",
		} {
			a := s.post(before + bad + "\n" + lines(0, 1, 0))
			require.Equal(t, http.StatusBadRequest, a.status)
			require.Equal(t, "invalid", a.Code)
			require.Equal(t, good+1, a.Line)
			require.NotEmpty(t, a.ErrorID)
			require.Contains(t, a.Message, "failed to parse line protocol:errors encountered on line(s):\nerror in line 3001: ")
			require.Contains(t, a.Message, want)
		}
		s.mustPost(lines(5, 10, 0))
		require.Equal(t, rig.Range(0, 10), s.ids())
	})
}

func TestFullBufferTakesNoPartOfARequest(t *testing.T) {
	// A request is three frames. After the first request the slot has room for only some of them.
	const rows = 5000
	onEachTransport(t, "sf_max_total_bytes=8m;sf_max_segment_bytes=64k;sf_compact=off;", func(t *testing.T, s *scene) {
		s.server.Stop()
		s.mustPost(lines(0, rows, 1000))
		second := lines(rows, 2*rows, 1000)
		a := s.post(second)
		require.Equal(t, http.StatusServiceUnavailable, a.status)
		require.Contains(t, a.Message, "the buffer is full")
		require.Equal(t, "1", a.header.Get("Retry-After"))
		require.EqualValues(t, rows, s.relay.Stats().RowsPublished)

		require.NoError(t, s.server.Restart())
		s.drain()
		s.mustPost(second)
		require.Equal(t, rig.Range(0, 2*rows), s.ids())
		require.Zero(t, s.relay.Stats().RowsLost)
	})
}

func TestRequestThatNoBufferCouldHoldIsNotToBeRetried(t *testing.T) {
	onEachTransport(t, "sf_max_total_bytes=1m;sf_max_segment_bytes=64k;", func(t *testing.T, s *scene) {
		a := s.post(lines(0, 2000, 1000))
		require.Equal(t, http.StatusRequestEntityTooLarge, a.status)
		require.Contains(t, a.Message, "sf_max_total_bytes")
		s.mustPost(lines(0, 2, 0))
		require.Equal(t, rig.Range(0, 2), s.ids())
	})
}

func TestRefusedRowOfALargeRequestCostsOnlyItself(t *testing.T) {
	const rows, bad = 5000, 3210
	onEachTransport(t, "dlq_retry=off;", func(t *testing.T, s *scene) {
		require.NoError(t, s.server.CreateTable(qwptest.Table{Name: "t", Columns: []qwptest.Column{{Name: "id", Type: qwp.TypeLong}}}))
		s.mustPost(lines(0, bad, 1000) + "t id=\"text\"\n" + lines(bad, rows, 1000))
		require.Equal(t, rig.Range(0, rows), s.ids())
		require.EqualValues(t, 1, s.relay.Stats().RowsRejected)
	})
}

func TestEachClientsRequestsStayInOrder(t *testing.T) {
	const clients, requests, rows = 8, 30, 10
	onEachTransport(t, "", func(t *testing.T, s *scene) {
		s.server.Stall() // or each request would be delivered before its client's next, from any slot
		var wg sync.WaitGroup
		for c := range int64(clients) {
			wg.Go(func() {
				for from := c * requests * rows; from < (c+1)*requests*rows; from += rows {
					assert.Equal(t, http.StatusNoContent, s.post(lines(from, from+rows, 0)).status)
				}
			})
		}
		wg.Wait()
		s.server.Resume()
		var got [clients][]int64
		for _, id := range s.ids() {
			got[id/(requests*rows)] = append(got[id/(requests*rows)], id)
		}
		for c := range int64(clients) {
			require.Equal(t, rig.Range(c*requests*rows, (c+1)*requests*rows), got[c])
		}
	})
}

func TestAcknowledgedRowsSurviveAPowerCutUnderDurabilityFlush(t *testing.T) {
	server, disk := newServer(t), crashfs.New()
	const keys = "sf_dir=/sf;sf_durability=flush;"
	server.Stop()
	start(t, server.Conf()+keys, defaults(), rig.OnDisk(disk)).mustPost(lines(0, 3000, 1000))

	// The first relay still runs, so only another server shows what the disk has kept.
	other := newServer(t)
	after := start(t, other.Conf()+keys, defaults(), rig.OnDisk(disk.PowerCut(nil)))
	require.NoError(t, other.WaitRows(after.ctx, "t", 3000))
}

func TestConnectStringsThatWouldBreakThePromises(t *testing.T) {
	for keys, want := range map[string]string{
		"": "needs sf_dir",
		"sf_dir=" + t.TempDir() + ";transaction=on;": "cannot have transaction=on",
		"nonsense=1;": "nonsense",
		"sf_dir=" + t.TempDir() + ";preset=none;": "cannot have another preset",
	} {
		_, err := relay.Open(t.Context(), "http::addr=127.0.0.1:1;"+keys, defaults())
		require.ErrorAs(t, err, &relay.ConfError{})
		require.ErrorContains(t, err, want)
	}
}

func TestPresetIsImpliedAndMayBeGiven(t *testing.T) {
	for _, keys := range []string{"", "preset=unattended;"} {
		onEachTransport(t, keys+"dlq_retry_max_backoff_millis=100;", func(t *testing.T, s *scene) {
			require.NoError(t, s.server.CreateTable(qwptest.Table{Name: "t"}))
			s.server.DenyInserts("t", true)
			s.mustPost(lines(0, 1, 0))
			s.drain()
			s.server.DenyInserts("t", false)
			require.NoError(t, s.server.WaitRows(s.ctx, "t", 1))
		})
	}
}

// twoFrames is a request for the ids from 1 to lastOfTwoFrames. Each of its frames has a new symbol.
func twoFrames() string {
	return lines(1, lastOfTwoFrames, 1000) + fmt.Sprintf("t,host=late id=%di", lastOfTwoFrames)
}

const lastOfTwoFrames = 3000

// fillDiskHalfWay stores the row with id 0. It then leaves the disk with no room, for a time, for
// the symbols of any frame but the next. Those are written as each frame enters the slot, so room
// for all frames is not all that a request needs.
func (s *scene) fillDiskHalfWay(full time.Duration) {
	s.mustPost(lines(0, 1, 0))
	s.drain()
	var writes atomic.Int32
	until := time.Now().Add(full)
	s.disk.SetHook(func(op crashfs.Op) error {
		if op.Kind != crashfs.Write || !strings.HasSuffix(op.Path, ".symbol-dict") {
			return nil
		}
		n := writes.Add(1)
		if n > 1 && time.Now().Before(until) {
			return syscall.ENOSPC
		}
		return nil
	})
}

// To net/http, a client that closes its sending side and waits, as `nc -N` does, has gone.
func TestRequestThatFillsTheDiskHalfWayIsFinishedOnceThereIsRoom(t *testing.T) {
	const full = 5 * time.Second
	for _, stopsSending := range []bool{false, true} {
		inBubble(t, defaults(), func(t *testing.T, s *scene) {
			s.fillDiskHalfWay(full)
			began := time.Now()
			c := s.sendMost(twoFrames())
			c.write(c.last)
			if stopsSending {
				c.stopSending()
			}
			a := c.answer()
			require.Equal(t, http.StatusNoContent, a.status, a.text)
			require.GreaterOrEqual(t, time.Since(began), full)
			require.Equal(t, rig.Range(0, lastOfTwoFrames+1), s.ids())
		})
	}
}

func TestRequestThatIsStoredInPartSaysHowMuch(t *testing.T) {
	inBubble(t, defaults(), func(t *testing.T, s *scene) {
		s.fillDiskHalfWay(time.Minute)
		a := s.post(twoFrames())
		require.Equal(t, http.StatusInternalServerError, a.status, a.text)
		var stored int64
		_, err := fmt.Sscanf(a.Message, "the disk failed after the first %d rows", &stored)
		require.NoError(t, err, a.Message)

		time.Sleep(time.Minute)
		s.mustPost(lines(9000, 9001, 0))
		require.Equal(t, rig.Range(0, 1+stored, 9000, 9001), s.ids())
	})
}
