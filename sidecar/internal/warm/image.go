package warm

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/host/mount"
	"github.com/tuck/tuck/sidecar/internal/warm/archive"
	"github.com/tuck/tuck/sidecar/internal/warm/erofs"
	"github.com/tuck/tuck/sidecar/internal/warm/fill"
)

// image is the disk image of a mounted wake, while it is put together. It keeps its first failure, after which it does nothing.
// It is safe for concurrent use.
type image struct {
	helper *mount.Helper

	mu     sync.Mutex
	err    error
	file   *os.File
	filler *fill.Client
	plan   fill.Plan
	// end is where the next region starts. Links counts the files with several names so far.
	end   int64
	links uint32
	// extra has the entries that go beside the checkout's, by their paths in the workspace.
	extra            map[string]archive.Entry
	begun, committed bool
}

func newImage(helper *mount.Helper) *image {
	return &image{helper: helper, end: archive.BlockSize, extra: map[string]archive.Entry{}}
}

// do makes the file and starts the filler, if that is yet to be done, and then takes a step.
func (m *image) do(step func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.begun && m.err == nil {
		var socket *os.File
		m.begun = true
		if m.file, socket, m.err = m.helper.Begin(); m.err == nil {
			m.filler = fill.NewClient(socket)
		}
	}
	if m.err == nil {
		m.err = step()
	}
	return m.err
}

// begin spares the first region the wait for the filler to start.
func (m *image) begin() { _ = m.do(func() error { return nil }) }

// trouble says why the image is of no more use, or is nil. A read of it may have failed.
func (m *image) trouble() error { return m.do(func() error { return m.filler.Send(m.plan) }) }

func (m *image) empty() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.err == nil && len(m.plan.Regions) == 0
}

// reserve takes room on the disk for some more of the image, and returns where that starts.
func (m *image) reserve(size int64) (start int64, err error) {
	start, size = m.end, archive.Padded(size)
	if err = checkRoom("/proc/self/fd/"+strconv.Itoa(int(m.file.Fd())), size); err == nil && size > 0 {
		err = unix.Fallocate(int(m.file.Fd()), 0, start, size)
	}
	if m.end += size; err != nil {
		return 0, fmt.Errorf("reserve room for the image: %w", err)
	}
	return start, nil
}

// add gives an archive's data a place in the image, and makes the offsets beneath top those of the image. The filler begins to
// fetch the hot pieces. Table, if not empty, is kept in the image too.
func (m *image) add(r fill.Region, top *archive.Entry, table string) {
	_ = m.do(func() (err error) {
		length := r.Offsets()[len(r.Data)]
		if r.Start, err = m.reserve(length + int64(len(table))); err != nil {
			return err
		}
		links := map[uint32]uint32{}
		top.Each(func(e *archive.Entry) {
			if e.Offset += r.Start; e.Link == 0 {
				return
			}
			if links[e.Link] == 0 {
				m.links++
				links[e.Link] = m.links
			}
			e.Link = links[e.Link]
		})
		if r.Kind == fill.History {
			for _, e := range top.Children {
				r.Files = append(r.Files, fill.File{Name: e.Name, Offset: e.Offset, Size: e.Size})
			}
		} else if table != "" {
			r.Files = []fill.File{{Offset: r.Start + length, Size: int64(len(table))}}
		}
		m.plan.Regions = append(m.plan.Regions, r)
		if err := m.filler.Send(m.plan); err != nil {
			return err
		}
		_, err = io.CopyN(io.NewOffsetWriter(m.file, r.Start+length), strings.NewReader(table), int64(len(table)))
		return err
	})
}

// put says where an entry goes in the workspace.
func (m *image) put(rel string, e archive.Entry) {
	m.mu.Lock()
	defer m.mu.Unlock()
	e.Name = path.Base(rel)
	m.extra[rel] = e
}

// mount writes the metadata of top, to which it adds the other entries, and mounts the workspace.
func (m *image) mount(top *archive.Entry, remote api.Path, needs []gitops.ID) error {
	return m.do(func() error {
		for rel, e := range m.extra {
			dirs := strings.Split(rel, "/")
			top.Put(dirs[:len(dirs)-1], e)
		}
		metadata := erofs.New(top, erofs.Options{Start: m.end, UID: uint32(os.Geteuid()), GID: uint32(os.Getegid()), Mtime: top.Mtime})
		if _, err := m.reserve(metadata.Size() - m.end); err != nil {
			return err
		}
		const tick = 20 * time.Millisecond // by which the kernel's clock may be behind this one
		m.plan.Size, m.plan.Made, m.plan.Remote, m.plan.Needs = m.end, time.Now().Add(-tick).UnixNano(), remote, needs
		if err := errors.Join(metadata.Write(m.file), m.filler.Send(m.plan)); err != nil {
			return err
		}
		return m.helper.Stack()
	})
}

// describeCaches tells the filler the commands that make the caches again.
func (m *image) describeCaches(rebuild func(rel string) string) {
	_ = m.do(func() error {
		for i, r := range m.plan.Regions {
			if r.Kind == fill.Cache {
				m.plan.Regions[i].Rebuild = rebuild(string(r.Path))
			}
		}
		return m.filler.Send(m.plan)
	})
}

func (m *image) commit() error {
	return m.do(func() error {
		err := m.helper.Commit()
		m.committed = err == nil
		return err
	})
}

// close gives the image up unless it was committed, and reports whether it has.
func (m *image) close() (abandoned bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if abandoned = m.begun && !m.committed; abandoned {
		_ = m.helper.Abandon() // what a dead helper has left, the next try fails on, and the next command removes
	}
	if m.filler != nil {
		m.filler.Close()
		_ = m.file.Close() // what counts of it has been flushed
	}
	m.begun, m.filler, m.err = false, nil, cmp.Or(m.err, os.ErrClosed)
	return abandoned
}

// WriteEmptyImage writes an image that holds nothing, by which a mount can be tried.
func WriteEmptyImage(to *os.File) error {
	return erofs.New(&archive.Entry{Mode: unix.S_IFDIR | 0o700}, erofs.Options{Start: archive.BlockSize}).Write(to)
}
