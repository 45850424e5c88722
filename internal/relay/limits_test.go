package relay_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
)

func TestRequestsOverALimitOrDamagedStoreNothing(t *testing.T) {
	o := defaults()
	o.MaxBody, o.MaxLine = 64<<10, 1<<10
	s := startWith(t, o)
	large, small := lines(0, 2000, 0), zip(t, lines(0, 500, 0))
	// Each row has one column, and a null in all the others.
	var sparse strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&sparse, "t c%d=t\n", i%2000)
	}
	gzipped := []string{"Content-Encoding", "gzip"}
	for name, c := range map[string]struct {
		got    answer
		status int
		want   string
	}{
		"long":             {s.post(large), 413, "more than 65536 bytes (--max-body)"},
		"long, in chunks":  {s.send(http.MethodPost, "/write", io.MultiReader(strings.NewReader(large))), 413, "--max-body"},
		"long unzipped":    {s.post(zip(t, large), gzipped...), 413, "--max-body"},
		"long line":        {s.post(lines(0, 2, 0) + lines(2, 3, 2000)), 413, "error in line 3: the line has more than 1024 bytes"},
		"large as rows":    {s.post(sparse.String()), 413, "twice --max-body"},
		"not gzip":         {s.post(lines(0, 1, 0), gzipped...), 400, "invalid header"},
		"gzip cut short":   {s.post(small[:len(small)-4], gzipped...), 400, "incomplete or damaged"},
		"gzip checksum":    {s.post(small[:len(small)-8]+"12345678", gzipped...), 400, "checksum"},
		"another encoding": {s.post(lines(0, 1, 0), "Content-Encoding", "br"), 415, "gzip"},
		"precision":        {s.send(http.MethodPost, "/write?precision=d", strings.NewReader(lines(0, 1, 0))), 400, "unsupported precision"},
		"from a web page":  {s.post(lines(0, 1, 0), "Origin", "null"), 403, "Origin"},
	} {
		require.Equal(t, c.status, c.got.status, name)
		require.Contains(t, c.got.Message, c.want, name)
	}
	require.Zero(t, s.relay.Stats().RowsPublished)
	s.mustPost(small, gzipped...)
	require.Equal(t, rig.Range(0, 500), s.ids())
}

// A slowClient makes a request piece by piece.
type slowClient struct {
	*scene
	conn    net.Conn
	answers *bufio.Reader
	last    string // what sendMost has left unsent
}

func (s *scene) connect() *slowClient {
	conn, err := s.dial(s.ctx, "tcp", s.addr)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return &slowClient{scene: s, conn: conn, answers: bufio.NewReader(conn)}
}

// sendMost sends all of a request but its last byte. It returns once the relay has begun to read the body.
func (s *scene) sendMost(text string) *slowClient {
	c := s.connect()
	c.last = text[len(text)-1:]
	c.write(fmt.Sprintf("POST /write HTTP/1.1\r\nHost: relay\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", len(text)))
	require.Equal(s.t, http.StatusContinue, c.answer().status)
	c.write(text[:len(text)-1])
	return c
}

func (c *slowClient) write(text string) {
	_, err := io.WriteString(c.conn, text)
	require.NoError(c.t, err)
}

func (c *slowClient) stopSending() {
	require.NoError(c.t, c.conn.(interface{ CloseWrite() error }).CloseWrite())
}

// awaitHangUp returns how long the relay takes to close the connection.
func (c *slowClient) awaitHangUp() time.Duration {
	began := time.Now()
	_, err := io.Copy(io.Discard, c.answers)
	require.NoError(c.t, err)
	return time.Since(began)
}

func (c *slowClient) answer() answer {
	resp, err := http.ReadResponse(c.answers, nil)
	require.NoError(c.t, err)
	return read(c.t, resp)
}

func (c *slowClient) finish() answer {
	c.write(c.last)
	return c.answer()
}

