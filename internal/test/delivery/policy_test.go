package delivery

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/rejection"
	"github.com/qferry/qferry/sender"
)

// requireOutcome checks what became of the second of three batches of one row.
// A stall must be over by now, or end by itself.
func (sc *scene) requireOutcome(s *sender.Sender, second sender.Receipt, want rejection.Outcome) *rejection.Error {
	t := sc.T
	t.Helper()
	err := second.Wait(sc.Ctx)
	switch want {
	case rejection.Halted:
		require.ErrorIs(t, err, sender.ErrHalted)
		require.Equal(t, []int64{0}, sc.IDs())
		require.EqualValues(t, 2, s.Stats().BacklogRows)
	case rejection.Discarded:
		require.Equal(t, []int64{1}, rig.RejectedIDs(t, rig.Rejection(t, err)))
		require.NoError(t, s.Drain(sc.Ctx))
		require.Equal(t, []int64{0, 2}, sc.IDs())
	default:
		require.NoError(t, err)
		require.NoError(t, s.Drain(sc.Ctx))
		require.Equal(t, []int64{0, 1, 2}, sc.IDs())
		require.NoError(t, s.Stats().Stall)
	}
	rig.Balanced(t, s.Stats())
	reports := sc.told(want)
	require.NotEmpty(t, reports)
	return reports[len(reports)-1]
}

// threeBatches publishes rows 0, 1 and 2 before the server sees any, and returns
// the receipt of row 1.
func (sc *scene) threeBatches(s *sender.Sender) sender.Receipt {
	sc.Stall()
	defer sc.Resume()
	var receipts []sender.Receipt
	for id := range int64(3) {
		receipts = append(receipts, sc.Publish(s, id, id+1))
		time.Sleep(10 * time.Millisecond) // so that over QWP each is a message
	}
	return receipts[1]
}

// refuseUntilAlone refuses each message with the row of this id, up to the first
// that has no other row.
func (sc *scene) refuseUntilAlone(id int64, refusal qwptest.Action) {
	var done atomic.Bool
	sc.Intercept(func(req qwptest.Request) qwptest.Action {
		if done.Load() || !hasRow(req, id) {
			return qwptest.Action{}
		}
		done.Store(len(slices.Collect(req.Message.Rows())) == 1)
		return refusal
	})
}

func TestPolicyTable(t *testing.T) {
	const terminal, retire, retry, other = rejection.Terminal, rejection.RejectAndContinue, rejection.Retriable, rejection.RetriableOther
	type row struct {
		status   qwp.Status
		category rejection.Category
		keys     string
		want     rejection.Policy
	}
	var rows []row
	for _, r := range []row{
		{qwp.StatusSchemaMismatch, rejection.SchemaMismatch, "on_schema_error", retire},
		{qwp.StatusParseError, rejection.ParseError, "on_parse_error", terminal},
		{qwp.StatusSecurityError, rejection.SecurityError, "on_security_error", terminal},
		{qwp.StatusWriteError, rejection.WriteError, "on_write_error", retry},
		{qwp.StatusInternalError, rejection.InternalError, "on_internal_error", retry},
	} {
		rows = append(rows, row{r.status, r.category, "", r.want}, row{r.status, r.category, "on_server_error=retriable_other;", other})
		for _, p := range []rejection.Policy{terminal, retire, retry} {
			rows = append(rows, row{r.status, r.category, fmt.Sprintf("on_server_error=retriable_other;%s=%v;", r.keys, p), p})
		}
	}
	rows = append(rows, row{qwp.StatusNotWritable, rejection.NotWritable, "on_server_error=reject_and_continue;", other})
	if !rig.OverHTTP() {
		rows = append(rows,
			row{0x7f, rejection.Unknown, "on_server_error=terminal;", retry},
			row{qwp.StatusDictionaryGap, rejection.DictionaryGap, "on_server_error=terminal;", retry},
		)
	}
	outcomes := map[rejection.Policy]rejection.Outcome{
		terminal: rejection.Halted, retire: rejection.Discarded, retry: rejection.Stalled, other: rejection.Stalled,
	}
	for _, r := range rows {
		t.Run(fmt.Sprint(r.category, " ", r.keys), func(t *testing.T) {
			inScene(t, func(t *testing.T, sc *scene) {
				sc.refuseUntilAlone(1, qwptest.Action{Reject: r.status, Text: "why"})
				s := sc.open(r.keys, sc.Handler())
				e := sc.requireOutcome(s, sc.threeBatches(s), outcomes[r.want])
				require.Equal(t, []any{r.category, r.want, int64(1)}, []any{e.Category, e.Policy, e.RejectedFSN})
				require.Contains(t, e.Message, "why")
				require.Len(t, sc.Reports.All(), 1)
			})
		})
	}
}

