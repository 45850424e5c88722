package isolate_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/qferry/qferry/internal/isolate"
	"github.com/qferry/qferry/qwp"
)

// A server refuses a group for its first bad row.
type server struct {
	bad       func(id int) bool
	message   string
	namesRow  bool
	maxRows   int           // in a group; 0 for no limit
	roundTrip time.Duration // of a probe

	now                time.Time
	evidence           isolate.Evidence
	accepted           []int
	refused, undecided []int
	refusals, commits  int
}

func ids(units []isolate.Unit) (all []int) {
	for _, row := range isolate.Group(units).Rows() {
		all = append(all, int(row.Get("id").Int64()))
	}
	return all
}

// run searches the units to the end.
func (s *server) run(units []isolate.Unit) {
	search := isolate.NewSearch(&s.evidence)
	search.Add(units...)
	for groups := search.Next(true); groups != nil; groups = search.Next(true) {
		s.now = s.now.Add(s.roundTrip)
		for _, g := range groups {
			r := isolate.Refusal{Message: s.message, At: s.now, TooLarge: s.maxRows > 0 && len(ids(g)) > s.maxRows}
			first := slices.IndexFunc(ids(g), s.bad)
			if first < 0 && !r.TooLarge {
				s.accepted = append(s.accepted, ids(g)...)
				s.commits++
				search.Accepted(g)
				continue
			}
			if s.namesRow && !r.TooLarge {
				r.Row = first + 1
			}
			s.refusals++
			out := search.Refused(g, r)
			s.refused = append(s.refused, ids(out.Bad)...)
			s.undecided = append(s.undecided, ids(out.Undecided)...)
			break
		}
	}
}

// flush returns the rows with ids from from up to to. Those that marked picks have a column n.
func flush(from, to int, marked func(int) bool) isolate.Unit {
	u := isolate.Unit{First: int64(from), Batch: int64(from), Kind: isolate.Flush}
	for id := from; id < to; id++ {
		row := qwp.Row{Table: "t", Fields: []qwp.Field{{Name: "id", Value: qwp.LongValue(int64(id))}}}
		if marked != nil && marked(id) {
			row.Fields = append(row.Fields, qwp.Field{Name: "N", Value: qwp.VarcharValue("guest")})
		}
		u.Rows = append(u.Rows, row)
	}
	return u
}

func is(want int) func(int) bool { return func(id int) bool { return id == want } }

func TestOneBadRowIsFoundWhereverItIs(t *testing.T) {
	for bad := range 300 {
		s := &server{bad: is(bad)}
		s.run(flush(0, 300, nil).Split())
		require.Equal(t, []int{bad}, s.refused)
		require.Len(t, s.accepted, 299)
		require.True(t, slices.IsSorted(s.accepted))
		require.LessOrEqual(t, s.refusals, 10)
		require.LessOrEqual(t, s.commits, 20)
	}
}

func TestNamedColumnIsTriedFirstAndChecked(t *testing.T) {
	for _, message := range []string{"cannot parse LONG from string [value=guest, column=n]", "table: t, column: n; cast error"} {
		s := &server{bad: is(700), message: message}
		s.run(flush(0, 1000, is(700)).Split())
		require.Equal(t, []int{700}, s.refused)
		require.Equal(t, 2, s.refusals)

		misled := &server{bad: is(700), message: message}
		misled.run(flush(0, 1000, func(id int) bool { return id%2 == 1 }).Split())
		require.Equal(t, []int{700}, misled.refused)
		require.Empty(t, misled.undecided)
		require.LessOrEqual(t, misled.refusals, 12)
	}
}

func TestProvenFaultCostsTwoRefusalsABatch(t *testing.T) {
	tenth := func(id int) bool { return id%10 == 3 }
	for _, message := range []string{"[column=n]", "[column=name]", ""} {
		for _, namesRow := range []bool{false, true} {
			s := &server{bad: tenth, message: message, namesRow: namesRow, roundTrip: 200 * time.Millisecond}
			s.run(flush(0, 1000, tenth).Split())
			require.LessOrEqual(t, s.refusals, 20)
			s.refusals = 0
			s.run(flush(1000, 2000, tenth).Split())
			require.Equal(t, 2, s.refusals)
			require.Len(t, s.accepted, 1800)
			require.Equal(t, []string{"t"}, s.evidence.Failing())

			s.bad = is(-1)
			s.run(flush(2000, 3000, tenth).Split())
			require.Len(t, s.accepted, 2800)
			require.Empty(t, s.evidence.Failing())
		}
	}
}

func TestFailingTableIsNamedOnceInAnyLetterCase(t *testing.T) {
	all := func(int) bool { return true }
	units := flush(0, 20, func(id int) bool { return id > 0 }).Split()
	units[0].Rows[0].Table = "T"
	s := &server{bad: all, namesRow: true, roundTrip: time.Second}
	s.run(units)
	require.Equal(t, []string{"T"}, s.evidence.Failing())
}

