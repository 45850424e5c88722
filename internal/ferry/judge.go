package ferry

import (
	"fmt"
	"time"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/rejection"
)

// A judge decides what to do about a refusal, and notices poison: something
// that is refused again and again under a policy of retrying. It is plain state.
type judge struct {
	cfg *config.Config

	subject int64 // what the strikes are against
	strikes int
	since   time.Time
}

// rule returns the policy for a refusal of subject. For poison it also says why.
func (j *judge) rule(subject int64, c rejection.Category, now time.Time) (rejection.Policy, error) {
	policy := rejection.RetriableOther
	if c != rejection.Connection {
		policy = j.cfg.PolicyFor(c)
	}
	// A node that takes no writes at all says nothing about the frame.
	if !retries(policy) || c == rejection.NotWritable {
		return policy, nil
	}
	if j.strikes == 0 || j.subject != subject {
		j.subject, j.strikes, j.since = subject, 0, now
	}
	j.strikes++
	age := now.Sub(j.since)
	if j.strikes < j.cfg.MaxFrameRejections || age < j.cfg.PoisonWindow {
		return policy, nil
	}
	if !retries(j.cfg.OnPoison) {
		policy = j.cfg.OnPoison
	}
	return policy, fmt.Errorf("poison: it failed %d times in %v", j.strikes, age.Round(time.Millisecond))
}

func retries(p rejection.Policy) bool {
	return p == rejection.Retriable || p == rejection.RetriableOther
}