func TestPoison(t *testing.T) {
	for name, action := range map[string]qwptest.Action{"refused": {Reject: qwp.StatusWriteError}, "dropped": {Drop: true}} {
		for policy, want := range map[string]rejection.Outcome{
			"retry": rejection.Stalled, "terminal": rejection.Halted, "reject_and_continue": rejection.Discarded,
		} {
			t.Run(name+" "+policy, func(t *testing.T) {
				inScene(t, func(t *testing.T, sc *scene) {
					sc.onRow(1, func() qwptest.Action { return action })
					s := sc.open("on_poison="+policy+";", sc.Handler())
					second := sc.threeBatches(s)
					time.Sleep(5*time.Second - time.Millisecond)
					require.EqualValues(t, 2, s.Stats().BacklogRows, "the window has not passed")
					require.False(t, s.Stats().Halted)

					time.Sleep(time.Minute)
					require.Less(t, sc.Stats().Connections, int64(35), "retries are paced")
					if want == rejection.Stalled {
						require.ErrorContains(t, s.Stats().Stall, "poison")
						sc.Intercept(nil)
					}
					e := sc.requireOutcome(s, second, want)
					require.ErrorContains(t, e, "poison")
					require.Equal(t, action.Drop, e.RejectedFSN < 0)
				})
			})
		}
	}
}

func TestOutageIsNotPoison(t *testing.T) {
	rig.OnlyQWP(t, "Close frames")
	inScene(t, func(t *testing.T, sc *scene) {
		sc.onRow(1, func() qwptest.Action { return qwptest.Action{Reject: qwp.StatusNotWritable} })
		s := sc.open("on_poison=reject_and_continue;", sc.Handler())
		second := sc.threeBatches(s)
		time.Sleep(30 * time.Second)
		sc.onRow(1, func() qwptest.Action { return qwptest.Action{CloseCode: 1001} })
		time.Sleep(30 * time.Second)
		sc.Stop()
		time.Sleep(30 * time.Second)
		sc.Intercept(nil)
		require.NoError(t, sc.Restart())
		require.NotContains(t, sc.requireOutcome(s, second, rejection.Stalled).Error(), "poison")
	})
}

func TestStrayRefusalRejectsNothing(t *testing.T) {
	rig.OnlyQWP(t, "replies that nothing asked for")
	for name, c := range map[string]struct {
		reply qwp.Response
		want  rejection.Outcome
	}{
		"never sent":       {qwp.Response{Status: qwp.StatusSchemaMismatch, Sequence: 99}, rejection.Stalled},
		"no sequence":      {qwp.Response{Status: qwp.StatusSchemaMismatch, Sequence: -1}, rejection.Stalled},
		"already accepted": {qwp.Response{Status: qwp.StatusSchemaMismatch, Sequence: 0}, rejection.Stalled},
		"terminal":         {qwp.Response{Status: qwp.StatusParseError, Sequence: 99}, rejection.Halted},
	} {
		t.Run(name, func(t *testing.T) {
			inScene(t, func(t *testing.T, sc *scene) {
				var done atomic.Bool
				sc.onRow(1, func() qwptest.Action {
					if done.Swap(true) {
						return qwptest.Action{}
					}
					return qwptest.Action{Reply: c.reply.Append(nil), Silent: true}
				})
				s := sc.open("", sc.Handler())
				e := sc.requireOutcome(s, sc.threeBatches(s), c.want)
				require.EqualValues(t, -1, e.RejectedFSN)
				require.Zero(t, e.RowCount)
			})
		})
	}
}

func TestStrayRefusalOfAnIdleSenderIsNoLastingStall(t *testing.T) {
	rig.OnlyQWP(t, "replies that nothing asked for")
	inScene(t, func(t *testing.T, sc *scene) {
		ok, stray := qwp.Response{Sequence: 0}, qwp.Response{Status: qwp.StatusInternalError, Sequence: 7}
		frame := stray.Append(nil)
		sc.onRow(0, func() qwptest.Action {
			return qwptest.Action{Reply: ok.Append(nil), Raw: append([]byte{0x82, byte(len(frame))}, frame...), Silent: true}
		})
		s := sc.open("", sc.Handler())
		require.NoError(t, sc.Publish(s, 0, 1).Wait(sc.Ctx))
		time.Sleep(time.Minute)
		require.Len(t, sc.told(rejection.Stalled), 1)
		require.NoError(t, s.Stats().Stall)
	})
}

func TestRunOfRejectionsIsPaced(t *testing.T) {
	rig.OnlyQWP(t, "a new connection after each refusal")
	inScene(t, func(t *testing.T, sc *scene) {
		const n = 30
		s := sc.open("")
		began := time.Now()
		sc.rejectEach(s, 0, n)
		require.NoError(t, sc.Publish(s, n, n+1).Wait(sc.Ctx))
		each := time.Since(began) / n // on the bubble's clock
		require.True(t, each >= time.Millisecond && each <= 10*time.Millisecond, each)
		require.LessOrEqual(t, sc.Stats().Connections, int64(n+2), "one more for the merged message")
		require.Less(t, sc.Stats().Messages, int64(4*n), "the backlog is not sent over and over")
	})
}
