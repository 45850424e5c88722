package delivery

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/test/rig"
	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/sender"
)

var faultLength = flag.Duration("fault", 10*time.Second, "how long the faults of TestLastingFault last, in simulated time")

// TestLastingFault holds each kind of producer to the targets in docs/rejections.md, and logs
// the rows of that table. All its times are simulated.
func TestLastingFault(t *testing.T) {
	rig.Heavy(t)
	const settling, latest = 3 * time.Second, 2 * time.Second
	const twoFlushes = 2 * rowsPerSecond / 10
	producers := []struct {
		name string
		// flowsFrom is the id from which no healthy row is archived.
		flowsFrom int64
		open      func(*incident, func(*sender.Sender, int64)) *load
	}{
		{"defaults", twoFlushes, func(in *incident, row func(*sender.Sender, int64)) *load { return in.loadSender("", row) }},
		{"reject_scope=rows", 0, func(in *incident, row func(*sender.Sender, int64)) *load {
			return in.loadSender("reject_scope=rows;", row)
		}},
		{"pool of one-row leases", 0, func(in *incident, row func(*sender.Sender, int64)) *load { return in.loadPool("", row) }},
	}
	for _, p := range producers {
		for _, percent := range []int64{1, 10, 50} {
			t.Run(fmt.Sprint(p.name, " ", percent), func(t *testing.T) {
				inIncident(t, 50*time.Millisecond, func(t *testing.T, in *incident) {
					bad := share(percent)
					l := p.open(in, in.mismatched(bad))
					l.run(*faultLength)
					stats, connections := l.stats(), in.Stats().Connections
					healthyArchived := slices.DeleteFunc(l.finish(), bad)

					slowest := l.slowest(settling, not(bad))
					perSlotSecond := 1 / faultLength.Seconds() / float64(l.slots)
					t.Logf("| %s | %d%% | %d | %.2f s | %.2f | %.2f |", p.name, percent, len(healthyArchived),
						slowest.Seconds(), float64(connections)*perSlotSecond, float64(stats.Archives)*perSlotSecond)
					require.Subset(t, rig.Range(0, p.flowsFrom), healthyArchived)
					require.Less(t, slowest, latest)
					require.LessOrEqual(t, float64(connections)*perSlotSecond, 2.0)
					require.LessOrEqual(t, float64(stats.Archives)*perSlotSecond, 1.0)
					require.True(t, l.slots > 1 || slices.IsSorted(in.IDs()))
					require.Equal(t, brokenTable, stats.FailingTables)
					require.ErrorContains(t, stats.Stall, "column")
				})
			})
		}
	}
}