func TestSampleRejectsOnlyTheUnitsThatShareItsFault(t *testing.T) {
	for _, kind := range []isolate.Kind{isolate.Row, isolate.Transaction} {
		// Every other row has a bad column, but not the same one.
		units := func(from, to int) []isolate.Unit {
			units := flush(from, to, func(id int) bool { return id%2 == 1 }).Split()
			for i := range units {
				units[i].Kind = kind
				if i%4 == 3 {
					units[i].Rows[0].Fields[1].Name = "m"
				}
			}
			return units
		}
		for mended := range 2 {
			s := &server{bad: func(id int) bool { return id%2 == 1 }, roundTrip: time.Second}
			s.run(units(0, 400))
			before := len(s.accepted)
			s.bad = func(id int) bool { return id%4 == 1+2*mended }
			s.run(units(400, 800))
			require.Len(t, s.accepted, before+300)
			require.True(t, kind == isolate.Row || slices.IsSorted(s.accepted))
		}
	}
}

func TestSearchGetsAVerdictThoughItsOldestUnitsKeepBeingDropped(t *testing.T) {
	search := isolate.NewSearch(new(isolate.Evidence))
	now := time.Now()
	stretches := 0
	for first := 0; first < 4000; first += 100 {
		search.Add(flush(first, first+100, nil).Split()...)
		search.Forget(int64(first - 250))
		now = now.Add(time.Second)
		out := search.Refused(search.Next(true)[0], isolate.Refusal{At: now})
		if search.InRound() && len(out.Undecided) > 0 {
			stretches++
		}
	}
	require.Greater(t, stretches, 5)
}

func TestRunOfBadRowsHidesFewGoodOnes(t *testing.T) {
	s := &server{bad: func(id int) bool { return id >= 100 && id < 3000 }}
	s.run(flush(0, 10_000, nil).Split())
	require.LessOrEqual(t, s.refusals, 270)
	require.Greater(t, len(s.accepted), 6000)
}

func TestTransactionIsNeitherSplitNorOvertaken(t *testing.T) {
	bad := func(id int) bool { return id%30 == 5 }
	var units []isolate.Unit
	for first := 0; first < 3000; first += 10 {
		u := flush(first, first+10, bad)
		u.Kind = isolate.Transaction
		units = append(units, u)
	}
	s := &server{bad: bad, message: "[column=n]", roundTrip: 200 * time.Millisecond}
	s.run(units)
	require.Len(t, s.accepted, 2000)
	require.True(t, slices.IsSorted(s.accepted))
	require.Less(t, s.refusals, 20)
}

func TestEverySearchEndsWithOneFateForEachRow(t *testing.T) {
	for seed := range uint64(400) {
		r := rand.New(rand.NewPCG(seed, 0))
		n, density := 1+r.IntN(600), []float64{0.003, 0.05, 0.5, 1}[r.IntN(4)]
		bad := map[int]bool{}
		for id := range n {
			bad[id] = r.Float64() < density
		}
		s := &server{
			bad: func(id int) bool { return bad[id] }, message: []string{"", "[column=n]", "[column=id]"}[r.IntN(3)],
			namesRow: r.IntN(2) == 0, maxRows: r.IntN(2) * (1 + r.IntN(50)), roundTrip: time.Duration(r.IntN(2)) * time.Second,
		}
		marked := []func(int) bool{nil, s.bad, func(id int) bool { return id%3 == 0 }}[r.IntN(3)]
		byRow := r.IntN(2) == 0
		var units []isolate.Unit
		for first := 0; first < n; {
			u := flush(first, min(n, first+1+r.IntN(40)), marked)
			first += len(u.Rows)
			if byRow {
				units = append(units, u.Split()...)
			} else {
				units = append(units, u)
			}
		}
		s.run(units)
		what := fmt.Sprint("seed ", seed)
		require.Equal(t, ids([]isolate.Unit{flush(0, n, nil)}), slices.Sorted(slices.Values(slices.Concat(s.accepted, s.refused, s.undecided))), what)
		require.False(t, byRow && slices.ContainsFunc(s.refused, func(id int) bool { return !bad[id] }), what)
	}
}

func TestMendedFaultIsNotGivenUpWithOneThatLasts(t *testing.T) {
	for _, kind := range []isolate.Kind{isolate.Flush, isolate.Transaction} {
		// Flushes of one row take turns between two tables.
		flushes := func(from, to int) (units []isolate.Unit) {
			for id := from; id < to; id++ {
				u := flush(id, id+1, nil)
				u.Kind = kind
				u.Rows[0].Table = fmt.Sprint("t", id%2)
				units = append(units, u)
			}
			return units
		}
		s := &server{bad: func(int) bool { return true }, roundTrip: time.Second}
		s.run(flushes(0, 100))
		require.Equal(t, []string{"t0", "t1"}, s.evidence.Failing())

		s.bad = func(id int) bool { return id%2 == 1 }
		s.run(flushes(100, 200))
		require.Len(t, s.accepted, 50)
	}
}