func TestSlowClientHoldsUpNoOtherButTakesATurn(t *testing.T) {
	o := defaults()
	o.MaxRequests = 2
	s := startWith(t, o)
	first := s.sendMost(lines(1, 2, 0))
	s.mustPost(lines(0, 1, 0))
	second := s.sendMost(lines(2, 3, 0))
	a := s.post(lines(9, 10, 0))
	require.Equal(t, http.StatusServiceUnavailable, a.status)
	require.Contains(t, a.Message, "--max-requests")
	require.Equal(t, http.StatusNoContent, first.finish().status)
	require.Equal(t, http.StatusNoContent, second.finish().status)
	require.Equal(t, rig.Range(0, 3), s.ids())
}

func TestClientThatStallsOrLeavesStoresNothing(t *testing.T) {
	inBubble(t, defaults(), func(t *testing.T, s *scene) {
		began := time.Now()
		stalled, gone := s.sendMost(lines(0, 9, 0)), s.sendMost(lines(0, 9, 0))
		gone.stopSending()
		require.Equal(t, http.StatusBadRequest, gone.answer().status)
		require.Equal(t, http.StatusRequestTimeout, stalled.answer().status)
		require.Equal(t, defaults().ReadTimeout, time.Since(began))
		require.Zero(t, s.relay.Stats().RowsPublished)
	})
}

func TestHeadersAndIdleConnectionsAreLimited(t *testing.T) {
	inBubble(t, defaults(), func(t *testing.T, s *scene) {
		stalled := s.connect()
		stalled.write("POST /write HTTP/1.1\r\n")
		require.Equal(t, 10*time.Second, stalled.awaitHangUp())

		idle := s.sendMost(lines(0, 1, 0))
		require.Equal(t, http.StatusNoContent, idle.finish().status)
		require.Equal(t, 2*time.Minute, idle.awaitHangUp())

		s.mustPost("", "X-Long", strings.Repeat("x", 15<<10))
		require.Equal(t, http.StatusRequestHeaderFieldsTooLarge, s.post("", "X-Long", strings.Repeat("x", 32<<10)).status)
	})
}

func TestBodiesShareABoundedMemory(t *testing.T) {
	inBubble(t, defaults(), func(t *testing.T, s *scene) { // which gives them 16 MiB
		text := lines(0, 70, 100<<10)
		slow := []*slowClient{s.sendMost(text), s.sendMost(text)}
		synctest.Wait()
		began := time.Now()
		a := s.post(lines(0, 40, 100<<10))
		require.Equal(t, http.StatusServiceUnavailable, a.status)
		require.Contains(t, a.Message, "too many large requests")
		require.Equal(t, 3*time.Second, time.Since(began))
		for _, c := range slow {
			require.Equal(t, http.StatusNoContent, c.finish().status)
		}
		s.mustPost(text)
	})
}

func TestRequestsUnderWayGetTenSecondsWhenTheRelayStops(t *testing.T) {
	inBubble(t, defaults(), func(t *testing.T, s *scene) {
		slow, stalled := s.sendMost(lines(0, 3, 0)), s.sendMost(lines(3, 6, 0))
		go s.stop() // the scene's cleanup waits for it
		time.Sleep(9 * time.Second)
		_, err := s.dial(s.ctx, "tcp", s.addr)
		require.Error(t, err)
		require.Equal(t, http.StatusNoContent, slow.finish().status)
		require.Equal(t, time.Second, stalled.awaitHangUp())
		require.Equal(t, rig.Range(0, 3), s.ids())
	})
}

// A pause is an empty reader that takes its time.
type pause time.Duration

func (p pause) Read([]byte) (int, error) {
	time.Sleep(time.Duration(p))
	return 0, io.EOF
}

