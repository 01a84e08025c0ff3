package mirror

import (
	"context"
	"errors"
	"hash"
	"io"
	"slices"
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
		return c.copyChunks(objects, e.ID, w)
	case snapshot.LFS:
		return c.copyLFS(objects, e, w)
	default:
		return c.copyBlob(objects, e.ID, w)
	}
}

// A skipper is a writer that can take a run of zeros without their bytes.
type skipper interface{ Skip(zeros int64) }

// zeroCheck notes whether all that is written is zero.
type zeroCheck struct {
	size int64
	data bool
}

func (z *zeroCheck) Write(p []byte) (int, error) {
	z.size, z.data = z.size+int64(len(p)), z.data || slices.ContainsFunc(p, func(b byte) bool { return b != 0 })
	return len(p), nil
}

// copyChunks reads a chunk of zeros only once for a skipper, so that a sparse file costs what its data does.
func (c *Contents) copyChunks(objects *gitops.Reader, tree gitops.ID, w io.Writer) error {
	chunks, err := objects.Tree(tree)
	holes, canSkip := w.(skipper)
	zeros := map[gitops.ID]int64{}
	for _, chunk := range chunks {
		if size := zeros[chunk.ID]; size > 0 && canSkip {
			holes.Skip(size)
			continue
		}
		var seen zeroCheck
		if err := c.copyBlob(objects, chunk.ID, io.MultiWriter(w, &seen)); err != nil {
			return err
		}
		if !seen.data {
			zeros[chunk.ID] = seen.size
		}
	}
	return err
}

// errFull ends a count that has passed its limit.
var errFull = errors.New("there is no more room")

// limitedWriter takes data until its room is used up. Holes take none.
type limitedWriter struct{ room int64 }

func (g *limitedWriter) Skip(int64) {}

func (g *limitedWriter) Write(p []byte) (int, error) {
	g.room -= int64(len(p))
	if g.room < 0 {
		return 0, errFull
	}
	return len(p), nil
}

// Fits reports whether the large files beneath top fit in some room, once their holes are taken out.
func (p *Part) Fits(ctx context.Context, top *Entry, room int64) (bool, error) {
	objects, err := p.Repo.Scratch.Reader(ctx)
	if err != nil {
		return false, err
	}
	defer objects.Close()
	contents, g := p.Contents(), &limitedWriter{room}
	top.Walk("", func(_ string, e *Entry) {
		if e.Form == snapshot.Chunks && err == nil {
			err = contents.Copy(objects, e, g)
		}
	})
	if g.room < 0 {
		return false, nil
	}
	return true, Damaged(ctx, err)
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