func TestEveryKindOfFailingTableIsKeptApartAndHeals(t *testing.T) {
	rig.Heavy(t)
	ofBrokenTable := func(row qwp.Row) bool { return row.Table == brokenTable }
	for name, c := range map[string]struct {
		keys     string
		settling time.Duration
		// With no cause to go by, a sample is the newest unit. It overtakes its stretch if
		// the table is mended between the two.
		overtakes int
		fault     func(in *incident, on bool)
	}{
		"column type": {settling: time.Second, fault: func(in *incident, on bool) {
			column := map[bool]qwp.Type{true: qwp.TypeUUID, false: qwp.TypeLong}[on]
			require.NoError(in.T, in.AlterColumn(brokenTable, qwptest.Column{Name: "n", Type: column}))
		}},
		"denied": {keys: "on_security_error=reject_and_continue;", settling: time.Second, fault: func(in *incident, on bool) {
			in.refuseIf(func(row qwp.Row) bool { return on && ofBrokenTable(row) }, qwptest.Action{Reject: qwp.StatusSecurityError})
		}},
		"suspended": {keys: "on_poison=reject_and_continue;", settling: 3 * time.Second, fault: func(in *incident, on bool) {
			in.refuseIf(func(row qwp.Row) bool { return on && ofBrokenTable(row) }, qwptest.Action{Reject: qwp.StatusWriteError})
		}},
		"drops the connection": {keys: "on_poison=reject_and_continue;", settling: 12 * time.Second, overtakes: 1, fault: func(in *incident, on bool) {
			in.refuseIf(func(row qwp.Row) bool { return on && ofBrokenTable(row) }, qwptest.Action{Drop: true})
		}},
	} {
		for _, scope := range []string{"batch", "rows"} {
			t.Run(name+" "+scope, func(t *testing.T) {
				inIncident(t, 50*time.Millisecond, func(t *testing.T, in *incident) {
					broken := share(10)
					l := in.loadSender(c.keys+"reject_scope="+scope+";", func(s *sender.Sender, id int64) {
						table := map[bool]string{true: brokenTable, false: rig.Table}[broken(id)]
						s.Table(table).Int64Column("id", id).Symbol("host", rig.Host(id)).Int64Column("n", id)
						require.NoError(t, s.At(in.Ctx, rig.Time(id)))
					})
					c.fault(in, true)
					l.run(c.settling + 12*time.Second)
					require.Equal(t, brokenTable, l.stats().FailingTables)
					require.Less(t, l.stats().BacklogRows, int64(rowsPerSecond/2))

					c.fault(in, false)
					mended := time.Since(in.began)
					l.run(2 * time.Second)
					require.Empty(t, l.stats().FailingTables)
					require.NoError(t, l.stats().Stall)
					require.Equal(t, 1, in.logged("no longer being refused"))
					l.run(time.Second)
					l.finish()
					require.Less(t, l.slowest(c.settling, not(broken)), 2*time.Second)
					require.Less(t, l.slowest(mended, broken), 2*time.Second)
					require.True(t, slices.IsSorted(in.IDs()))
					require.LessOrEqual(t, descents(in.idsIn(brokenTable)), c.overtakes)
				})
			})
		}
	}
}

// descents counts the ids that are lower than the one before.
func descents(ids []int64) (n int) {
	for i := 1; i < len(ids); i++ {
		if ids[i] < ids[i-1] {
			n++
		}
	}
	return n
}

func TestIsolationKeepsUpWithAFaultInSomeRowsOfATable(t *testing.T) {
	rig.Heavy(t)
	for name, good := range map[string]func(id int64) string{
		"a column":        func(int64) string { return "" },
		"a kind of value": func(id int64) string { return fmt.Sprint(id) },
	} {
		for _, percent := range []int64{1, 10, 50} {
			t.Run(fmt.Sprint(name, " ", percent), func(t *testing.T) {
				if rig.OverHTTP() && good(0) != "" {
					t.Skip("over HTTP no text goes into a LONG")
				}
				inIncident(t, 50*time.Millisecond, func(t *testing.T, in *incident) {
					bad := share(percent)
					l := in.loadSender("reject_scope=rows;", func(s *sender.Sender, id int64) {
						in.write(s, rig.Table, id, map[bool]string{true: fmt.Sprint("guest ", id), false: good(id)}[bad(id)])
					})
					l.run(15 * time.Second)
					connections, archives := in.Stats().Connections, l.stats().Archives
					require.Empty(t, slices.DeleteFunc(l.finish(), bad))
					require.Less(t, l.slowest(3*time.Second, not(bad)), 2*time.Second)
					require.LessOrEqual(t, connections, int64(2*15))
					require.LessOrEqual(t, archives, int64(15))
					require.True(t, slices.IsSorted(in.IDs()))
				})
			})
		}
	}
}

func TestIsolationGivesUpRatherThanFallBehind(t *testing.T) {
	rig.Heavy(t)
	inIncident(t, 50*time.Millisecond, func(t *testing.T, in *incident) {
		// Nothing that a row shows tells the bad ones from the others.
		in.refuseIf(func(row qwp.Row) bool { return row.Get("id").Int64()%10 == 3 }, qwptest.Action{Reject: qwp.StatusSchemaMismatch})
		l := in.loadSender("reject_scope=rows;", func(s *sender.Sender, id int64) { in.write(s, rig.Table, id, "") })
		var most int64
		for range 60 {
			l.run(time.Second)
			most = max(most, l.stats().BacklogRows)
		}
		require.Less(t, most, int64(15*rowsPerSecond))
		l.finish()
		require.NotEmpty(t, in.IDs())
	})
}