func TestBodiesThatDoNotFitTogetherTakeTurns(t *testing.T) {
	const clients, rows = 7, 19
	o := defaults()
	o.MaxBody = 2 << 20
	text := lines(0, rows, 100<<10)
	cut := len(text) * 9 / 10 // so the first parts alone are more than the 10 MiB for bodies
	for name, length := range map[string]int{"with a length": len(text), "in chunks": -1} {
		inBubble(t, o, func(t *testing.T, s *scene) {
			var wg sync.WaitGroup
			for range clients {
				body := io.MultiReader(strings.NewReader(text[:cut]), pause(100*time.Millisecond), strings.NewReader(text[cut:]))
				req, err := http.NewRequestWithContext(s.ctx, http.MethodPost, "http://"+s.addr+"/write", body)
				require.NoError(t, err)
				req.ContentLength = int64(length)
				wg.Go(func() {
					resp, err := s.client.Do(req)
					if assert.NoError(t, err, name) {
						assert.Equal(t, http.StatusNoContent, read(t, resp).status, name)
					}
				})
			}
			wg.Wait()
			require.EqualValues(t, clients*rows, s.relay.Stats().RowsPublished, name)
		})
	}
}

// Python's and Rust's clients send a whole request before they read. Were the connection closed
// under them, they would report a network error, and try again.
func TestClientThatSendsAllBeforeItReadsGetsItsRefusal(t *testing.T) {
	o := defaults()
	o.MaxBody, o.Token = 64<<10, "secret"
	s := startWith(t, o)
	const token = "Authorization: Bearer secret\r\n"
	text := strings.Repeat("\n", 16<<20) // more than the sockets hold
	whole := fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(text), text)
	for _, c := range []struct {
		request string
		status  int
	}{
		{whole, 401},
		{"Origin: null\r\n" + whole, 403},
		{token + whole, 413},
		{token + fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", len(text), text), 413},
		{token + "Expect: 100-continue\r\nContent-Length: 99999\r\n\r\n", 413},
	} {
		raw := s.connect()
		raw.write("POST /write HTTP/1.1\r\nHost: relay\r\n" + c.request)
		require.Equal(t, c.status, raw.answer().status)
		require.NoError(t, raw.conn.Close())
	}
}

func TestColumnsOfARequestAreLimited(t *testing.T) {
	s := startWith(t, defaults())
	var fields []string
	for i := range 1000 {
		fields = append(fields, fmt.Sprintf("c%d=t", i))
	}
	request := func(tables int) string {
		var text strings.Builder
		for i := range 40 {
			fmt.Fprintf(&text, "t%d %s\n", i%tables, strings.Join(fields, ","))
		}
		return text.String()
	}
	a := s.post(request(40))
	require.Equal(t, http.StatusRequestEntityTooLarge, a.status)
	require.Contains(t, a.Message, "different columns")
	require.Zero(t, s.relay.Stats().RowsPublished)
	s.mustPost(request(2))

	var bare strings.Builder
	for i := range 40_000 {
		fmt.Fprintf(&bare, "t%d a=\n", i)
	}
	require.Contains(t, s.post(bare.String()).Message, "different columns", "a table with only nulls counts as one")
}

// A field takes a few bytes of a line and some hundreds while it is parsed, even if it repeats a name.
func TestFieldsOfALineAreLimited(t *testing.T) {
	s := startWith(t, defaults())
	for _, line := range []string{"t " + strings.Repeat("a=t,", 4096) + "id=9i", "t" + strings.Repeat(",a=x", 4096) + " id=9i"} {
		a := s.post(lines(9, 10, 0) + line)
		require.Equal(t, http.StatusBadRequest, a.status)
		require.Contains(t, a.Message, "error in line 2: the line has too many fields")
	}
	s.mustPost("t " + strings.Repeat("a=t,", 4095) + "id=0i")
	require.Equal(t, rig.Range(0, 1), s.ids())
}

func TestRefusalDoesNotRepeatALongText(t *testing.T) {
	s := startWith(t, defaults())
	long := strings.Repeat("a", 100_000)
	for _, line := range []string{"% a=t", "t %=t", "t,%=x", "t %", "t a=%", "t a=t %", "t %/=t", "%? a=t"} {
		a := s.post(strings.Replace(line, "%", long, 1))
		require.Equal(t, http.StatusBadRequest, a.status, line)
		require.Less(t, len(a.Message), 1000, line)
	}
}
