package fill

import (
	"context"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// view is the FUSE directory. Each of its files is some bytes of the image.
type view struct {
	fs.Inode
	filler *filler
	raw    fuse.RawFileSystem
}

func newView(f *filler) *view {
	// Nothing in it changes. And after this process has died, the loop device must still be able to ask for its file's size.
	forever := 100_000 * time.Hour
	v := &view{filler: f}
	v.raw = fs.NewNodeFS(v, &fs.Options{AttrTimeout: &forever, EntryTimeout: &forever, UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())})
	return v
}

func (v *view) serve() (*fuse.Server, error) {
	// Reads that wait for a piece count as background requests, and must leave room for all that the loop device can send.
	// Git's reads of a pack must not reach ahead into pieces that it does not need.
	server, err := fuse.NewServer(v.raw, "/dev/fd/"+strconv.Itoa(v.filler.Device), &fuse.MountOptions{
		MaxReadAhead: 16 << 10, MaxWrite: 512 << 10, MaxBackground: 1024, ExtraCapabilities: fuse.CAP_ASYNC_DIO, DisableXAttrs: true,
	})
	if err == nil {
		go server.Serve()
		err = server.WaitMount()
	}
	return server, err
}

func (v *view) show(files ...File) {
	for _, file := range files {
		if v.GetChild(file.Name) == nil {
			v.AddChild(file.Name, v.NewPersistentInode(context.Background(), &shown{File: file, filler: v.filler}, fs.StableAttr{}), false)
		}
	}
}

// shown is one of the view's files.
type shown struct {
	fs.Inode
	File
	filler *filler
}

func (s *shown) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	out.Mode, out.Size = 0o400, uint64(s.Size)
	return 0
}

func (s *shown) Open(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return nil, fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH, 0
}

// Read pays no heed to an interrupt, since a failure would reach others who read the same pages.
func (s *shown) Read(_ context.Context, _ fs.FileHandle, buffer []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	start, size := s.Offset+offset, max(0, min(int64(len(buffer)), s.Size-offset))
	for _, p := range s.filler.overlapping(start, size) {
		if s.filler.need(p, s.filler.urgent) != nil {
			return nil, syscall.EIO
		}
		for _, lost := range p.lost {
			if lost.start < start+size && start < lost.end {
				return nil, syscall.EIO
			}
		}
	}
	// The kernel would fill a short reply up with zeros.
	if n, _ := s.filler.Image.ReadAt(buffer[:size], start); int64(n) != size {
		return nil, syscall.EIO
	}
	return fuse.ReadResultData(buffer[:size]), 0
}