// The good transactions that have the faulty column would make the best samples.
func TestSampleOvertakesNoTransaction(t *testing.T) {
	for _, namesRow := range []bool{false, true} {
		bad := func(id int) bool { return id < 10 || id%5 == 0 }
		units := flush(0, 40, func(id int) bool { return bad(id) || id%5 == 3 }).Split()
		for id := range units {
			units[id].Kind = isolate.Transaction
			if !bad(id) && id%5 == 3 {
				units[id].Rows[0].Fields[1].Value = qwp.VarcharValue("17")
			}
		}
		s := &server{bad: bad, message: "[column=n]", namesRow: namesRow, roundTrip: time.Second}
		s.run(units)
		require.Len(t, s.accepted, 24)
		require.True(t, slices.IsSorted(s.accepted), "%v", s.accepted)
	}
}

// The oldest and the newest unit, of which one is the sample, also have a bad column m.
func TestSampleThatIsRefusedForAnotherColumnTakesNoOtherUnitWithIt(t *testing.T) {
	all := func(int) bool { return true }
	for _, kind := range []isolate.Kind{isolate.Row, isolate.Flush, isolate.Transaction} {
		units := flush(0, 40, all).Split()
		for id := range units {
			units[id].Kind = kind
		}
		s := &server{bad: all, message: "[column=n]", roundTrip: time.Second}
		s.run(units[:20])

		s.bad = func(id int) bool { return id == 20 || id == 39 }
		s.message = "[column=m]"
		for _, id := range []int{20, 39} {
			row := &units[id].Rows[0]
			row.Fields = append(row.Fields, qwp.Field{Name: "m", Value: qwp.VarcharValue("guest")})
		}
		s.run(units[20:])
		require.Len(t, s.accepted, 18, kind)
	}
}

// Every third transaction is good, but has the faulty column.
func TestUnexplainedRefusalOfASampleTakesNoLikelierTransactionWithIt(t *testing.T) {
	bad := func(id int) bool { return id < 20 || id%3 != 0 }
	units := flush(0, 32, func(int) bool { return true }).Split()
	for id := range units {
		units[id].Kind = isolate.Transaction
		if !bad(id) {
			units[id].Rows[0].Fields[1].Value = qwp.VarcharValue("17")
		}
	}
	s := &server{bad: bad, message: "[column=n]", roundTrip: time.Second}
	s.run(units[:20])
	s.message = ""
	s.run(units[20:])
	require.Equal(t, []int{21, 24, 27, 30}, s.accepted)
}

// withTexts returns a unit with a row for each text in column n, all with the same id.
func withTexts(id int, kind isolate.Kind, texts ...string) isolate.Unit {
	u := isolate.Unit{First: int64(100 * id), Batch: int64(id), Kind: kind}
	for _, text := range texts {
		row := flush(id, id+1, is(id)).Rows[0]
		row.Fields[1].Value = qwp.VarcharValue(text)
		u.Rows = append(u.Rows, row)
	}
	return u
}

// Good values are refused along with bad ones, so their kind becomes a proven fault too. A good
// unit then has as many faults as one whose only value is bad.
func TestSampleTakesNoUnitThatLacksWhatEveryRefusalHad(t *testing.T) {
	const good = 22
	for _, kind := range []isolate.Kind{isolate.Flush, isolate.Transaction} {
		s := &server{bad: func(id int) bool { return id != good }, message: "[column=n]", roundTrip: time.Second}
		for id := range 20 {
			s.run([]isolate.Unit{withTexts(id, kind, "17", "guest")})
		}
		s.run([]isolate.Unit{
			withTexts(21, kind, "guest"), withTexts(good, kind, "17"), withTexts(23, kind, "guest"),
		})
		require.Equal(t, []int{good}, s.accepted, kind)
	}
}

func TestColumnThatRefusesEveryKindOfValueCostsTwoRefusalsAStretch(t *testing.T) {
	texts := []string{"1", "1000", "100000", "10000000000", "1.5", "true", "guest", "0x1f", "2024-04-25"}
	random := rand.New(rand.NewPCG(1, 2))
	stretch := func(from int) (units []isolate.Unit) {
		for id := from; id < from+50; id++ {
			random.Shuffle(len(texts), func(i, j int) { texts[i], texts[j] = texts[j], texts[i] })
			units = append(units, withTexts(id, isolate.Flush, texts[:4]...))
		}
		return units
	}
	s := &server{bad: func(int) bool { return true }, message: "[column=n]", roundTrip: time.Second}
	for from := 0; from < 1000; from += 50 {
		s.run(stretch(from))
	}
	s.refusals = 0
	s.run(stretch(1000))
	require.Equal(t, 2, s.refusals)
}
