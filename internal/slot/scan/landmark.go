package scan

import (
	"math/bits"
	"slices"

	"github.com/qferry/qferry/internal/wire"
	"github.com/qferry/qferry/segment"
)

// A frame's checksum says nothing of its place, so the frames of a page that has landed in
// the wrong place are intact. Landmarks tell such a page: if the first frame that starts in
// a page is the one that was written there, so are the others.

// PageSize is the unit in which a disk or a file system can misplace bytes.
const PageSize = 4096

// A Landmark says which frame starts at an offset of a segment.
type Landmark struct {
	Offset, Checksum uint32
}

// LandmarkAt returns the landmark of the frame at off.
func LandmarkAt(data []byte, off int) Landmark {
	return Landmark{Offset: uint32(off), Checksum: le.Uint32(data[off:])}
}

// StandsIn reports whether the landmark's frame is in its place, even if it is damaged.
func (l Landmark) StandsIn(data []byte) bool {
	off := int(l.Offset)
	return off >= 0 && off <= len(data)-4 && Alike(int64(le.Uint32(data[off:])), int64(l.Checksum))
}

// Alike reports whether two numbers are equal, or one flipped byte could make them so.
func Alike(a, b int64) bool {
	diff := uint64(a ^ b)
	return diff>>(bits.TrailingZeros64(diff)&^7) <= 0xff
}

// CreatedIn returns the time of creation in a segment's header, however damaged that is, or 0
// if data is too short for one.
func CreatedIn(data []byte) int64 {
	const createdOffset = 16
	if len(data) < segment.HeaderSize {
		return 0
	}
	return int64(le.Uint64(data[createdOffset:]))
}

// Landmarks collects those of a segment that is being written. The zero value has none.
type Landmarks struct {
	All  []Landmark // in order
	next uint32     // a frame from this offset on becomes one
}

// Note is told of each frame, in order. It keeps the first of each page. Frames with no rows
// are all alike, so after one of those it keeps the next frame too.
func (ls *Landmarks) Note(frame Landmark, rows int64) {
	if frame.Offset < ls.next {
		return
	}
	ls.All = append(ls.All, frame)
	if rows > 0 {
		ls.next = (frame.Offset/PageSize + 1) * PageSize
	}
}

// Before returns the landmarks of the frames that start before off.
func (ls *Landmarks) Before(off int) []Landmark {
	n, _ := slices.BinarySearchFunc(ls.All, off, func(l Landmark, off int) int { return int(l.Offset) - off })
	return ls.All[:n]
}

// Truncate forgets the frames from off on.
func (ls *Landmarks) Truncate(off int) {
	ls.All = ls.Before(off)
	ls.next = min(ls.next, uint32(off))
}

// FindLandmarks returns the landmarks of a segment's frames, up to any damage.
func FindLandmarks(data []byte) (ls Landmarks) {
	r := Reader{Data: data, At: Start()}
	for {
		off := r.At.Offset
		f := r.Step()
		if f == nil {
			return ls
		}
		ls.Note(LandmarkAt(data, off), f.Rows)
	}
}

// HideStrayPages returns a segment's bytes, in which the frames of each page that lacks its
// landmark read as damage. If there are any, the result is a copy.
//
// A power cut can take a landmark too. It is then no loss to hide the frames after it, which
// were written later and so were not synced either.
func HideStrayPages(data []byte, landmarks []Landmark) []byte {
	var copied []byte
	for i, l := range landmarks {
		if int64(l.Offset) >= int64(len(data)) || l.StandsIn(data) {
			continue
		}
		from := int(l.Offset)
		page := from / PageSize
		if i == 0 || int(landmarks[i-1].Offset)/PageSize != page { // no frame was written before it in the page
			from = max(page*PageSize, segment.HeaderSize)
		}
		end := min((page+1)*PageSize, len(data))
		from = findFrame(data, from, min(end+segment.FrameOverhead+len(wire.Magic), len(data)))
		if from < end {
			if copied == nil {
				copied = slices.Clone(data)
			}
			spoil(copied[from:end])
		}
	}
	if copied == nil {
		return data
	}
	return copied
}

// HideAll returns as many bytes as data has, all of which read as damage.
func HideAll(data []byte) []byte {
	hidden := make([]byte, len(data))
	spoil(hidden)
	return hidden
}

// spoil overwrites b with what is neither a frame nor the zeros after the last one.
func spoil(b []byte) {
	for i := range b {
		b[i] = 0xff
	}
}
