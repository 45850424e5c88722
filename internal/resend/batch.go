package resend

import "github.com/qferry/qferry/qwp"

// The size of a batch under [Options.Even]: large enough to be worth a round trip
// and a sync, and small enough to be soon answered or searched.
const (
	evenRows  = 1000
	evenBytes = 1 << 20
)

// A batch is rows that wait to be sent, with their numbers in the archive.
type batch struct {
	rows    []qwp.Row
	numbers []int64
	bytes   int // of the rows' values, roughly

	// The server gives one time to all the rows of a block that have none, so under DEDUP keys
	// one flush's would replace another's. cuts keeps them apart, for delivery.Client.Deliver.
	cuts      []int
	untimed   bool  // some row has no timestamp
	untimedIn int64 // the message of the latest such row
}

// add appends a row of the message whose first row has the number message.
func (b *batch) add(message, number int64, row qwp.Row) {
	if row.Timestamp.IsNull() {
		if b.untimed && b.untimedIn != message {
			b.cuts = append(b.cuts, len(b.rows))
		}
		b.untimed = true
		b.untimedIn = message
	}
	b.rows = append(b.rows, row)
	b.numbers = append(b.numbers, number)
	for _, f := range row.Fields {
		b.bytes += sizeOf(f.Value)
	}
}

func (b *batch) full() bool { return len(b.rows) >= evenRows || b.bytes >= evenBytes }

// sizeOf returns about how many bytes v takes in a message.
func sizeOf(v qwp.Value) int {
	const word = 8
	_, doubles := v.Array()
	_, longs := v.LongArray()
	return word*(1+len(doubles)+len(longs)) + len(v.Text()) + len(v.Bytes())
}
