package batch

// Each table keeps its names and the room of its largest block, and there can be thousands
// of tables. Adding that up is slow, so Batch.passed says when it may have grown by much.

const (
	// maxKept is about the most memory that an empty batch keeps for rows to come.
	maxKept = 64 << 20
	// nameCost is about what a table or a column takes before it has any values.
	nameCost = 512
)

// shed forgets all tables if they keep too much memory. The open frame must be empty.
func (b *Batch) shed() {
	if b.passed <= maxKept/4 {
		return
	}
	b.passed = 0
	var kept int64
	for _, t := range b.tables.folded {
		kept += t.memory()
	}
	if kept > maxKept {
		b.tables, b.last, b.planned = names[table]{}, &table{}, nil
		clear(b.active[:cap(b.active)])
	}
}

// refuse returns err, the error of a row whose names have been remembered. If every row is
// refused no frame ever ends, so nothing else would call shed.
func (b *Batch) refuse(err error) error {
	if b.rows == 0 {
		b.shed()
	}
	return err
}

// memory returns about how many bytes the table keeps.
func (t *table) memory() int64 {
	n := int64(8*cap(t.pending)+8*len(t.hints)) + t.designated.memory() + t.known.spellings.memory()
	for _, c := range t.known.folded {
		n += c.memory()
	}
	return n
}

// memory returns about how many bytes the column keeps.
func (c *column) memory() int64 {
	return int64(nameCost+cap(c.data)+cap(c.ends)+8*cap(c.present.words)) + c.dict.memory()
}

// memory returns about how many bytes the dictionary keeps. d may be nil.
func (d *dictionary) memory() int64 {
	const bucketSize = 24
	if d == nil {
		return 0
	}
	return int64(len(d.buckets))*bucketSize + int64(d.Allocated())
}
