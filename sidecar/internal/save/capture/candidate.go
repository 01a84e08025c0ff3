package capture

import (
	"cmp"
	"context"
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/publish/pieces"
	"github.com/tuck/tuck/sidecar/internal/save/budget"
	"github.com/tuck/tuck/sidecar/internal/save/folder"
	"github.com/tuck/tuck/sidecar/internal/save/gitstate"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// candidate is a snapshot on top of one chain, with all of its objects listed.
type candidate struct {
	req     Request
	chain   []snapshot.Payload
	bundles []*bundle
	records []snapshot.Repository
	writers Writers
}

// newCandidate reads what the chain lacks, as far as the allowance goes. The candidate must be closed.
func (c *Capturer) newCandidate(ctx context.Context, req Request, shares []*repoCapture, chain []snapshot.Payload) (_ *candidate, err error) {
	d := &candidate{req: req, chain: chain, writers: c.writers}
	defer func() {
		if err != nil {
			d.close()
		}
	}()
	for _, s := range shares {
		b, err := newBundle(ctx, s, newStoredObjects(s, req, chain), &c.recent)
		d.bundles = append(d.bundles, b)
		if err != nil {
			return nil, s.failed(err)
		}
	}
	if err := c.readAll(ctx, d); err != nil {
		return nil, err
	}
	for _, b := range d.bundles {
		record, err := b.record(ctx)
		if err != nil {
			return nil, b.failed(err)
		}
		d.records = append(d.records, record)
	}
	return d, nil
}

func (d *candidate) close() {
	if d != nil {
		for _, b := range d.bundles {
			b.close()
		}
	}
}

func (d *candidate) shares() []*repoCapture {
	shares := make([]*repoCapture, len(d.bundles))
	for i, b := range d.bundles {
		shares[i] = b.repoCapture
	}
	return shares
}

// fullChain returns the chain with the unnamed pieces that the snapshot relies on.
func (d *candidate) fullChain() []snapshot.Payload {
	chain := slices.Clone(d.chain)
	for _, piece := range d.req.Unnamed {
		if slices.ContainsFunc(d.bundles, func(b *bundle) bool { return b.relied[piece.Payload.ID] }) {
			chain = append(chain, piece.Payload)
		}
	}
	return chain
}

// needed returns the bundles that have anything to say.
func (d *candidate) needed() []*bundle {
	return slices.DeleteFunc(slices.Clone(d.bundles), func(b *bundle) bool {
		return len(b.objects) == 0 && len(b.describe(d.chain).Prerequisites) == 0
	})
}

// estimate returns what a snapshot that built on nothing would take.
func (d *candidate) estimate() (total int64) {
	for _, b := range d.bundles {
		if b.git != nil {
			total += b.history.NeededBytes + b.history.OptionalBytes + b.history.StagedBytes
		}
		for _, pointer := range b.lfs.inStorage {
			total += pointer.Size
		}
		for _, p := range b.parts {
			total += p.folder.Weight
		}
	}
	return total
}

// batch returns the most precious of what is pending: the blobs that histories wait for, or else the files of one rank.
// It is nil if nothing is.
func (d *candidate) batch(blobs map[string][]gitstate.Object) *pieces.Batch {
	batch := &pieces.Batch{Total: d.estimate()}
	for _, b := range d.bundles {
		if len(blobs[b.key]) > 0 {
			sent := func(id gitops.ID) bool { return b.listed[id] || b.stored.inChain(id) }
			batch.Repositories = append(batch.Repositories, pieces.Repository{Key: b.key, Scratch: b.scratch, Has: sent, Blobs: blobs[b.key]})
		}
	}
	if len(batch.Repositories) > 0 {
		return batch
	}
	first := budget.Never
	pending := make([][]folder.File, len(d.bundles))
	for i, b := range d.bundles {
		for _, p := range b.parts {
			for _, file := range p.folder.Select(folder.Deferred) {
				if file.Left == folder.Pending {
					pending[i], first, batch.Total = append(pending[i], file), min(first, file.Rank), batch.Total+file.Cost()
				}
			}
		}
	}
	for i, b := range d.bundles {
		d.addToBatch(batch, b.repoCapture, b.stored, slices.DeleteFunc(pending[i], func(f folder.File) bool { return f.Rank != first }))
	}
	if len(batch.Repositories) == 0 {
		return nil
	}
	return batch
}

// addToBatch adds some files to a batch, the smallest first.
func (d *candidate) addToBatch(batch *pieces.Batch, s *repoCapture, k *storedObjects, files []folder.File) {
	if len(files) == 0 {
		return
	}
	slices.SortStableFunc(files, func(a, b folder.File) int { return cmp.Compare(a.Entry.Size, b.Entry.Size) })
	// The uploader knows the unnamed pieces better, and must hear which of them are of use.
	repo := pieces.Repository{Key: s.key, Scratch: s.scratch, Has: (&storedObjects{git: k.git, size: k.size, chain: k.chain}).has}
	for i := range files {
		repo.Files = append(repo.Files, d.queued(&files[i]))
	}
	batch.Repositories = append(batch.Repositories, repo)
}

func (d *candidate) queued(f *folder.File) pieces.File {
	source := f.Source()
	source.InUse = d.writers.has(source.Path)
	return pieces.File{File: source, Touches: f.Entry.Touches}
}

// lastRead returns what the uploader last read of a file.
func (d *candidate) lastRead(f *folder.File) (pieces.FileRead, bool) {
	if d.req.LastRead == nil {
		return pieces.FileRead{}, false
	}
	return d.req.LastRead(f.Path())
}
