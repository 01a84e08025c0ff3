package content

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/save/database"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
	"github.com/tuck/tuck/sidecar/internal/scan/writers"
)

var (
	// ErrGone means that a file is no longer what it was seen to be: it was removed, replaced, or grew past the limit.
	ErrGone = errors.New("it changed beyond recognition")
	// ErrBusy means that a database was not seen whole at any one moment.
	ErrBusy = database.ErrBusy
	// ErrUnreadable means that the file is at fault, and not the sink or the state directory.
	ErrUnreadable = errors.New("it cannot be read")
)

// File is a file to read.
type File struct {
	Path string
	// Status is what it was last seen to have, and IsLink says whether it was a link.
	Status  tree.Status
	IsLink  bool
	Secrets Secrets
	// InUse means that a process has it open for writing.
	InUse bool
	// Exact makes any other status ErrGone, for a file that fits its neighbour only as it was seen.
	Exact bool
	// Exposed means that it was read before at this status, so that a store through a mapping would have moved that.
	Exposed bool
}

// A Sink takes a blob, which it may not keep. It returns the stored size, or 0 if the blob was stored already.
type Sink func(id gitops.ID, data []byte, chunk bool) (weight int64, err error)

// Reader reads files one after another, through one buffer.
type Reader struct {
	// TempDir is where a database is copied to.
	TempDir string
	// MaxFile is the cost that a file may have grown to since it was seen.
	MaxFile int64

	buffer bytes.Buffer
}

// opened is a file's bytes, from the start to the size that it had when it was opened.
type opened struct {
	*io.SectionReader
	// file is nil for a link.
	file *os.File
}

func unreadable(err error) error {
	if tree.Gone(err) || errors.Is(err, unix.ENXIO) || errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("%w: %w", ErrGone, err)
	}
	return fmt.Errorf("%w: %w", ErrUnreadable, err)
}

// with opens a source, and adds to what use returns how far its status vouches for that.
func (r *Reader) with(source File, use func(opened, tree.Status) (Content, error)) (Content, error) {
	if source.IsLink {
		target, err := os.Readlink(source.Path)
		if err != nil {
			return Content{}, unreadable(err)
		}
		return use(opened{SectionReader: io.NewSectionReader(strings.NewReader(target), 0, int64(len(target)))}, source.Status)
	}
	f, err := Open(source.Path)
	if err != nil {
		return Content{}, unreadable(err)
	}
	defer f.Close()
	var before, after unix.Stat_t
	if !source.Exposed || unix.Fstat(int(f.Fd()), &before) != nil || tree.StatusOf(&before) != source.Status {
		_ = writers.Expose(f) // where it fails, only another user's mapping could go unseen
		if err := unix.Fstat(int(f.Fd()), &before); err != nil {
			return Content{}, unreadable(err)
		}
	}
	status := tree.StatusOf(&before)
	if before.Mode&unix.S_IFMT != unix.S_IFREG || status.Size > source.Status.Size && Cost(status.Size, tree.HoleMiB(&before)) > r.MaxFile {
		return Content{}, ErrGone
	}
	racy := Racy(status)
	c, err := use(opened{io.NewSectionReader(f, 0, status.Size), f}, status)
	if err != nil {
		return Content{}, err
	}
	if err := unix.Fstat(int(f.Fd()), &after); err != nil {
		return Content{}, unreadable(err)
	}
	if source.Exact && tree.StatusOf(&after) != source.Status {
		return Content{}, ErrGone
	}
	c.Unsure = racy || tree.StatusOf(&after) != status
	if details := c.More(); status != source.Status && details.Status.Ino == 0 {
		details.Status = status
		c.Details = &details
	}
	return c, nil
}

// Read passes a file's blob, or its chunks, to a sink.
func (r *Reader) Read(ctx context.Context, format gitops.Format, source File, sink Sink) (Content, error) {
	return r.with(source, func(file opened, status tree.Status) (Content, error) {
		var header [database.HeaderSize]byte
		if n, _ := file.ReadAt(header[:], 0); file.file != nil && database.Is(header[:n]) { // the read itself reports a failure
			return r.readDatabase(ctx, format, source, file, status, sink)
		}
		return r.read(ctx, format, file, source.Secrets, sink)
	})
}

