package capture

import (
	"cmp"
	"context"
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/publish/carry"
	"github.com/tuck/tuck/sidecar/internal/save/budget"
	"github.com/tuck/tuck/sidecar/internal/save/folder"
	"github.com/tuck/tuck/sidecar/internal/save/gitstate"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// draft is a snapshot on top of one chain, with all of its objects listed.
type draft struct {
	req     Request
	chain   []snapshot.Payload
	bundles []*bundle
	records []snapshot.Repository
	writers Writers
}

// draft reads what the chain lacks, as far as the allowance goes. The draft must be closed.
func (c *Capturer) draft(ctx context.Context, req Request, shares []*share, chain []snapshot.Payload) (_ *draft, err error) {
	d := &draft{req: req, chain: chain, writers: c.writers}
	defer func() {
		if err != nil {
			d.close()
		}
	}()
	for _, s := range shares {
		b, err := newBundle(ctx, s, newStock(s, req, chain), &c.recent)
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

func (d *draft) close() {
	if d != nil {
		for _, b := range d.bundles {
			b.close()
		}
	}
}

func (d *draft) shares() []*share {
	shares := make([]*share, len(d.bundles))
	for i, b := range d.bundles {
		shares[i] = b.share
	}
	return shares
}

// fullChain returns the chain with the spares that the snapshot relies on.
func (d *draft) fullChain() []snapshot.Payload {
	chain := slices.Clone(d.chain)
	for _, spare := range d.req.Spares {
		if slices.ContainsFunc(d.bundles, func(b *bundle) bool { return b.relied[spare.Payload.ID] }) {
			chain = append(chain, spare.Payload)
		}
	}
	return chain
}

// needed returns the bundles that have anything to say.
func (d *draft) needed() []*bundle {
	return slices.DeleteFunc(slices.Clone(d.bundles), func(b *bundle) bool {
		return len(b.objects) == 0 && len(b.describe(d.chain).Prerequisites) == 0
	})
}

// estimate returns what a snapshot that built on nothing would take.
func (d *draft) estimate() (total int64) {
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

// load returns the most precious of what is pending: the blobs that histories wait for, or else the files of one rank.
// It is nil if nothing is.
func (d *draft) load(blobs map[string][]gitstate.Object) *carry.Load {
	load := &carry.Load{Total: d.estimate()}
	for _, b := range d.bundles {
		if len(blobs[b.key]) > 0 {
			sent := func(id gitops.ID) bool { return b.listed[id] || b.stock.inChain(id) }
			load.Lots = append(load.Lots, carry.Lot{Repository: b.key, Scratch: b.scratch, Has: sent, Blobs: blobs[b.key]})
		}
	}
	if len(load.Lots) > 0 {
		return load
	}
	first := budget.Never
	pending := make([][]folder.File, len(d.bundles))
	for i, b := range d.bundles {
		for _, p := range b.parts {
			for _, file := range p.folder.Select(folder.Deferred) {
				if file.Left == folder.Pending {
					pending[i], first, load.Total = append(pending[i], file), min(first, file.Rank), load.Total+file.Cost()
				}
			}
		}
	}
	for i, b := range d.bundles {
		d.addLot(load, b.share, b.stock, slices.DeleteFunc(pending[i], func(f folder.File) bool { return f.Rank != first }))
	}
	if len(load.Lots) == 0 {
		return nil
	}
	return load
}

// addLot adds some files to a load, the smallest first.
func (d *draft) addLot(load *carry.Load, s *share, k *stock, files []folder.File) {
	if len(files) == 0 {
		return
	}
	slices.SortStableFunc(files, func(a, b folder.File) int { return cmp.Compare(a.Entry.Size, b.Entry.Size) })
	// The carrier knows the spares better, and must hear which of them are of use.
	lot := carry.Lot{Repository: s.key, Scratch: s.scratch, Has: (&stock{git: k.git, size: k.size, chain: k.chain}).has}
	for i := range files {
		lot.Files = append(lot.Files, d.cargo(&files[i]))
	}
	load.Lots = append(load.Lots, lot)
}

func (d *draft) cargo(f *folder.File) carry.Cargo {
	source := f.Source()
	source.InUse = d.writers.has(source.Path)
	return carry.Cargo{Source: source, Touches: f.Entry.Touches}
}

// carried returns what the carrier last read of a file.
func (d *draft) carried(f *folder.File) (carry.Carried, bool) {
	if d.req.Carried == nil {
		return carry.Carried{}, false
	}
	return d.req.Carried(f.Path())
}
