// Package qslog stores the records of log/slog in a QuestDB table.
//
//	slog.SetDefault(slog.New(qslog.NewHandler(p, "logs", nil)))
//
// A record is in one of the pool's slots when the call that logs it returns. There is
// nothing to flush or close but the pool.
//
// # Columns
//
// A row has the record's time as its designated timestamp, the SYMBOL level, and the
// VARCHAR msg. An attribute's column is named by its groups and key, joined with "_" and
// cleaned by [sender.CleanColumnName]. An integer or a time.Duration, in nanoseconds, is a
// LONG, a float a DOUBLE, a bool a BOOLEAN, a time.Time a TIMESTAMP, and all else a VARCHAR.
//
// A column keeps the type of its first value. A value of another type goes into a column with
// a suffix: _int, _float, _bool, _time or _text.
//
// No attribute costs the record. One whose name is taken gets a number, as in id_2. One
// that cannot have a column goes into the VARCHAR extra, a JSON object. docs/logging.md
// has all the rules.
//
// # What is not stored
//
// A record is dropped, and counted in [Handler.Dropped], if the pool is closed, has
// halted, or has no room or no free sender within 200 ms. Until a record gets through
// again, the next ones wait only a millisecond.
//
// qferry's own log lines go to standard error instead, as do records that quote a
// rejection of the table's rows, and, while the table refuses records, those of an error
// handler or a connection listener. Otherwise a table that refuses one record would be sent
// the report of that, and refuse it too, without end.
//
// An error handler or a listener is recognised only on its own goroutine. One that logs in
// its own words through a handler that queues records does start that loop, so it should
// log somewhere else.
package qslog
