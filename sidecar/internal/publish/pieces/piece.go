package pieces

import (
	"context"
	"errors"
	"io"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// packedPiece is a payload that is ready to go up.
type packedPiece struct {
	unnamed Unnamed
	spool   *snapshot.Spool
	pack    *gitops.Pack
	// bases means that it holds whole files, whose next versions may become deltas on them.
	bases bool
}

func (p *packedPiece) close(stored bool) {
	if stored && p.bases {
		_ = p.pack.Install(p.unnamed.Payload.ID) // without it, their next versions are sent whole
	}
	p.pack.Close()
	_ = p.spool.Close() // it has no name, and was only read
}

// packer makes the pieces of one repository.
type packer struct {
	Repository
	job    *Job
	pieces chan<- *packedPiece
	// packed are the objects in the pieces so far.
	packed map[gitops.ID]bool

	// The piece being made holds pack, which may be nil, and the repository's own blobs that are borrowed.
	pack     *gitops.Pack
	borrowed []gitops.Named
	chunks   bool
	size     int64
}

// add puts a blob in the piece being made. One piece holds either chunks or whole files.
func (p *packer) add(ctx context.Context, id gitops.ID, data []byte, chunk bool) (weight int64, err error) {
	if p.has(id) {
		return 0, nil
	}
	if chunk != p.chunks {
		if err := p.flush(ctx); err != nil {
			return 0, err
		}
	}
	if p.pack == nil {
		p.pack = p.Scratch.NewPack()
	}
	if weight, err = p.pack.Add(id, gitops.Blob, data); err != nil {
		return 0, err
	}
	p.packed[id], p.chunks = true, chunk
	return weight, p.grow(ctx, weight)
}

func (p *packer) grow(ctx context.Context, weight int64) error {
	p.size += weight
	if p.size < p.job.pieceSize.Load() {
		return nil
	}
	return p.flush(ctx)
}

// flush hands the piece on, if it holds anything.
func (p *packer) flush(ctx context.Context) error {
	if p.size == 0 {
		return nil
	}
	if p.pack == nil {
		p.pack = p.Scratch.NewPack()
	}
	made, err := p.write(ctx)
	if err != nil {
		return err
	}
	p.pack, p.borrowed, p.size = nil, nil, 0
	select {
	case p.pieces <- made:
		return nil
	case <-ctx.Done():
		made.close(false)
		return context.Cause(ctx)
	}
}

func (p *packer) write(ctx context.Context) (*packedPiece, error) {
	options, id := p.job.uploader.options, snapshot.NewID()
	blobs := p.pack.IDs()
	for _, blob := range p.borrowed {
		blobs = append(blobs, blob.ID)
	}
	// A bundle has to name a commit.
	tree := p.Scratch.Format.Sum(gitops.Tree, nil)
	data := gitops.EncodeCommit(tree, nil, "tuck: piece")
	commit := p.Scratch.Format.Sum(gitops.Commit, data)
	if err := errors.Join(p.pack.AddBase(tree, gitops.Tree, nil), p.pack.AddBase(commit, gitops.Commit, data)); err != nil {
		return nil, err
	}
	spool, err := snapshot.NewSpool(options.TempDir, id, options.Keys)
	if err != nil {
		return nil, err
	}
	made := &packedPiece{spool: spool, pack: p.pack, bases: !p.chunks && len(p.borrowed) == 0 && p.job.batch.Total <= largestBases}
	made.unnamed.Sent = journal.Sent{Payload: id, Repository: p.Key, Objects: string(gitops.NewIDSet(blobs))}
	err = spool.Add(snapshot.Bundle{Repository: p.Key, Commits: []gitops.ID{commit}}, func(w io.Writer) error {
		return p.Scratch.WriteBundle(ctx, w, gitops.Bundle{Refs: []gitops.Ref{{Name: "refs/tuck/piece", ID: commit}}, Objects: p.borrowed, Verbatim: p.pack})
	})
	if err == nil {
		made.unnamed.Payload, err = spool.Finish()
	}
	if err != nil {
		return nil, errors.Join(err, spool.Close())
	}
	made.unnamed.Payload.Piece = true
	return made, nil
}

func (p *packer) discard() {
	if p.pack != nil {
		p.pack.Close()
	}
}
