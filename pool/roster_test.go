package pool

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestWaitersOfAllLinesTakeTurnsByDeadlineAndArrival(t *testing.T) {
	var ws waiters
	a, b := &member{}, &member{}
	join := func(want *member, second int64) *waiter { return ws.enqueue(want, time.Unix(second, 0)) }
	second := join(a, 2)
	fifth := join(nil, 5)
	first := join(a, 1)
	third := join(b, 3)
	gone := join(a, 3)
	fourth := join(a, 3)
	ws.answer(gone, grant{})
	require.Same(t, third, ws.firstWho(func(want *member) bool { return want != a }))
	for _, w := range []*waiter{first, second, third} {
		require.Same(t, w, ws.first())
		ws.answer(w, grant{})
	}
	require.Equal(t, 2, ws.waiting)
	ws.failAll(ErrExhausted)
	require.Nil(t, ws.first())
	require.ErrorIs(t, (<-fourth.answer).err, ErrExhausted)
	require.ErrorIs(t, (<-fifth.answer).err, ErrExhausted)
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
