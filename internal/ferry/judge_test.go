package ferry

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/config"
	"github.com/qferry/qferry/rejection"
)

func TestJudge(t *testing.T) {
	const write, dropped, demoted = rejection.WriteError, rejection.Connection, rejection.NotWritable
	type refusal struct {
		frame    int64
		category rejection.Category
		second   int64
	}
	for name, c := range map[string]struct {
		onPoison string
		history  []refusal
		want     rejection.Policy // for the last
		poison   bool
	}{
		"often and long":       {"terminal", []refusal{{0, write, 0}, {0, write, 1}, {0, write, 5}}, rejection.Terminal, true},
		"often, but not long":  {"terminal", []refusal{{0, write, 0}, {0, write, 1}, {0, write, 2}, {0, write, 4}}, rejection.Retriable, false},
		"long, but not often":  {"terminal", []refusal{{0, write, 0}, {0, write, 60}}, rejection.Retriable, false},
		"another frame":        {"terminal", []refusal{{0, write, 0}, {0, write, 9}, {1, write, 10}}, rejection.Retriable, false},
		"its own window":       {"terminal", []refusal{{0, write, 0}, {1, write, 9}, {1, write, 9}, {1, write, 9}}, rejection.Retriable, false},
		"kinds add up":         {"reject_and_continue", []refusal{{0, write, 0}, {0, dropped, 1}, {0, write, 5}}, rejection.RejectAndContinue, true},
		"a demoted node":       {"terminal", []refusal{{0, demoted, 0}, {0, demoted, 5}, {0, demoted, 9}}, rejection.RetriableOther, false},
		"retry keeps its kind": {"retry", []refusal{{0, dropped, 0}, {0, dropped, 1}, {0, dropped, 5}}, rejection.RetriableOther, true},
		"own policy wins":      {"terminal", []refusal{{0, write, 0}, {0, write, 1}, {0, rejection.SchemaMismatch, 5}}, rejection.RejectAndContinue, false},
	} {
		t.Run(name, func(t *testing.T) {
			cfg, err := config.Parse[func(*config.Config)]("ws::addr=localhost;max_frame_rejections=3;on_poison=" + c.onPoison)
			require.NoError(t, err)
			j := judge{cfg: cfg}
			var policy rejection.Policy
			var poison error
			for _, r := range c.history {
				require.NoError(t, poison)
				policy, poison = j.rule(r.frame, r.category, time.Unix(r.second, 0))
			}
			require.Equal(t, c.want, policy)
			require.Equal(t, c.poison, poison != nil)
		})
	}
}
