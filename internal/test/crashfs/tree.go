package crashfs

import (
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/qferry/qferry/internal/vfs"
)

type tree struct {
	root    *node
	pending []change // changes to folders that are not durable yet, oldest first
}

// A node is a folder or a file.
type node struct {
	entries map[string]*node // nil for a file
	synced  map[string]*node

	data []byte         // the page cache; zero from len to cap unless mapped
	disk []byte         // what is durable
	lost map[int][]byte // pages that a failed Sync marked clean, as they were then

	modified time.Time
	refs     int // its name, handles and mappings
	mappings int
	locked   bool
}

func newDir() *node {
	return &node{entries: map[string]*node{}, synced: map[string]*node{}, modified: time.Now(), refs: 1}
}

func (n *node) isDir() bool { return n.entries != nil }

func (n *node) entry(name string) vfs.Entry {
	size := int64(len(n.data)) // this disk gives out space by the byte
	return vfs.Entry{Name: name, Dir: n.isDir(), Regular: !n.isDir(), Size: size, ModTime: n.modified, DiskBytes: size}
}

// A place is a name in a folder.
type place struct {
	dir  *node
	name string
}

// A change moves a node, atomically. A creation has no from and a removal no to.
type change struct {
	from, to place
	node     *node
}

func (ch change) apply(entries func(*node) map[string]*node) {
	if ch.from.dir != nil {
		delete(entries(ch.from.dir), ch.from.name)
	}
	if ch.to.dir != nil {
		entries(ch.to.dir)[ch.to.name] = ch.node
	}
}

func live(n *node) map[string]*node    { return n.entries }
func durable(n *node) map[string]*node { return n.synced }

// Changes to one place reach the disk in order. Others are independent.
type places []place

func (ps places) touches(ch change) bool {
	return ch.from.dir != nil && slices.Contains(ps, ch.from) || ch.to.dir != nil && slices.Contains(ps, ch.to)
}

func (t *tree) record(ch change) {
	ch.apply(live)
	for _, dir := range [...]*node{ch.from.dir, ch.to.dir} {
		if dir != nil {
			dir.modified = time.Now()
		}
	}
	t.pending = append(t.pending, ch)
}

// syncDir makes the changes to dir durable, with those that they depend on.
func (t *tree) syncDir(dir *node) {
	var elsewhere places
	var due []change
	for i := len(t.pending) - 1; i >= 0; i-- {
		ch := t.pending[i]
		if ch.from.dir != dir && ch.to.dir != dir && !elsewhere.touches(ch) {
			continue
		}
		for _, p := range [...]place{ch.from, ch.to} {
			if p.dir != nil && p.dir != dir {
				elsewhere = append(elsewhere, p)
			}
		}
		due = append(due, ch)
		t.pending = slices.Delete(t.pending, i, i+1)
	}
	for _, ch := range slices.Backward(due) {
		ch.apply(durable)
	}
}

// locate returns where path is, and its node if it has one.
func (t *tree) locate(path string) (place, *node, error) {
	path = filepath.Clean(path)
	at, n := place{}, t.root
	for name := range strings.SplitSeq(filepath.ToSlash(path[len(filepath.VolumeName(path)):]), "/") {
		switch {
		case name == "" || name == ".":
		case n == nil:
			return place{}, nil, fs.ErrNotExist
		case !n.isDir():
			return place{}, nil, errNotDir
		default:
			at, n = place{n, name}, n.entries[name]
		}
	}
	return at, n, nil
}

// find is locate for a path that must exist.
func (t *tree) find(path string) (place, *node, error) {
	at, n, err := t.locate(path)
	if err == nil && n == nil {
		err = fs.ErrNotExist
	}
	return at, n, err
}

func (t *tree) findDir(path string) (*node, error) {
	_, n, err := t.find(path)
	if err == nil && !n.isDir() {
		err = errNotDir
	}
	return n, err
}

func (c *FS) unref(n *node) {
	n.refs--
	if n.refs == 0 {
		c.usage.Bytes -= int64(len(n.data))
	}
}

func (c *FS) open(path string, mode vfs.Mode) (*node, error) {
	at, n, err := c.locate(path)
	switch {
	case err != nil:
		return nil, err
	case n == nil && (mode == vfs.Read || mode == vfs.Write):
		return nil, fs.ErrNotExist
	case n == nil:
		n = &node{modified: time.Now(), refs: 1}
		c.record(change{to: at, node: n})
	case mode == vfs.CreateNew:
		return nil, fs.ErrExist
	case n.isDir():
		return nil, vfs.ErrNotRegular
	}
	return n, nil
}

// Open implements [vfs.FS].
func (c *FS) Open(name string, mode vfs.Mode) (f vfs.File, err error) {
	err = c.do(Open, name, func() error {
		n, err := c.open(name, mode)
		if err != nil {
			return err
		}
		n.refs++
		c.usage.Files++
		f = &file{c: c, n: n, path: name, writable: mode != vfs.Read}
		return nil
	})
	return f, err
}

