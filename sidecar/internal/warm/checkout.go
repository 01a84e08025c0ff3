package warm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/progress"
	"github.com/tuck/tuck/sidecar/internal/warm/archive"
	"github.com/tuck/tuck/sidecar/internal/warm/fill"
)

// nextCheckout returns the archive of the files of tip: the stored one, or else a new one.
func nextCheckout(ctx context.Context, packer *archive.Packer, stored *layer, from *gitops.Scratch, tip gitops.ID) (*layer, error) {
	if stored != nil && stored.Tip == tip && packer.Intact(stored.Archive) {
		return stored, nil
	}
	progress.Step(ctx, api.Progress{Step: "pack files"})
	a, err := packer.PackCommit(ctx, from, tip)
	if err != nil {
		return nil, fmt.Errorf("publish the files: %w", err)
	}
	return &layer{Archive: a, Tip: tip}, nil
}

// checkout is the shared store's, as a wake has read it.
type checkout struct {
	layer
	from archive.PieceStore
	// top is nil if there is none to use.
	top *archive.Entry
}

// readCheckout leaves a checkout that cannot be used to a warning.
func (w *Wake) readCheckout() (c checkout) {
	repository, _ := w.Manifest.Top()
	if !w.Empty || w.machine.NoCheckout || !takesShared(repository) {
		return c
	}
	from, x := w.sharedFor(repository)
	if x.Checkout == nil {
		return c
	}
	c = checkout{layer: *x.Checkout, from: from}
	ctx, cancel := withTimeout(w.ctx, w.machine.Timeout)
	defer cancel()
	var top *archive.Entry
	table, err := w.reader.Table(ctx, from, c.Archive)
	if err == nil {
		top, err = c.ParseTable(table)
	}
	if err != nil {
		w.warn("the files in warm.store were not used: %v", cause(ctx, err))
		return c
	}
	if w.image != nil {
		r := w.region(fill.Checkout, from, c.Archive)
		r.Tip = c.Tip
		w.image.add(r, top, table)
	}
	top.Verify(repository.Format)
	c.top = top
	return c
}

// Checkout returns the files of the remote's default branch as the shared store has them, or nil. A file or a directory there
// that has an ID is what Git has under that ID.
func (w *Wake) Checkout() *archive.Entry { return w.checkout().top }

// Offered returns the paths at which a cache may go.
func (w *Wake) Offered() []string {
	w.findOffers()
	return slices.Collect(maps.Keys(w.offers))
}

// errLaying marks a failure to put the warm objects in the workspace, which a restore can do without.
type errLaying struct{ error }

func (e errLaying) Unwrap() error { return e.error }

// Lay puts some of the checkout's entries in the empty workspace, and tells each its status. They are those beneath top, which
// has the directories that lead to them. A mounted wake mounts the workspace now, after which its directories must be opened
// again. Sources has the times that the snapshot's other files will get.
//
// It returns the time that all the entries have in a mounted workspace, and else 0.
func (w *Wake) Lay(ctx context.Context, top *archive.Entry, sources Times) (stamp int64, err error) {
	// Git distrusts a file that is as new as the index, to the second. A cache that was in use just now must still be older.
	const back = 1100 * time.Millisecond
	for _, o := range w.chosen {
		if age := time.Since(o.Modified); o.faithful && age > 0 {
			time.Sleep(back - age)
		}
	}
	stamp = time.Now().Add(-back).UnixNano()
	top.Each(func(e *archive.Entry) { e.Mtime = stamp })
	if w.image != nil {
		sources.Add(time.Unix(0, stamp), false)
		if w.addCaches(sources); !w.image.empty() {
			return stamp, w.mount(top)
		}
		w.warn("%s", notMounted(errors.New("neither warm.store nor warm.caches gave anything to mount")))
	}
	c := w.checkout()
	if len(top.Children) == 0 {
		return 0, nil
	}
	ctx, cancel := withTimeout(ctx, w.machine.Timeout)
	defer cancel()
	advance := progress.Step(ctx, api.Progress{Step: "unpack files", Total: c.DataBytes(), Bytes: true})
	if err := w.reader.Unpack(ctx, c.from, c.Archive, top, w.machine.Workspace, advance); err != nil {
		for _, e := range top.Children {
			removeAll(w.machine.path(e.Name))
		}
		return 0, errLaying{cause(ctx, err)}
	}
	return 0, nil
}
