package queue

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/rejection"
)

func retireFrames(l *ledger, from, to int64) *rejection.Error {
	e := &rejection.Error{From: from, To: to, RowCount: 10}
	l.retire(&entry{err: e})
	l.forget(to)
	return e
}

// Random flushes, acks, retirements and changes of owner, against a model that
// remembers every frame.
func TestLedgerAgreesWithAFullHistory(t *testing.T) {
	for seed := range uint64(100) {
		rng := rand.New(rand.NewPCG(seed, 0))
		l := &ledger{owner: &Account{}}
		last, acked := int64(-1), int64(-1)
		retired := map[int64]*rejection.Error{}
		var receipts []Receipt
		for range 200 {
			to := min(last, acked+1+rng.Int64N(3))
			switch op := rng.IntN(20); {
			case op < 6:
				last++
			case op < 13:
				wanted := op < 11
				if c := l.receipt(l.owner, last, acked, wanted); wanted {
					receipts = append(receipts, c)
				}
			case op == 13:
				l.owner = &Account{first: last + 1, from: last + 1}
			case to == acked:
			case op < 17:
				l.forget(to)
				acked = to
			default:
				from := acked + 1
				acked = to
				e := retireFrames(l, from, to)
				for fsn := from; fsn <= to; fsn++ {
					retired[fsn] = e
				}
			}
			require.LessOrEqual(t, len(l.pages), 2, "seed %d", seed)
		}
		for _, c := range receipts {
			var want error
			for fsn := c.To; fsn >= c.From; fsn-- {
				if e := retired[fsn]; e != nil {
					want = e
				}
			}
			if got := c.rejection(); got != want { //nolint:errorlint // it must be the very same
				t.Fatalf("seed %d, frames %d to %d: got %v, want %v", seed, c.From, c.To, got, want)
			}
		}
	}
}

func TestLedgerKeepsAnEarlierOwnersRejectionsFromTheNext(t *testing.T) {
	first, next := &Account{}, &Account{first: 1, from: 1, failFast: true}
	l := &ledger{owner: first}
	c := l.receipt(first, 0, -1, true)
	l.owner = next
	e := retireFrames(l, 0, 0)
	require.Same(t, e, c.rejection())
	require.NoError(t, next.takeRejections())
	require.Nil(t, next.Failure())

	e = retireFrames(l, 1, 1)
	require.NotSame(t, retireFrames(l, 2, 2), next.Failure())
	require.Same(t, e, next.Failure())
}

func TestAccountSumsUpWhatItCannotKeep(t *testing.T) {
	a := &Account{}
	l := &ledger{owner: a}
	for fsn := range int64(1000) {
		_ = retireFrames(l, fsn, fsn)
	}
	require.Len(t, a.unreturned, maxUnreturned)
	require.Empty(t, l.pages)
	require.ErrorContains(t, a.takeRejections(), "and 936 more rejections, of 9360 rows")
	require.NoError(t, a.takeRejections())
}
