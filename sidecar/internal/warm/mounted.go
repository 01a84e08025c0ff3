package warm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/warm/archive"
	"github.com/tuck/tuck/sidecar/internal/warm/fill"
)

// A mounted wake takes the same steps as an ordinary one, and adds to an image what that would download:
//
//	Seed     the history, which Git reads through the filler's view until the workspace is mounted
//	Lay      the checkout, and the caches. Those go in the stage, from where Install moves them as it would unpacked ones.
//	Commit   makes the mount last

// packDir is where the image has the history.
const packDir = ".git/objects/pack"

func (w *Wake) region(kind fill.Kind, from archive.PieceStore, a archive.Archive) fill.Region {
	location := w.machine.SharedLocation
	if from.Prefix == w.machine.own().Prefix {
		location = w.machine.Location
	}
	return fill.Region{Archive: a, Kind: kind, Store: api.Path(location), Prefix: from.Prefix}
}

// mountsHistory reports whether a repository's objects belong in packDir.
func (w *Wake) mountsHistory(repository *snapshot.Repository) bool {
	top, _ := w.Manifest.Top()
	return w.image != nil && repository.Key == top.Key && slices.ContainsFunc(repository.Parts, func(p snapshot.Part) bool {
		return p.Kind == snapshot.CommonDir && p.At == snapshot.Location{Path: ".git"}
	})
}

// addHistory adds layers to the image, and links their packs into a scratch repository.
func (w *Wake) addHistory(ctx context.Context, from archive.PieceStore, layers []layer, to *gitops.Scratch) (files []string, err error) {
	tops := make([]*archive.Entry, len(layers))
	group, groupCtx := errgroup.WithContext(ctx)
	for i, l := range layers {
		group.Go(func() (err error) {
			tops[i], err = w.packsOf(groupCtx, from, l)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, cause(ctx, err)
	}
	var names []string
	var tips []gitops.ID
	for i, l := range layers {
		r := w.region(fill.History, from, l.Archive)
		r.Tip, r.Had, tips = l.Tip, slices.Clone(tips), append(tips, l.Tip)
		w.image.add(r, tops[i], "")
		for _, e := range tops[i].Children {
			e.Mode, names = unix.S_IFREG|0o444, append(names, e.Name)
			w.image.put(packDir+"/"+e.Name, e)
		}
	}
	if w.image.trouble() != nil {
		return nil, nil //nolint:nilerr // the restore hears of it from Seed
	}
	w.relink = func() error {
		_, err := to.LinkPacks(w.machine.path(packDir), names, tips)
		return err
	}
	return to.LinkPacks(w.machine.Mounter.View(), names, tips)
}

// addCaches adds the caches that were chosen for the image. One whose table cannot be read is left to Install to report.
func (w *Wake) addCaches(sources Times) {
	for _, o := range w.chosen {
		top, err := o.table()
		o.done, o.dir, o.err = make(chan struct{}), filepath.Join(w.Stage, snapshot.NewID()), err
		if close(o.done); err != nil {
			continue
		}
		if by := sources.excess(o, top.Child("pyvenv.cfg") != nil); by > 0 {
			top.Each(func(e *archive.Entry) { e.Mtime = o.aged(e.Mtime, by) })
			o.Modified = o.Modified.Add(-by)
		}
		r := w.region(fill.Cache, o.pieceStore, o.Archive)
		r.Path = o.Path
		w.image.add(r, top, "")
		w.image.put(o.dir[len(w.machine.Workspace)+1:], *top)
	}
}

func (w *Wake) mount(top *archive.Entry) error {
	repository, _ := w.Manifest.Top()
	var remote api.Path
	if len(repository.Remotes) > 0 {
		remote = cmp.Or(repository.Remotes[0].Resolved, repository.Remotes[0].URL)
	}
	err := w.image.mount(top, remote, snapshot.Prerequisites(w.Manifest.Payloads, repository.Key))
	if err == nil && w.relink != nil {
		err = w.relink()
	}
	return err
}

// Mounts reports whether Lay makes a mount, if it lays anything.
func (w *Wake) Mounts() bool { return w.image != nil }

// failure says why the image is of no more use, or is nil.
func (w *Wake) failure() error {
	if w.image == nil {
		return nil
	}
	return w.image.trouble()
}

// Commit makes a mount last, once all that the restore has written is on the disk. It reports whether there is one.
func (w *Wake) Commit() (mounted bool, err error) {
	if w.image == nil || w.image.empty() {
		return false, nil
	}
	return true, w.image.commit()
}

// Close follows Stop. It starts the fill of a mount that was committed, and takes any other down. It then reports true, and the
// workspace's directories must be opened again.
func (w *Wake) Close() (takenDown bool) { return w.image != nil && w.image.close() }

// Without returns the machine less the warm object that may have caused a restore's failure, and says so. If none may have,
// the warning is empty. Lacking means that the restore found objects missing or wrong. It must come before Close.
func (w *Wake) Without(failure error, lacking bool) (m Machine, warning string) {
	m = w.machine
	_, laying := errors.AsType[errLaying](failure)
	switch full := errors.Is(failure, unix.ENOSPC); {
	case w.image != nil && (w.failure() != nil || !w.image.empty() && (full || lacking)):
		m.Mounter, warning = nil, notMounted(cmp.Or(w.failure(), failure))
	case full && (m.Caches || m.Shared != nil):
		m, warning = Machine{}, "the disk was too full for the caches and for warm.store"
	case laying:
		m.NoCheckout, warning = true, "the files in warm.store were not used: "+failure.Error()
	case lacking && len(w.Packs()) > 0:
		m.NoHistory, warning = true, "the history in warm.store was not used: "+failure.Error()
	}
	return m, warning
}

func notMounted(why error) string {
	return fmt.Sprintf("warm.mount was not used, and the files were written the ordinary way: %v", why)
}
