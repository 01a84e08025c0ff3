package mirror

import (
	"hash"
	"io"
	"sync/atomic"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Contents reads the files of one part, and checks each against its ID. It is safe for concurrent use, given a reader
// for each goroutine.
type Contents struct {
	Part *Part
	// room is how many more bytes the part may hold, by its own claim.
	room atomic.Int64
	// lfs has the saved LFS content, and local is a common directory that may have more.
	lfs   *Entry
	local string
}

// Contents returns a reader of the part's files, and of those of any parts that are merged with it. It gives out no
// more bytes than they claim to hold.
func (p *Part) Contents(merged ...*Part) *Contents {
	const slack = 1 << 20 // a file can grow between its status and its reading
	c := &Contents{Part: p}
	c.room.Store(p.Bytes + slack)
	for _, other := range merged {
		c.room.Add(other.Bytes)
	}
	return c
}

// Mismatch returns the error for something that did not come back as the snapshot has it.
func Mismatch(format string, args ...any) error {
	return api.Errorf(api.CodeRestoreMismatch, format, args...).WithHint("run `tuck restore` again, with nothing else writing there")
}

// Copy writes a file's content, or a link's target. Content in LFS must have been fetched by FetchLFS.
func (c *Contents) Copy(objects *gitops.Reader, e *Entry, w io.Writer) error {
	switch e.Form {
	case snapshot.Chunks:
		chunks, err := objects.Tree(e.ID)
		for _, chunk := range chunks {
			if err := c.copyBlob(objects, chunk.ID, w); err != nil {
				return err
			}
		}
		return err
	case snapshot.LFS:
		return c.copyLFS(objects, e, w)
	default:
		return c.copyBlob(objects, e.ID, w)
	}
}

func (c *Contents) copyBlob(objects *gitops.Reader, id gitops.ID, w io.Writer) error {
	var sum hash.Hash
	err := objects.Copy(id, gitops.Blob, c.room.Load(), func(size int64) io.Writer {
		c.room.Add(-size)
		sum = c.Part.Repo.Format.Hasher(gitops.Blob, size)
		return io.MultiWriter(w, sum)
	})
	if err == nil && gitops.ID(sum.Sum(nil)) != id {
		return Mismatch("blob %s does not match its name", id)
	}
	return err
}
