// Package tree keeps in memory the statuses of the files beneath a directory. It reads no content, and knows nothing of Git.
//
// A [Dir] is never changed. An update returns new directories on the way to each change and shares all others, so two
// equal pointers mean that nothing beneath them differs. A [Guide] says what to leave out, and gives each directory a
// class of its own choosing.
package tree

import (
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Status is the part of a file's status that moves when its content does. Times are in nanoseconds.
type Status struct {
	Size, Mtime, Ctime int64
	Ino                uint64
}

// StatusOf picks those parts.
func StatusOf(st *unix.Stat_t) Status {
	return Status{Size: st.Size, Mtime: st.Mtim.Nano(), Ctime: st.Ctim.Nano(), Ino: st.Ino}
}

// HoleMiB returns how much of a file takes no room on the disk.
func HoleMiB(st *unix.Stat_t) uint32 {
	const blockSize = 512
	return uint32(min(max(0, st.Size-st.Blocks*blockSize)>>20, 1<<31))
}

// Entry is one name in a directory. There is one for every file, so it is kept small.
type Entry[Class comparable] struct {
	Name string
	// Status has only the inode, for a directory.
	Status
	// Dir is nil unless the entry is a directory.
	Dir  *Dir[Class]
	Mode uint32
	Owner
	// Touches counts the marks that said the content may have changed, whatever the status says.
	Touches uint32
	// HoleMiB is how much of a sparse file takes no room on the disk.
	HoleMiB uint32
	// Linked means that the file has other names.
	Linked bool
}

// Owner is a file's user and group.
type Owner struct{ UID, GID uint32 }

// Kind returns the entry's type, such as [unix.S_IFREG].
func (e *Entry[Class]) Kind() uint32 { return e.Mode & unix.S_IFMT }

// HasContent reports whether the entry is a file or a link.
func (e *Entry[Class]) HasContent() bool { return e.Kind() == unix.S_IFREG || e.Kind() == unix.S_IFLNK }

// Dir is a directory.
type Dir[Class comparable] struct {
	Class Class
	// Entries are sorted by name. A directory that the guide does not enter has none.
	Entries []Entry[Class]
	// Unreadable means that it could not be listed, so the entries are as they were last seen.
	Unreadable bool
	// notable means that it, or a directory beneath it, is unreadable or of note to the guide.
	notable bool
	// linked means that a file in it, or beneath it, has other names.
	linked bool
}

func (d *Dir[Class]) search(name string) (int, bool) {
	return slices.BinarySearchFunc(d.Entries, name, func(e Entry[Class], name string) int { return strings.Compare(e.Name, name) })
}

// Child returns the entry with a name, or nil. The directory may be nil.
func (d *Dir[Class]) Child(name string) *Entry[Class] {
	if d != nil {
		if i, found := d.search(name); found {
			return &d.Entries[i]
		}
	}
	return nil
}

// Nearest returns the entry at a relative path, or else the deepest one above it and the path from there.
func (e *Entry[Class]) Nearest(rel string) (found *Entry[Class], rest string) {
	for rel != "" {
		name, after, _ := strings.Cut(rel, "/")
		child := e.Dir.Child(name)
		if child == nil {
			break
		}
		e, rel = child, after
	}
	return e, rel
}

// Landmarks visits the directories that are unreadable or of note to the guide, and those above them, parents first.
// The entry is at path.
func (e *Entry[Class]) Landmarks(path string, visit func(path string, e *Entry[Class])) {
	if e.Dir == nil || !e.Dir.notable {
		return
	}
	visit(path, e)
	for i := range e.Dir.Entries {
		if child := &e.Dir.Entries[i]; child.Dir != nil && child.Dir.notable {
			child.Landmarks(path+"/"+child.Name, visit)
		}
	}
}

// EachLinked visits the files that have other names. The entry is at path.
func (e *Entry[Class]) EachLinked(path string, visit func(path string)) {
	for i := 0; e.Dir != nil && e.Dir.linked && i < len(e.Dir.Entries); i++ {
		if child := &e.Dir.Entries[i]; child.Dir == nil && child.Linked {
			visit(path + "/" + child.Name)
		} else if child.holdsLinked() {
			child.EachLinked(path+"/"+child.Name, visit)
		}
	}
}

func (e *Entry[Class]) holdsLinked() bool {
	return e.Dir == nil && e.Linked || e.Dir != nil && e.Dir.linked
}

// NamesOf returns the path of every file that has one of the inodes. The entry is at path.
func (e *Entry[Class]) NamesOf(path string, inodes map[uint64]bool) (paths []string) {
	if e.Dir == nil {
		return nil
	}
	for i := range e.Dir.Entries {
		switch child := &e.Dir.Entries[i]; {
		case child.Dir != nil:
			paths = append(paths, child.NamesOf(path+"/"+child.Name, inodes)...)
		case inodes[child.Ino]:
			paths = append(paths, path+"/"+child.Name)
		}
	}
	return paths
}

// Times is a status with the time of the file's birth, which is 0 if the file system does not say.
type Times struct {
	Status
	Born int64
	Mode uint16
	// Linked means that the file has other names.
	Linked bool
}

// TimesOf does not follow a link.
func TimesOf(path string) (t Times, there bool) {
	var st unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &st) != nil {
		return t, false
	}
	nanos := func(t unix.StatxTimestamp) int64 { return t.Sec*int64(time.Second) + int64(t.Nsec) }
	t = Times{Status: Status{Size: int64(st.Size), Mtime: nanos(st.Mtime), Ctime: nanos(st.Ctime), Ino: st.Ino}, Mode: st.Mode, Linked: st.Nlink > 1}
	if st.Mask&unix.STATX_BTIME != 0 {
		t.Born = nanos(st.Btime)
	}
	return t, true
}
