package overlay

import (
	"errors"
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// trustFor is how long the kernel keeps a name or attributes that can change only through the overlay.
const trustFor = time.Hour

// A view is the file system. It uses go-fuse's raw interface, because its own table of names gives the paths to mark.
type view struct {
	fuse.RawFileSystem

	nodes    *table
	audience *subscribers
	kernel   *fuse.Server
	self     credentials
	// stableOffsets says that a position in a directory keeps its meaning when others change, so listings can be cached.
	stableOffsets bool
	passthrough   atomic.Bool
	// trusted says that nothing is known to write past the overlay.
	trusted atomic.Bool
}

func newView(backing int, beneath *unix.Statfs_t) (*view, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(backing, &stat); err != nil {
		return nil, err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return nil, unix.ENOTDIR
	}
	v := &view{
		RawFileSystem: fuse.NewDefaultRawFileSystem(),
		nodes:         newTable(backing, &stat),
		audience:      &subscribers{members: map[*subscriber]struct{}{}},
	}
	switch uint32(beneath.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC:
		v.stableOffsets = true
	}
	return v, v.self.load()
}

func (v *view) Init(kernel *fuse.Server) {
	v.kernel = kernel
	v.passthrough.Store(kernel.KernelSettings().Flags64()&fuse.CAP_PASSTHROUGH != 0)
}

// with runs an operation on a node.
func (v *view) with(id uint64, do func(ref) error) fuse.Status {
	r, err := v.nodes.open(v.nodes.node(id))
	if err != nil {
		return fuse.ToStatus(err)
	}
	defer r.close()
	return fuse.ToStatus(do(r))
}

// changing runs an operation that changes a node's contents or attributes.
func (v *view) changing(id uint64, do func(ref) error) fuse.Status {
	return v.with(id, func(r ref) error {
		v.markNode(r.node)
		defer v.markNode(r.node)
		return do(r)
	})
}

// in runs an operation in a directory, while no name is removed or moved.
func (v *view) in(id uint64, do func(dir ref) error) fuse.Status {
	v.nodes.names.RLock()
	defer v.nodes.names.RUnlock()
	dir, err := v.nodes.resolve(v.nodes.node(id))
	if err != nil {
		return fuse.ToStatus(err)
	}
	defer dir.close()
	if v.trusted.Load() {
		v.nodes.keepRecent(dir)
	}
	return fuse.ToStatus(do(dir))
}

// markNode marks every name of a node.
func (v *view) markNode(n *node) { v.audience.markAll(v.nodes.paths(n)) }

func (v *view) markName(at link, tree bool) {
	if path, ok := v.nodes.path(at); ok {
		v.audience.mark(path, tree)
	}
}

func (v *view) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	return v.in(in.NodeId, func(dir ref) error {
		err := v.lookup(dir, name, out)
		if errors.Is(err, unix.ENOENT) {
			v.nodes.missing(link{dir.node, name})
			out.SetEntryTimeout(v.nameTimeout()) // with no node, this caches the absence
			return nil
		}
		return err
	})
}

func (v *view) lookup(dir ref, name string, out *fuse.EntryOut) error {
	var stat unix.Stat_t
	if err := unix.Fstatat(dir.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	n := v.nodes.remember(link{dir.node, name}, &stat)
	if n == nil {
		return unix.ELOOP
	}
	v.describeEntry(n, &stat, out)
	return nil
}

func (v *view) Forget(id, lookups uint64) { v.nodes.forget(id, lookups) }

func (v *view) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	return v.with(in.NodeId, func(r ref) error { return v.getAttr(r, out) })
}

func (v *view) getAttr(r ref, out *fuse.AttrOut) error {
	stat, err := r.stat()
	if err == nil {
		out.SetTimeout(v.describe(r.node, &stat, &out.Attr))
	}
	return err
}

func (v *view) Statx(_ <-chan struct{}, in *fuse.StatxIn, out *fuse.StatxOut) fuse.Status {
	return v.with(in.NodeId, func(r ref) error {
		const wanted = unix.STATX_BASIC_STATS | unix.STATX_BTIME
		var stat unix.Statx_t
		if err := unix.Statx(r.fd, "", unix.AT_EMPTY_PATH, wanted, &stat); err != nil {
			return err
		}
		out.FromStatx(&stat)
		out.Mask &= wanted
		out.Ino = v.number(r.inode)
		out.SetTimeout(v.attrTimeout(r.node, stat.Nlink))
		return nil
	})
}

func (v *view) Readlink(_ <-chan struct{}, in *fuse.InHeader) (target []byte, status fuse.Status) {
	status = v.with(in.NodeId, func(r ref) error {
		target = make([]byte, unix.PathMax)
		size, err := unix.Readlinkat(r.fd, "", target)
		target = target[:max(size, 0)]
		return err
	})
	return target, status
}

func (v *view) StatFs(_ <-chan struct{}, in *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	return v.with(in.NodeId, func(r ref) error {
		var s unix.Statfs_t
		err := unix.Fstatfs(r.fd, &s)
		*out = fuse.StatfsOut{Blocks: s.Blocks, Bfree: s.Bfree, Bavail: s.Bavail, Files: s.Files, Ffree: s.Ffree,
			Bsize: uint32(s.Bsize), NameLen: uint32(s.Namelen), Frsize: uint32(s.Frsize)}
		return err
	})
}

func (v *view) describeEntry(n *node, stat *unix.Stat_t, out *fuse.EntryOut) {
	out.NodeId = n.id
	out.SetEntryTimeout(v.nameTimeout())
	out.SetAttrTimeout(v.describe(n, stat, &out.Attr))
}

// describe returns how long the attributes may be cached.
func (v *view) describe(n *node, s *unix.Stat_t, out *fuse.Attr) time.Duration {
	*out = fuse.Attr{
		Ino: v.number(n.inode), Size: uint64(s.Size), Blocks: uint64(s.Blocks), Blksize: uint32(s.Blksize),
		Atime: uint64(s.Atim.Sec), Atimensec: uint32(s.Atim.Nsec),
		Mtime: uint64(s.Mtim.Sec), Mtimensec: uint32(s.Mtim.Nsec),
		Ctime: uint64(s.Ctim.Sec), Ctimensec: uint32(s.Ctim.Nsec),
		Mode: s.Mode, Nlink: uint32(s.Nlink), Owner: fuse.Owner{Uid: s.Uid, Gid: s.Gid}, Rdev: uint32(s.Rdev),
	}
	return v.attrTimeout(n, out.Nlink)
}

// number keeps the backing inode numbers, which Git's index records. Those of a file system mounted further down are
// set apart, since the view is one device.
func (v *view) number(i inode) uint64 {
	return i.number ^ bits.Reverse64(i.device^v.nodes.root.inode.device)
}

func (v *view) nameTimeout() time.Duration {
	if v.trusted.Load() {
		return trustFor
	}
	return 0
}

// attrTimeout is zero for a file that can change with no word to the kernel: through a hard link that may lie outside,
// or through a mapping of the backing file.
func (v *view) attrTimeout(n *node, nlink uint32) time.Duration {
	v.nodes.mu.Lock()
	defer v.nodes.mu.Unlock()
	n.nlink = nlink
	if n.aliased() || n.use != nil && n.use.mappedBeneath {
		return 0
	}
	return v.nameTimeout()
}
