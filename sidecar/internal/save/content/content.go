// Package content turns one file into Git objects: a blob, or for a large one a tree of chunks.
//
// What it returns is what the file held at one moment, or says that it may not be. A SQLite database in use is read
// from a consistent copy, and Git's secrets are taken out. It writes nothing beside the file, and takes no lock.
package content

import (
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Form says how an object holds a file's content.
type Form uint8

// The forms.
const (
	Blob Form = iota
	Chunked
	// InLFS is a blob that points to the content.
	InLFS
)

// Noted returns the form as a snapshot's notes have it.
func (f Form) Noted() snapshot.Form {
	return [...]snapshot.Form{Chunked: snapshot.Chunks, InLFS: snapshot.LFS}[f]
}

// Content is what a file held. There is one for every file, so it is kept small.
type Content struct {
	// ID is empty until the file has been read.
	ID gitops.ID
	// Weight estimates the stored size of this content, or else of the file's last. It is 0 if neither is known.
	Weight int64
	// Details is nil for most files.
	Details *Details
	Form    Form
	// Unsure means that the file may have changed since, without its status showing it.
	Unsure bool
	// Scrubbed means that the file has secrets which the object lacks.
	Scrubbed bool
	// Database is set for a SQLite database, and Copied if the object also holds what its companions did.
	Database, Copied bool
}

// Details are what few files have.
type Details struct {
	// Status is set if it is not the one that the file was expected to have. Its size is the content's.
	Status tree.Status
	// Chunks are those of a chunked file, in order.
	Chunks []gitops.ID
	// Removed are the keys of the settings that lost a secret.
	Removed []api.Path
	// Pointer is where content in LFS is.
	Pointer gitops.Pointer
}

// More returns the details, which are zero if there are none.
func (c *Content) More() Details {
	if c.Details == nil {
		return Details{}
	}
	return *c.Details
}

// Racy reports whether a file changed so lately that it could change again without its status moving.
func Racy(s tree.Status) bool {
	tick := 20 * time.Millisecond
	if s.Ctime%int64(time.Second) == 0 { // a file system that keeps whole seconds
		tick = 2 * time.Second
	}
	return time.Since(time.Unix(0, s.Ctime)) < tick
}

// Open opens a file without following a link or waiting on a pipe.
func Open(path string) (*os.File, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// Cost returns how much of the budget a file takes. Holes are nearly free: only their list of chunks is stored.
func Cost(size int64, holeMiB uint32) int64 {
	if size < ChunkAbove {
		return size
	}
	const holesPerByte = 256
	return max(size-int64(holeMiB)<<20, size/holesPerByte)
}

// HeldBy reports whether the content can be put together from the objects that has selects.
func (c *Content) HeldBy(has func(gitops.ID) bool) bool {
	chunks := c.More().Chunks
	return c.ID != "" && (has(c.ID) || len(chunks) > 0 && !slices.ContainsFunc(chunks, func(id gitops.ID) bool { return !has(id) }))
}
