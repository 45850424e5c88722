package recovery

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/qferry/qferry/internal/slot/folder"
	"github.com/qferry/qferry/internal/slot/sidefile"
	"github.com/qferry/qferry/internal/symbols"
)

// This file decides which of the dictionary's two copies belong with the slot's frames. Either
// may have been overwritten by another slot's, with checksums that hold.

// A dictionaryCopy is the dictionary file or its mirror.
type dictionaryCopy struct {
	name       string
	data       []byte       // nil if the file is missing
	list       symbols.List // up to any damage
	distrusted bool
}

// dictionaryCopies are both files.
type dictionaryCopies struct{ dict, mirror dictionaryCopy }

// dictionaryCopies parses both files, but leaves out a mirror that another client has outdated.
func (s *survey) dictionaryCopies() *dictionaryCopies {
	read := func(name string) dictionaryCopy {
		return dictionaryCopy{name: name, data: s.sideFiles[name], list: entriesOf(s.sideFiles[name])}
	}
	c := &dictionaryCopies{dict: read(folder.Dictionary)}
	if !s.unmarkedFilesAreForeign() {
		c.mirror = read(s.sideFileLife().Mirror())
	}
	return c
}

// entriesOf returns the entries of either file, up to any damage.
func entriesOf(file []byte) symbols.List { return sidefile.ParseDictionary(file, nil).List }

// startsWith reports whether list has all entries of prefix, under the same ids.
func startsWith(list, prefix *symbols.List) bool {
	return bytes.HasPrefix(list.Entries(0, list.Len()), prefix.Entries(0, prefix.Len()))
}

func (c *dictionaryCopies) both() [2]*dictionaryCopy { return [2]*dictionaryCopy{&c.dict, &c.mirror} }

func (c *dictionaryCopies) anyDistrusted() bool { return c.dict.distrusted || c.mirror.distrusted }

func (c *dictionaryCopies) distrustBoth() {
	c.dict.distrusted = true
	c.mirror.distrusted = true
}

// disagree reports whether both are trusted, and yet give some id two texts.
func (c *dictionaryCopies) disagree() bool {
	return !c.anyDistrusted() && !startsWith(&c.dict.list, &c.mirror.list) && !startsWith(&c.mirror.list, &c.dict.list)
}

// merge returns what the trusted copies say between them.
func (c *dictionaryCopies) merge() sidefile.StoredDictionary {
	var trusted [2][]byte
	for i, file := range c.both() {
		if !file.distrusted {
			trusted[i] = file.data
		}
	}
	stored := sidefile.ParseDictionary(trusted[0], trusted[1])
	// An old dictionary can have the mirror's first entries, in other chunks.
	if !c.mirror.distrusted && c.mirror.list.Len() > stored.List.Len() {
		stored.List = c.mirror.list
		stored.InStep = false
	}
	return stored
}

// stale names the distrusted copies that say anything but what final does.
func (c *dictionaryCopies) stale(final *symbols.List) (names []string) {
	for _, file := range c.both() {
		if file.distrusted && !startsWith(final, &file.list) {
			names = append(names, file.name)
		}
	}
	return names
}

// judgeCopies distrusts the copies that the other files speak against. If the two still
// disagree, the frames decide.
func (s *survey) judgeCopies(p *Plan, c *dictionaryCopies) (err error) {
	c.dict.distrusted, err = s.cameWithStrangers(&c.dict.list, &c.mirror.list)
	if err != nil {
		return err
	}
	for _, file := range c.both() {
		switch checked := s.checkSymbols(&file.list); {
		case checked != confirmed && s.firstNewcomer() != nil:
			file.distrusted = true
		case checked == refuted && s.storedInherited() == nil: // else a start may have ended before it rewrote both files
			file.distrusted = true
		}
	}
	if !c.disagree() {
		return nil
	}

	var fits [2]bool
	for i, file := range c.both() {
		l, err := s.learnSymbols(p, file.list, true)
		if err != nil {
			return err
		}
		fits[i] = l.conflict == nil
	}
	switch dictFits, mirrorFits := fits[0], fits[1]; {
	case dictFits != mirrorFits:
		c.dict.distrusted = !dictFits
		c.mirror.distrusted = !mirrorFits
	case s.sideFileLife() != folder.Unmarked: // no other life's mirror has its name
		c.dict.distrusted = true
	default:
		c.dict.distrusted = s.checkSymbols(&c.dict.list) != confirmed
		c.mirror.distrusted = s.checkSymbols(&c.mirror.list) != confirmed
	}
	return nil
}

// cameWithStrangers reports whether the dictionary is the one that belongs with a mirror or an
// index of another life, and goes beyond the slot's own mirror.
func (s *survey) cameWithStrangers(dict, mirror *symbols.List) (bool, error) {
	if s.live || s.hasFlagged() || startsWith(mirror, dict) {
		return false, nil
	}
	if s.staleIndex() && indexDescribes(&s.index, dict) {
		return true, nil
	}
	for name := range s.listed {
		if !folder.IsMirror(name) || name == s.life.Mirror() || name == s.sideFileLife().Mirror() {
			continue
		}
		data, err := s.dir.ReadSideFile(name)
		if other := entriesOf(data); err != nil || startsWith(&other, dict) {
			return true, err
		}
	}
	return false, nil
}

// indexDescribes reports whether list can be the dictionary that the index last knew.
func indexDescribes(index *sidefile.Index, list *symbols.List) bool {
	var last sidefile.Record
	for _, r := range index.Segments {
		if r.Symbols >= last.Symbols {
			last = r
		}
	}
	return int(last.Symbols) == list.Len() && checkRecord(last, list) != refuted
}

// A check is what the index's checksums say of a dictionary.
type check uint8

const (
	unchecked check = iota // the index has no checksum, or none for so few entries
	confirmed
	refuted
)

// checkSymbols checks list against the latest record that has a checksum for its entries.
func (s *survey) checkSymbols(list *symbols.List) check {
	var records []sidefile.Record
	for _, seg := range s.segments {
		r, listed := s.index.Segments[sidefile.NameKey(seg.Name)]
		if listed && seg.record != nil && r.SymbolsSum != 0 && int(r.Symbols) <= list.Len() {
			records = append(records, r)
		}
	}
	if len(records) == 0 {
		return unchecked
	}
	return checkRecord(slices.MaxFunc(records, func(a, b sidefile.Record) int { return cmp.Compare(a.Symbols, b.Symbols) }), list)
}

// checkRecord checks list, which has at least the entries that r counts.
func checkRecord(r sidefile.Record, list *symbols.List) check {
	switch r.SymbolsSum {
	case 0:
		return unchecked
	case sidefile.SymbolsSum(0, list.Entries(0, int(r.Symbols))):
		return confirmed
	}
	return refuted
}
