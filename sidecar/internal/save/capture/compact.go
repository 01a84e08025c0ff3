package capture

import (
	"context"
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/fault"
	"github.com/tuck/tuck/sidecar/internal/publish/pieces"
	"github.com/tuck/tuck/sidecar/internal/save/folder"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// compact returns a candidate on a shorter chain, if that is due, and closes the one that it replaces. If that would take a
// long upload, it leaves the candidate as it is and returns the batch that has to go first.
func (c *Capturer) compact(ctx context.Context, req Request, d *candidate) (_ *candidate, _ *pieces.Batch, err error) {
	if !snapshot.CompactionDue(d.chain, d.estimate()) {
		return d, nil, nil
	}
	use, err := d.pieceUse(ctx)
	if err != nil {
		return d, nil, err
	}
	shorter := snapshot.Compact(d.chain, d.estimate(), func(piece snapshot.Payload) float64 { return use[piece.ID] }, d.losesVersion)
	// Merging the end of the chain can wait for a change.
	idle := len(d.needed()) == 0 && len(snapshot.WithoutPieces(shorter)) > 0 && len(req.Unnamed) == 0
	if len(shorter) == len(d.chain) || idle {
		return d, nil, nil
	}
	overdue := len(snapshot.WithoutPieces(d.chain)) >= 2*snapshot.MaxChain
	if batch := d.loadFor(shorter); batch != nil && req.Allowance != Unlimited && !overdue {
		return d, batch, nil
	}
	fault.Point("compact.begin")
	d.close()
	req.Allowance = Unlimited
	d, err = c.newCandidate(ctx, req, d.shares(), shorter)
	return d, nil, err
}

// pieceUse returns, for each piece in the chain, the fraction of its objects that the snapshot needs.
func (d *candidate) pieceUse(ctx context.Context) (use map[string]float64, err error) {
	use = map[string]float64{}
	for _, b := range d.bundles {
		for i := range b.parts {
			if b.parts[i].folder, err = withChunks(ctx, b.scratch, b.parts[i].folder); err != nil {
				return nil, b.failed(err)
			}
		}
		var live gitops.IDSet
		for _, sent := range b.stored.chain {
			if !slices.ContainsFunc(d.chain, func(p snapshot.Payload) bool { return p.ID == sent.Payload && p.Piece }) {
				continue
			}
			if live == "" {
				if live, err = b.live(ctx); err != nil {
					return nil, b.failed(err)
				}
			}
			for id := range slices.Chunk([]byte(sent.Objects), b.stored.size) {
				if live.Has(gitops.ID(id)) {
					use[sent.Payload] += float64(len(id)) / float64(len(sent.Objects))
				}
			}
		}
	}
	return use, nil
}

// live returns the blobs that the snapshot needs. It does not need an optional file's last version.
func (b *bundle) live(ctx context.Context) (gitops.IDSet, error) {
	var ids []gitops.ID
	for _, p := range b.parts {
		for _, file := range p.folder.Select(folder.Costly | folder.StalePrecious) {
			if c := file.Needs(); c != nil {
				ids = append(append(ids, c.ID), c.More().Chunks...)
			}
		}
	}
	for _, version := range b.storage {
		ids = append(ids, version.More().Chunks...)
	}
	if b.git != nil {
		objects, err := b.history.Unsent(ctx, b.scratch, func(gitops.ID) bool { return false }, func() []gitops.ID { return nil })
		if err != nil {
			return "", err
		}
		for _, object := range objects {
			ids = append(ids, object.ID)
		}
	}
	return gitops.NewIDSet(ids), nil
}

// losesVersion reports whether a chain lacks the last version of something that is left out, and is not optional.
func (d *candidate) losesVersion(chain []snapshot.Payload) bool {
	for _, b := range d.bundles {
		k := newStoredObjects(b.repoCapture, d.req, chain)
		for _, p := range b.parts {
			for _, file := range p.folder.Select(folder.StalePrecious) {
				if v := file.Kept; !v.HeldBy(k.has) || v.Notes != "" && !k.has(v.Notes) {
					return true
				}
			}
		}
	}
	return false
}

// loadFor returns the files that a chain lacks, or nil if they are few enough to go with the snapshot.
func (d *candidate) loadFor(chain []snapshot.Payload) *pieces.Batch {
	const tolerated = 8 << 20
	batch := &pieces.Batch{Total: d.estimate()}
	var size int64
	for _, b := range d.bundles {
		k := newStoredObjects(b.repoCapture, d.req, chain)
		var files []folder.File
		for _, p := range b.parts {
			for _, held := range p.folder.Unstored(k.has) {
				if held.Kept == nil && !isEdit(&held.File) && !held.Free && !held.Version.HeldBy(k.has) {
					files, size = append(files, held.File), size+lackingWeight(&held.File, k)
				}
			}
		}
		d.addToBatch(batch, b.repoCapture, k, files)
	}
	if size <= tolerated {
		return nil
	}
	return batch
}

// lackingWeight estimates how much of a file has to be sent.
func lackingWeight(f *folder.File, k *storedObjects) int64 {
	weight, chunks := f.Weight, f.More().Chunks
	if weight == 0 {
		weight = f.Cost()
	}
	if len(chunks) == 0 {
		return weight
	}
	return weight * int64(len(slices.DeleteFunc(slices.Clone(chunks), k.has))) / int64(len(chunks))
}
