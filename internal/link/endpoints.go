package link

import (
	"cmp"
	"slices"
	"time"
)

// A standing is what was last learnt about an endpoint. Lower is tried first.
type standing uint8

const (
	worked    standing = iota // it gave the latest connection
	candidate                 // untried, unreachable, or a primary that is catching up
	replica                   // it refused because of its role
	broke                     // its connection failed and it has not been tried since
)

type endpoint struct {
	standing  standing
	brokeAt   uint64    // orders the broken ones
	notBefore time.Time // from Retry-After
	ceiling   int       // on a message's size
}

// endpoints ranks the addresses, which it knows by index. It does no I/O.
type endpoints struct {
	all    []endpoint
	breaks uint64
}

func newEndpoints(n int) endpoints {
	return endpoints{all: slices.Repeat([]endpoint{{standing: candidate, ceiling: MaxMessage}}, n)}
}

// round returns the endpoints to try, best first. Those that asked for a pause
// are left out, unless they all did.
func (e *endpoints) round(now time.Time) []int {
	allPaused := e.pause(now) > 0
	var order []int
	for i, p := range e.all {
		if allPaused || !p.notBefore.After(now) {
			order = append(order, i)
		}
	}
	slices.SortStableFunc(order, func(i, j int) int {
		a, b := e.all[i], e.all[j]
		return cmp.Or(cmp.Compare(a.standing, b.standing), cmp.Compare(a.brokeAt, b.brokeAt))
	})
	return order
}

// pause returns the time until some endpoint is willing to be tried.
func (e *endpoints) pause(now time.Time) time.Duration {
	least := maxRetryAfter
	for _, p := range e.all {
		least = min(least, p.notBefore.Sub(now))
	}
	return max(least, 0)
}

func (e *endpoints) connected(i int) {
	for j := range e.all {
		if e.all[j].standing == worked {
			e.all[j].standing = candidate
		}
	}
	e.tried(i, worked, time.Time{})
}

func (e *endpoints) tried(i int, s standing, notBefore time.Time) {
	e.all[i] = endpoint{standing: s, notBefore: notBefore, ceiling: e.all[i].ceiling}
}

func (e *endpoints) broke(i int) {
	e.breaks++
	e.all[i].standing, e.all[i].brokeAt = broke, e.breaks
}

// tooBig lowers an endpoint's ceiling, given the limit and the largest message
// of the connection that it closed, and returns the new ceiling.
func (e *endpoints) tooBig(i, limit, largest int) int {
	limit /= 2
	for largest > 0 && limit >= largest {
		limit /= 2
	}
	e.all[i].ceiling = min(e.all[i].ceiling, max(limit, minLimit))
	return e.all[i].ceiling
}