// Stat implements [vfs.FS].
func (c *FS) Stat(name string) (e vfs.Entry, err error) {
	err = c.do(Stat, name, func() error {
		_, n, err := c.find(name)
		if err == nil {
			e = n.entry(filepath.Base(name))
		}
		return err
	})
	return e, err
}

// List implements [vfs.FS].
func (c *FS) List(dir string) (entries []vfs.Entry, err error) {
	err = c.do(List, dir, func() error {
		n, err := c.findDir(dir)
		if err != nil {
			return err
		}
		entries = make([]vfs.Entry, 0, len(n.entries))
		for _, name := range n.names() {
			entries = append(entries, n.entries[name].entry(name))
		}
		return nil
	})
	return entries, err
}

// Folders implements [vfs.FS], as one List operation.
func (c *FS) Folders(dir string) (names []string, err error) {
	entries, err := c.List(dir)
	for _, e := range entries {
		if e.Dir {
			names = append(names, e.Name)
		}
	}
	return names, err
}

func (n *node) names() []string { return slices.Sorted(maps.Keys(n.entries)) }

// Mkdir implements [vfs.FS].
func (c *FS) Mkdir(dir string) error {
	return c.do(Mkdir, dir, func() error {
		at, n, err := c.locate(dir)
		switch {
		case err != nil:
			return err
		case n != nil:
			return fs.ErrExist
		case c.free() == 0:
			return ErrFull
		}
		c.record(change{to: at, node: newDir()})
		return nil
	})
}

// Remove implements [vfs.FS].
func (c *FS) Remove(name string) error {
	return c.do(Remove, name, func() error {
		at, n, err := c.find(name)
		switch {
		case err != nil:
			return err
		case n == c.root || len(n.entries) > 0:
			return errNotEmpty
		}
		c.record(change{from: at})
		c.unref(n)
		return nil
	})
}

// Rename implements [vfs.FS].
func (c *FS) Rename(from, to string) error {
	return c.do(Rename, from, func() error {
		source, n, err := c.find(from)
		if err != nil {
			return err
		}
		target, old, err := c.locate(to)
		switch {
		case err != nil || old == n:
			return err
		case n.holds(target.dir):
			return fs.ErrInvalid
		case old == nil:
		case old.isDir():
			return fs.ErrExist
		case n.isDir():
			return errNotDir
		default:
			c.unref(old)
		}
		c.record(change{source, target, n})
		return nil
	})
}

// holds reports whether dir is n or lies below it.
func (n *node) holds(dir *node) bool {
	for _, child := range n.entries {
		if child.holds(dir) {
			return true
		}
	}
	return n == dir
}

// SyncDir implements [vfs.FS].
func (c *FS) SyncDir(dir string) error {
	return c.do(SyncDir, dir, func() error {
		n, err := c.findDir(dir)
		if err == nil {
			c.syncDir(n)
		}
		return err
	})
}

// Lock implements [vfs.FS].
func (c *FS) Lock(name string) (vfs.Handle, error) {
	return c.lock(name, func() (*node, error) { return c.open(name, vfs.Create) })
}

// LockDir implements [vfs.FS], as a Lock operation.
func (c *FS) LockDir(dir string) (vfs.Handle, error) {
	return c.lock(dir, func() (*node, error) { return c.findDir(dir) })
}

func (c *FS) lock(path string, find func() (*node, error)) (held vfs.Handle, err error) {
	err = c.do(Lock, path, func() error {
		n, err := find()
		if err != nil {
			return err
		}
		if n.locked {
			return vfs.ErrLocked
		}
		n.locked = true
		c.usage.Locks++
		held = &lock{c, n, path}
		return nil
	})
	return held, err
}

// isAt implements [vfs.Handle] for the node that *n points to, as a Stat operation.
func (c *FS) isAt(n **node, name string) (same bool, err error) {
	err = c.do(Stat, name, func() error {
		if *n == nil {
			return fs.ErrClosed
		}
		_, found, _ := c.locate(name)
		same = found == *n
		return nil
	})
	return same, err
}

// DirLocked implements [vfs.FS], as a Locked operation.
func (c *FS) DirLocked(dir string) (bool, error) { return c.Locked(dir) }

// Locked implements [vfs.FS].
func (c *FS) Locked(name string) (held bool, err error) {
	err = c.do(Locked, name, func() error {
		_, n, err := c.find(name)
		held = err == nil && n.locked
		return vfs.IgnoreMissing(err)
	})
	return held, err
}

type lock struct {
	c    *FS
	n    *node // nil once closed
	path string
}

func (l *lock) IsAt(name string) (bool, error) { return l.c.isAt(&l.n, name) }

func (l *lock) Close() error {
	return l.c.doFaulty(Unlock, l.path, func(fault error) error {
		if l.n == nil {
			return fs.ErrClosed
		}
		l.n.locked, l.n = false, nil
		l.c.usage.Locks--
		return fault
	})
}
