package pool

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestQueueStaysInOrderOfDeadlines(t *testing.T) {
	var r roster
	order := func() (seconds []int64) {
		var prev *waiter
		for w := r.first; w != nil; prev, w = w, w.next {
			require.Same(t, prev, w.prev)
			seconds = append(seconds, w.deadline.Unix())
		}
		require.Same(t, prev, r.last)
		require.Len(t, seconds, r.waiting)
		return seconds
	}
	waiters := map[int64]*waiter{}
	for _, second := range []int64{2, 5, 1, 3, 6} {
		waiters[second] = r.enqueue(nil, time.Unix(second, 0))
	}
	require.Equal(t, []int64{1, 2, 3, 5, 6}, order())
	for _, second := range []int64{3, 1, 6} {
		r.answer(waiters[second], grant{})
	}
	require.Equal(t, []int64{2, 5}, order())
	r.failAll(ErrExhausted)
	require.Empty(t, order())
	require.ErrorIs(t, (<-waiters[5].answer).err, ErrExhausted)
}

func TestRosterTakesTheNewestIdleSlotAndThenGrows(t *testing.T) {
	r := roster{members: []*member{{name: "0"}, {name: "1"}, {name: "2", shunned: true}, {name: "3"}, {name: "4"}}}
	r.rest(r.members[0], time.Time{})
	r.rest(r.members[1], time.Time{})
	r.restBehind(r.members[4], time.Time{})
	take := func(want *member) string {
		m, err := r.take(want)
		require.NoError(t, err)
		if m == nil {
			return "wait"
		}
		return m.name
	}
	require.Equal(t, []string{"1", "0", "4", "3", "wait"}, []string{take(nil), take(nil), take(nil), take(nil), take(nil)})
	require.Equal(t, "wait", take(r.members[1]))
	require.Equal(t, "2", take(r.members[2]), "a key has no other slot to try")
}
