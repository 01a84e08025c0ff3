package overlay

import (
	"maps"
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// A handle is one open of a file or directory.
type handle struct {
	*descriptor
	access int // O_RDONLY, O_WRONLY or O_RDWR
}

// A use is the state of a file that is open or mapped.
//
// With passthrough the server sees no write. So a file is marked when it is opened for writing, whenever its stat is
// seen to have moved, and when its last writer has gone; in between it is listed as being written.
type use struct {
	handles []*handle
	// backingID is zero without passthrough. The kernel wants all opens of an inode to agree on it.
	backingID int32
	writers   int
	// opens counts the opens for writing so far.
	opens int
	// mappedBeneath says that the backing file may be mapped for writing. Such a mapping outlives its handle.
	mappedBeneath bool
	// mapped says that a process had the file mapped when the server last looked.
	mapped bool
	seen   stamp
}

// mappable says whether a handle would allow a shared mapping that writes.
func (u *use) mappable() bool {
	return slices.ContainsFunc(u.handles, func(h *handle) bool { return h.access == unix.O_RDWR })
}

type stamp struct {
	size         int64
	mtime, ctime unix.Timespec
}

func stampOf(stat *unix.Stat_t) stamp { return stamp{stat.Size, stat.Mtim, stat.Ctim} }

// addHandle needs t.mu.
func (t *table) addHandle(h *handle) uint64 {
	t.lastID++
	t.handles[t.lastID] = h
	return t.lastID
}

func (t *table) fd(id uint64) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.handles[id].fd
}

// opened takes a new handle, and says whether the file has just become one that may be mapped beneath the overlay.
func (v *view) opened(n *node, h *handle, stat *unix.Stat_t, out *fuse.OpenOut) (mappable bool) {
	t := v.nodes
	if h.access != unix.O_RDONLY {
		defer v.markNode(n)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	n.nlink = uint32(stat.Nlink)
	if n.use == nil {
		n.use = &use{}
	}
	u := n.use
	if len(u.handles) == 0 {
		u.backingID = v.register(h.fd)
	}
	u.handles = append(u.handles, h)
	out.Fh = t.addHandle(h)
	if u.backingID != 0 {
		out.BackingID, out.OpenFlags = u.backingID, fuse.FOPEN_PASSTHROUGH
	} else if v.trusted.Load() && !n.aliased() {
		out.OpenFlags = fuse.FOPEN_KEEP_CACHE
	}
	if h.access == unix.O_RDONLY {
		return false
	}
	u.writers++
	u.opens++
	u.seen = stampOf(stat)
	t.written[n] = struct{}{}
	// A mapping needs read access too.
	mappable = h.access == unix.O_RDWR && u.backingID != 0 && !u.mappedBeneath
	u.mappedBeneath = u.mappedBeneath || mappable
	return mappable
}

// register returns zero if the kernel will not pass this file through, as on a stacked file system.
func (v *view) register(fd int) int32 {
	if !v.passthrough.Load() {
		return 0
	}
	id, errno := v.kernel.RegisterBackingFd(&fuse.BackingMap{Fd: int32(fd)})
	if errno == unix.EPERM {
		v.passthrough.Store(false)
	}
	if errno != 0 {
		return 0
	}
	return id
}

func (v *view) released(nodeID, handleID uint64) {
	t := v.nodes
	t.mu.Lock()
	n, h := t.byID[nodeID], t.handles[handleID]
	delete(t.handles, handleID)
	u := n.use
	u.handles = slices.DeleteFunc(u.handles, func(other *handle) bool { return other == h })
	if len(u.handles) == 0 && u.backingID != 0 {
		_ = v.kernel.UnregisterBackingFd(u.backingID) // fails only once the mount has gone
		u.backingID = 0
	}
	if h.access != unix.O_RDONLY {
		u.writers--
		if u.writers == 0 && !u.mappedBeneath {
			v.finishWriting(n)
		}
	}
	t.dropUse(n)
	t.mu.Unlock()
	h.close()
}

// dropUse needs t.mu.
func (t *table) dropUse(n *node) {
	if _, written := t.written[n]; !written && n.use != nil && len(n.use.handles) == 0 {
		n.use = nil
		t.prune(n)
	}
}

// finishWriting takes a file off the list of those being written. It needs t.mu, so that the mark and the end of the
// listing are one step, and no barrier sees neither.
func (v *view) finishWriting(n *node) {
	t := v.nodes
	v.audience.markAll(t.pathsLocked(n))
	n.use.mappedBeneath, n.use.mapped = false, false
	delete(t.written, n)
}

func (t *table) writtenNodes() []*node {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.written))
}

// writerPaths lists the files being written, and those among them that were not mapped when last looked for.
func (t *table) writerPaths() (all, unmapped []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for n := range t.written {
		paths, _ := t.pathsLocked(n)
		all = append(all, paths...)
		if !n.use.mapped {
			unmapped = append(unmapped, paths...)
		}
	}
	slices.Sort(all)
	slices.Sort(unmapped)
	return all, unmapped
}

// pollWriters marks the files being written that have changed.
func (v *view) pollWriters() {
	t := v.nodes
	for _, n := range t.writtenNodes() {
		if r, err := t.open(n); err == nil {
			stat, err := r.stat()
			r.close()
			t.mu.Lock()
			if err == nil && n.use != nil && n.use.seen != stampOf(&stat) {
				n.use.seen, n.nlink = stampOf(&stat), uint32(stat.Nlink)
				v.audience.markAll(t.pathsLocked(n))
			}
			t.mu.Unlock()
		}
	}
}

// flushMappings is for files without passthrough, whose mapped pages reach the backing file only when written back.
// Dropping a file's pages writes the dirty ones first.
func (v *view) flushMappings() {
	t := v.nodes
	for _, n := range t.writtenNodes() {
		t.mu.Lock()
		mappable := n.use != nil && n.use.backingID == 0 && n.use.mappable()
		t.mu.Unlock()
		if mappable {
			v.kernel.InodeNotify(n.id, 0, 0)
		}
	}
}
