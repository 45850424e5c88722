package delivery

import (
	"errors"
	"fmt"
	"time"

	"github.com/qferry/qferry/internal/transport"
	"github.com/qferry/qferry/rejection"
)

// A Policy says what to do when a group does not get through.
type Policy struct {
	// For returns the policy for a category of the server's.
	For func(rejection.Category) rejection.Policy
	// A group that is being retried is poison once it has failed MaxFailures times
	// over at least PoisonWindow. OnPoison then applies, unless that too is to retry.
	MaxFailures  int
	PoisonWindow time.Duration
	OnPoison     rejection.Policy
}

// A decision is what follows from a verdict other than Accepted.
type decision struct {
	outage bool // the link or the node has failed
	demote bool // other endpoints are to be tried first
	// refusal is nil if there is nothing to tell but that. Otherwise its Policy says
	// whether to send again, and From is the group, if there is one (To >= From).
	refusal *rejection.Error
	poison  bool // the group is given up because it keeps failing
	yield   bool // the group is to be sent again, but the caller decides when
}

// final reports whether the group is not to be sent again.
func (d decision) final() bool { return d.refusal != nil && !retries(d.refusal.Policy) }

func retries(p rejection.Policy) bool {
	return p == rejection.Retriable || p == rejection.RetriableOther
}

// A judge applies a Policy to the verdicts on one run of groups, and notices
// poison. It is plain state.
type judge struct {
	policy Policy
	// expected is the category for which a larger batch, that these rows are part
	// of, has already been given up. It is not waited out again.
	expected rejection.Category
	// yieldAfter is the number of failures from which a group that is to be sent again
	// goes back to the caller, or 0 for never.
	yieldAfter int

	suspect  int64 // the group that has failed
	failures int
	since    time.Time // its first failure
}

func (j *judge) decide(v transport.Verdict, now time.Time) decision {
	if errors.Is(v.Err, transport.ErrLimitLowered) || errors.Is(v.Err, transport.ErrSplit) {
		return decision{}
	}
	broken := v.Outcome == transport.Broken
	e := &rejection.Error{Category: v.Category, Message: v.Message, Err: v.Err, To: -1, RejectedFSN: v.Frame}
	if v.Hint != "" {
		e.Err = errors.Join(e.Err, errors.New(v.Hint))
	}
	if v.Group == transport.None {
		if broken {
			return decision{outage: true, demote: true}
		}
		// A refusal that names no group can set no rows aside.
		e.Policy = rejection.Retriable
		if e.Category.FromServer() && j.policy.For(e.Category) == rejection.Terminal {
			e.Policy = rejection.Terminal
		}
		return decision{demote: true, refusal: e}
	}

	e.From = v.Group
	e.To = v.Group
	switch {
	case v.Category == j.expected:
		e.Policy = rejection.RejectAndContinue
	case broken:
		e.Policy = rejection.RetriableOther
	case v.Category.FromServer():
		e.Policy = j.policy.For(v.Category)
	default: // no message can carry the group
		e.Policy = rejection.RejectAndContinue
	}
	d := decision{outage: broken, demote: e.Policy == rejection.RetriableOther, refusal: e}
	// A node that takes no writes at all says nothing about the group.
	if d.final() || v.Category == rejection.NotWritable {
		return d
	}

	poison := j.countFailure(v.Group, now)
	switch {
	case poison == nil && broken:
		d.refusal = nil // so far it is an ordinary outage
	case broken:
		e.Err = fmt.Errorf("the server drops the connection on this frame (%w): %w", poison, v.Err)
	default:
		e.Err = errors.Join(e.Err, poison)
	}
	if poison != nil && !retries(j.policy.OnPoison) {
		e.Policy = j.policy.OnPoison
		d.poison = true
	}
	d.yield = d.refusal != nil && j.yieldAfter > 0 && j.failures >= j.yieldAfter
	return d
}

// countFailure returns an error if the group is now poison.
func (j *judge) countFailure(group int64, now time.Time) error {
	if j.failures == 0 || j.suspect != group {
		j.suspect = group
		j.failures = 0
		j.since = now
	}
	j.failures++
	age := now.Sub(j.since)
	if j.failures < j.policy.MaxFailures || age < j.policy.PoisonWindow {
		return nil
	}
	return fmt.Errorf("poison: it failed %d times in %v", j.failures, age.Round(time.Millisecond))
}
