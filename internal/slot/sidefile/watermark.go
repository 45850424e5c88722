package sidefile

import (
	"github.com/google/uuid"

	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/segment"
)

// The watermark and the manifest have two records, at 0 and half-way:
//
//	magic | u32 1 | i64 generation | i64 value | 8 bytes | stamp | u32 CRC-32C
//
//	stamp  u32 life | epoch, 16 bytes | i64 generation
//
// Only qferry stamps a watermark, and the first release did not. A stamp counts only with
// its record's generation, as another writer may leave those bytes as they were.
//
// The valid record with the higher generation counts. qferry writes the watermark
// to both, so that losing either loses nothing. Older clients wrote a 128-byte
// file of the same kind, or 16 bytes with no checksum:
//
//	"AKW1" | u32 0 | i64 value
const (
	watermarkMagic = "AKW1"
	manifestMagic  = "SFM1"
	markFileSize   = 8192
	markRecordSize = 64
	plainMarkSize  = 16
)

// A Stamp says whose frames a watermark or an index is about.
type Stamp struct {
	Life  folder.Life
	Epoch uuid.UUID
}

// A Mark is what a watermark or manifest file says.
type Mark struct {
	// Value is the last resolved FSN in a watermark, and the first unresolved
	// one in a manifest. It counts only if Valid is set.
	Value    int64
	Valid    bool
	Damaged  bool  // some of the file is neither a record nor zeros
	FullSize bool  // the file has the size that qferry gives it
	Stamp    Stamp // zero if it has none

	generation int64
}

// ParseWatermark reads a watermark file, of any client.
func ParseWatermark(data []byte) Mark { return parseMark(watermarkMagic, data) }

// ParseManifest reads another client's manifest.
func ParseManifest(data []byte) Mark { return parseMark(manifestMagic, data) }

// parseMark tells the form of a file by its size. A file of zeros is neither valid
// nor damaged: that is how other clients reset one.
func parseMark(magic string, data []byte) Mark {
	inRange := func(value int64) bool { return value >= -1 && value <= folder.MaxFSN }
	m := Mark{FullSize: len(data) == markFileSize}
	switch len(data) {
	case plainMarkSize:
		m.Value = int64(le.Uint64(data[8:]))
		m.Valid = string(data[:4]) == magic && le.Uint32(data[4:]) == 0 && inRange(m.Value)
	case 2 * markRecordSize, markFileSize:
		for _, off := range []int{0, len(data) / 2} {
			record := data[off : off+markRecordSize]
			generation := int64(le.Uint64(record[8:]))
			value := int64(le.Uint64(record[16:]))
			if !isRecord(record, magic) || !inRange(value) {
				m.Damaged = m.Damaged || segment.Used(record) > 0
			} else if generation > m.generation {
				m.Value = value
				m.Valid = true
				m.generation = generation
				m.Stamp = Stamp{}
				if int64(le.Uint64(record[52:])) == generation {
					m.Stamp = Stamp{Life: folder.Life(le.Uint32(record[32:])), Epoch: uuid.UUID(record[36:52])}
				}
			}
		}
	}
	m.Damaged = m.Damaged || !m.Valid && segment.Used(data) > 0
	return m
}

// putWatermark writes fsn to both records of a file, as generations after+1 and
// after+2. Even generations go to the first record.
func putWatermark(file []byte, stamp Stamp, after, fsn int64) {
	for generation := after + 1; generation <= after+2; generation++ {
		record := file[(generation&1)*markFileSize/2:][:markRecordSize]
		le.PutUint64(record[8:], uint64(generation))
		le.PutUint64(record[16:], uint64(fsn))
		le.PutUint32(record[32:], uint32(stamp.Life))
		copy(record[36:], stamp.Epoch[:])
		le.PutUint64(record[52:], uint64(generation))
		finishRecord(record, watermarkMagic)
	}
}
