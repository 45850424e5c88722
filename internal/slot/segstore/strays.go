package segstore

import (
	"slices"

	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/slot/scan"
	"github.com/qferry/qferry/internal/slot/sidefile"
	"github.com/qferry/qferry/segment"
)

// A file with a segment's name may hold another segment, or some pages of one. Every reader
// gets its bytes through this file, so none is shown such stray frames.

// An Identity is what tells a segment's bytes from any other's.
type Identity struct {
	Name          string
	Base, Created int64 // as its header ought to have them
	HasPageMap    bool
}

// IdentityOf returns the identity of a segment.
func IdentityOf(l *scan.Layout) Identity {
	return Identity{Name: l.Name, Base: l.Base, Created: l.Created, HasPageMap: l.HasPageMap}
}

// ReadPageMap returns the segment's page map, which is empty if there is none to believe.
func (id Identity) ReadPageMap(dir folder.Dir) (sidefile.PageMap, error) {
	if !id.HasPageMap {
		return sidefile.PageMap{}, nil
	}
	data, err := dir.ReadSideFile(folder.PageMap(id.Name))
	if m := sidefile.ParsePageMap(data); scan.Alike(m.Created, id.Created) {
		return m, nil
	}
	return sidefile.PageMap{}, err // it may be an earlier segment's, which had the same name
}

// HeaderIsAnothers reports whether data starts with the header of another segment.
func (id Identity) HeaderIsAnothers(data []byte) bool {
	header, err := segment.ParseHeader(data)
	return err == nil && header.Base <= folder.MaxFSN && !id.FitsHeader(header.Base, header.Created.UnixMicro())
}

// FitsHeader reports whether a header can be the segment's. It has no checksum, so one byte of
// its time may be wrong. Its base says less, as recovery may have numbered the frames afresh.
func (id Identity) FitsHeader(base, created int64) bool {
	return created == id.Created || base == id.Base && scan.Alike(created, id.Created)
}

// judge reports whether data is the segment's file, even if some of its pages are strays, and
// returns the landmarks that show which. Call it inside [vfs.Guard].
func (id Identity) judge(dir folder.Dir, data []byte) (own bool, landmarks []scan.Landmark, err error) {
	m, err := id.ReadPageMap(dir)
	standsIn := func(l scan.Landmark) bool { return l.StandsIn(data) }
	return !id.HeaderIsAnothers(data) || slices.ContainsFunc(m.Landmarks, standsIn), m.Landmarks, err
}

// HasFile reports whether the file with the segment's name is the segment. With another's
// header, it is if it has any of the segment's pages.
func (id Identity) HasFile(dir folder.Dir) (own bool, err error) {
	err = View(dir, id.Name, func(data []byte) (err error) {
		own, _, err = id.judge(dir, data)
		return err
	})
	return own, err
}

// hideStrays returns the bytes of the segment's file, in which stray frames read as damage.
// Call it inside [vfs.Guard].
func (id Identity) hideStrays(dir folder.Dir, data []byte) ([]byte, error) {
	own, landmarks, err := id.judge(dir, data)
	switch {
	case err != nil:
		return nil, err
	case !own:
		return scan.HideAll(data), nil
	}
	return scan.HideStrayPages(data, landmarks), nil
}