func (r *Reader) read(ctx context.Context, format gitops.Format, file opened, secrets Secrets, sink Sink) (Content, error) {
	switch size := file.Size(); {
	case size >= ChunkAbove && secrets == NoSecrets, size > largestScrubbed && secrets == InURLs:
		return r.readChunks(ctx, format, file, sink)
	case size > largestScrubbed:
		return Content{}, fmt.Errorf("%w: it is too large to have its secrets taken out", ErrUnreadable)
	}
	r.buffer.Reset()
	r.buffer.Grow(int(file.Size()) + bytes.MinRead)
	if _, err := r.buffer.ReadFrom(file); err != nil {
		return Content{}, unreadable(err)
	}
	if file.file == nil {
		secrets = NoSecrets
	}
	data, c := secrets.Scrub(r.buffer.Bytes())
	if len(data) >= ChunkAbove {
		chunked, err := new(Reader).readChunks(ctx, format, opened{SectionReader: io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))}, sink)
		if err == nil {
			chunked.Scrubbed, chunked.Details.Removed = c.Scrubbed, c.More().Removed
		}
		return chunked, err
	}
	c.ID = format.Sum(gitops.Blob, data)
	var err error
	c.Weight, err = sink(c.ID, data, false)
	return c, err
}

// readDatabase reads a database that is at rest as it is, and any other from a copy.
func (r *Reader) readDatabase(ctx context.Context, format gitops.Format, source File, file opened, status tree.Status, sink Sink) (Content, error) {
	for inUse := source.InUse || status != source.Status; ; inUse = true {
		stamp := database.StampOf(source.Path)
		copied, err := database.Copy(ctx, source.Path, r.TempDir, inUse)
		switch {
		case err == nil:
			defer copied.Close()
			return r.readCopy(ctx, format, copied, status, sink)
		case ctx.Err() != nil || errors.Is(err, ErrBusy) || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT):
			return Content{}, err
		case !errors.Is(err, database.ErrPlain):
			return Content{}, unreadable(err)
		}
		c, err := r.read(ctx, format, opened{io.NewSectionReader(file.file, 0, status.Size), file.file}, NoSecrets, sink)
		if err != nil || inUse || database.StampOf(source.Path) == stamp {
			c.Database = true
			return c, err
		}
	}
}

func (r *Reader) readCopy(ctx context.Context, format gitops.Format, copied *os.File, status tree.Status, sink Sink) (c Content, err error) {
	if status.Size, err = copied.Seek(0, io.SeekEnd); err != nil {
		return Content{}, err
	}
	c, err = r.read(ctx, format, opened{io.NewSectionReader(copied, 0, status.Size), copied}, NoSecrets, sink)
	c.Details, c.Database, c.Copied = &Details{Status: status, Chunks: c.More().Chunks}, true, true
	return c, err
}

// Hash returns the blob that a file would be, whatever its size, and keeps nothing. With lfs set it also returns the
// pointer that LFS would make of it.
func (r *Reader) Hash(ctx context.Context, format gitops.Format, source File, lfs bool) (c Content, pointer gitops.Pointer, err error) {
	c, err = r.with(source, func(file opened, _ tree.Status) (Content, error) {
		const window = 64 << 10
		blob, whole := format.Hasher(gitops.Blob, file.Size()), sha256.New()
		r.buffer.Reset()
		r.buffer.Grow(window)
		data := r.buffer.AvailableBuffer()[:window]
		for left := file.Size(); left > 0 && ctx.Err() == nil; {
			n, err := io.ReadFull(file, data[:min(left, window)])
			if err != nil {
				return Content{}, unreadable(err)
			}
			blob.Write(data[:n])
			if lfs {
				whole.Write(data[:n])
			}
			left -= int64(n)
		}
		pointer = gitops.Pointer{OID: hex.EncodeToString(whole.Sum(nil)), Size: file.Size()}
		return Content{ID: gitops.ID(blob.Sum(nil))}, context.Cause(ctx)
	})
	return c, pointer, err
}
