package tree

import (
	"context"
	"errors"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Guide steers an update. Paths are absolute. Its methods are called from several goroutines.
type Guide[Class comparable] interface {
	// Classify judges a directory before it is listed. Parent is nil for the top.
	Classify(parent *Class, path string) (class Class, enter bool)
	// Refine judges it again by the names in it. Notable directories are what [Entry.Landmarks] visits.
	Refine(class Class, path string, names []string) (refined Class, notable bool)
	// Wants reports whether an entry of a directory of this class belongs in the mirror.
	Wants(class *Class, path string, st *unix.Stat_t) bool
	// Entering comes before a directory is listed, and Left when one is no longer followed.
	Entering(class Class, path string, inode uint64)
	Left(class Class, path string, gone bool)
}

// Changes is what an update came upon.
type Changes struct {
	// Paths were added, removed, or have another status. A new or removed directory stands for all beneath it.
	Paths []string
	// Inodes are those of the changed files that have or had other names.
	Inodes map[uint64]bool
}

// Update returns the directory at path, having looked where the marks say. Old is the last result, or the zero Entry.
// So is the result, if there is no such directory. If it fails, the guide has been told of steps that did not count.
func Update[Class comparable](ctx context.Context, guide Guide[Class], path string, old Entry[Class], marks *Marks) (Entry[Class], Changes, error) {
	u := &update[Class]{done: ctx.Done(), guide: guide, helpers: make(chan struct{}, 2*runtime.GOMAXPROCS(0))}
	var st unix.Stat_t
	var top Entry[Class]
	if unix.Stat(path, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR {
		top = u.directory(step[Class]{path: path, marks: marks, old: old, quiet: old.Dir == nil}, &st)
	} else {
		u.remove(step[Class]{path: path, old: old})
	}
	if err := context.Cause(ctx); err != nil {
		return old, Changes{}, err
	}
	return top, u.changes, nil
}

type update[Class comparable] struct {
	done  <-chan struct{}
	guide Guide[Class]
	// helpers limits the goroutines that list directories.
	helpers chan struct{}

	mu      sync.Mutex
	changes Changes
}

// step is one name to bring up to date.
type step[Class comparable] struct {
	name, path string
	parent     *Class
	// old has no mode if the name is new.
	old   Entry[Class]
	marks *Marks
	deep  bool
	// quiet means that it lies in a new directory, which is reported in its place.
	quiet bool
}

func (s *step[Class]) into(name string, class *Class) step[Class] {
	child := step[Class]{name: name, path: s.path + "/" + name, parent: class, marks: s.marks.child(name), deep: s.deep, quiet: s.quiet}
	if old := s.old.Dir.Child(name); old != nil {
		child.old = *old
	}
	return child
}

// Gone reports whether an error means that a path is not there.
func Gone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

func (u *update[Class]) note(s step[Class], now Entry[Class]) {
	if s.quiet && !now.Linked {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if !s.quiet {
		u.changes.Paths = append(u.changes.Paths, s.path)
	}
	u.noteInode(&s.old)
	u.noteInode(&now)
}

func (u *update[Class]) noteInode(e *Entry[Class]) {
	if e.Linked {
		if u.changes.Inodes == nil {
			u.changes.Inodes = map[uint64]bool{}
		}
		u.changes.Inodes[e.Ino] = true
	}
}

// remove reports that an entry, and all beneath it, has left the mirror.
func (u *update[Class]) remove(s step[Class]) {
	if s.old.Mode == 0 {
		return
	}
	u.note(s, Entry[Class]{})
	u.mu.Lock()
	defer u.mu.Unlock()
	u.leave(s.path, &s.old)
}

func (u *update[Class]) leave(path string, e *Entry[Class]) {
	u.noteInode(e)
	if e.Dir == nil {
		return
	}
	u.guide.Left(e.Dir.Class, path, true)
	for i := range e.Dir.Entries {
		if child := &e.Dir.Entries[i]; child.Dir != nil || child.Linked {
			u.leave(path+"/"+child.Name, child)
		}
	}
}

// entry returns a name's entry, given its status. It has no mode if the name does not belong in the mirror.
func (u *update[Class]) entry(s step[Class], st *unix.Stat_t, exists bool) Entry[Class] {
	if !exists || !u.guide.Wants(s.parent, s.path, st) {
		u.remove(s)
		return Entry[Class]{}
	}
	if s.old.Kind() != st.Mode&unix.S_IFMT {
		u.remove(s)
		s.old = Entry[Class]{}
	}
	if st.Mode&unix.S_IFMT == unix.S_IFDIR {
		return u.directory(s, st)
	}
	e := Entry[Class]{Name: s.name, Status: StatusOf(st), Mode: st.Mode, Owner: Owner{st.Uid, st.Gid}, Touches: s.old.Touches, Linked: st.Nlink > 1}
	e.HoleMiB = HoleMiB(st)
	if e.Status != s.old.Status || e.Mode != s.old.Mode {
		u.note(s, e)
	} else {
		e.HoleMiB = s.old.HoleMiB // blocks are counted late, which is no change
	}
	if s.marks.asks(Touch) {
		e.Touches++
	}
	return e
}

func (u *update[Class]) directory(s step[Class], st *unix.Stat_t) Entry[Class] {
	e, old := Entry[Class]{Name: s.name, Status: Status{Ino: st.Ino}, Mode: st.Mode, Owner: Owner{st.Uid, st.Gid}}, s.old.Dir
	reopened := e.Mode != s.old.Mode || e.Owner != s.old.Owner
	if reopened {
		u.note(s, e)
	}
	s.quiet = s.quiet || old == nil
	// With another mode or owner, it may have become readable.
	s.deep = s.deep || s.marks.asks(Deep) || old == nil || old.Unreadable || e.Ino != s.old.Ino || reopened
	class, enter := u.guide.Classify(s.parent, s.path)
	var dir Dir[Class]
	switch {
	case !enter:
		dir = u.close(s, class)
	case s.deep || s.marks.asks(List) || len(old.Entries) == 0:
		dir = u.list(s, class, e.Ino)
	default:
		var patched bool
		dir, patched = u.patch(s, class)
		if !patched {
			s.deep = true
			dir = u.list(s, class, e.Ino)
		}
	}
	e.Dir = share(old, dir)
	return e
}

// share returns old if dir is equal to it.
func share[Class comparable](old *Dir[Class], dir Dir[Class]) *Dir[Class] {
	dir.notable = dir.notable || dir.Unreadable || slices.ContainsFunc(dir.Entries, func(e Entry[Class]) bool { return e.Dir != nil && e.Dir.notable })
	dir.linked = slices.ContainsFunc(dir.Entries, func(e Entry[Class]) bool { return e.holdsLinked() })
	if old != nil && old.Class == dir.Class && old.Unreadable == dir.Unreadable && old.notable == dir.notable && slices.Equal(old.Entries, dir.Entries) {
		return old
	}
	return &dir
}

// close returns a directory that is not entered.
func (u *update[Class]) close(s step[Class], class Class) (dir Dir[Class]) {
	for _, name := range s.old.Dir.names() {
		u.remove(s.into(name, nil))
	}
	u.guide.Left(class, s.path, false)
	dir.Class, dir.notable = u.guide.Refine(class, s.path, nil)
	return dir
}

func (d *Dir[Class]) names() []string {
	if d == nil {
		return nil
	}
	names := make([]string, len(d.Entries))
	for i := range d.Entries {
		names[i] = d.Entries[i].Name
	}
	return names
}

// patch looks only at a directory's marked entries. It reports false if the directory has to be listed after all,
// because its class has changed or an entry cannot be looked at.
func (u *update[Class]) patch(s step[Class], class Class) (dir Dir[Class], patched bool) {
	old := s.old.Dir
	var marked []string
	if s.marks != nil {
		marked = slices.Sorted(maps.Keys(s.marks.children))
	}
	statuses, exists := make([]unix.Stat_t, len(marked)), make([]bool, len(marked))
	names := slices.DeleteFunc(old.names(), func(name string) bool { return s.marks.child(name) != nil })
	for i, name := range marked {
		err := unix.Lstat(s.path+"/"+name, &statuses[i])
		if err != nil && !Gone(err) {
			return dir, false
		}
		exists[i] = err == nil
		if exists[i] {
			names = append(names, name)
		}
	}
	dir.Class, dir.notable = u.guide.Refine(class, s.path, names)
	if dir.Class != old.Class {
		return dir, false
	}
	dir.Entries = make([]Entry[Class], 0, len(names))
	rest := old.Entries
	for i, name := range marked {
		before, known := (&Dir[Class]{Entries: rest}).search(name)
		dir.Entries, rest = append(dir.Entries, rest[:before]...), rest[before:]
		if known {
			rest = rest[1:]
		}
		if e := u.entry(s.into(name, &dir.Class), &statuses[i], exists[i]); e.Mode != 0 {
			dir.Entries = append(dir.Entries, e)
		}
	}
	dir.Entries = append(dir.Entries, rest...)
	return dir, true
}

// list lists a directory, and looks at each entry.
func (u *update[Class]) list(s step[Class], class Class, inode uint64) (dir Dir[Class]) {
	select {
	case <-u.done:
		return dir
	default:
	}
	u.guide.Entering(class, s.path, inode)
	buffer, _ := statusBuffers.Get().(*[]unix.Stat_t)
	defer statusBuffers.Put(buffer)
	names, statuses, err := readDir(s.path, buffer)
	dir.Unreadable = err != nil && !Gone(err)
	if dir.Unreadable {
		names = s.old.Dir.names()
	}
	dir.Class, dir.notable = u.guide.Refine(class, s.path, names)
	if old := s.old.Dir; old != nil && dir.Unreadable {
		dir.Entries = old.Entries
	}
	if dir.Unreadable {
		return dir
	}
	s.deep = s.deep || s.old.Dir.Class != dir.Class
	for _, name := range s.old.Dir.names() {
		if _, stays := slices.BinarySearch(names, name); !stays {
			u.remove(s.into(name, nil))
		}
	}
	entries := make([]Entry[Class], len(names))
	var listing sync.WaitGroup
	for i, name := range names {
		look := func() { entries[i] = u.entry(s.into(name, &dir.Class), &statuses[i], statuses[i].Mode != 0) }
		if statuses[i].Mode&unix.S_IFMT != unix.S_IFDIR || !u.help(&listing, look) {
			look()
		}
	}
	listing.Wait()
	dir.Entries = slices.DeleteFunc(entries, func(e Entry[Class]) bool { return e.Mode == 0 })
	return dir
}

// help starts work on another goroutine, if one is free.
func (u *update[Class]) help(group *sync.WaitGroup, work func()) bool {
	select {
	case u.helpers <- struct{}{}:
		group.Go(func() {
			work()
			<-u.helpers
		})
		return true
	default:
		return false
	}
}

// Go never moves what it has allocated, so garbage among the mirror's entries would keep its memory from being returned.
// Hence these buffers, and one string for all the names in a directory.
var statusBuffers = sync.Pool{New: func() any { return new([]unix.Stat_t) }}

// readDir returns a directory's names, sorted, and their statuses. One that has just gone has no mode.
func readDir(path string, buffer *[]unix.Stat_t) (names []string, statuses []unix.Stat_t, err error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, nil, err
	}
	defer dir.Close()
	if names, err = dir.Readdirnames(-1); err != nil {
		return nil, nil, err
	}
	slices.Sort(names)
	names = slices.Compact(names)
	*buffer = slices.Grow((*buffer)[:0], len(names))
	statuses = (*buffer)[:len(names)]
	clear(statuses)
	text := strings.Join(names, "")
	for i, name := range names {
		names[i], text = text[:len(name)], text[len(name):]
		if err := unix.Fstatat(int(dir.Fd()), name, &statuses[i], unix.AT_SYMLINK_NOFOLLOW); err != nil && !Gone(err) {
			return nil, nil, err
		}
	}
	return names, statuses, nil
}
