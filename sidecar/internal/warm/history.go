package warm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/progress"
	"github.com/tuck/tuck/sidecar/internal/warm/archive"
)

// mostLayers bounds the packs that a restored repository starts with.
const mostLayers = 8

// lackedLayers returns the layers from which a scratch repository would gain. One that borrows from a clone gains from
// none unless it has the first, since what the remote has to send is then less than the whole history.
func lackedLayers(ctx context.Context, layers []layer, s *gitops.Scratch) ([]layer, error) {
	var tips []gitops.ID
	for _, l := range layers {
		if len(l.Tip) != s.Format.Size() || len(layers) > mostLayers || l.Bytes < 0 {
			return nil, errors.New("it is not of this repository")
		}
		tips = append(tips, l.Tip)
	}
	if !s.Borrows() {
		return layers, nil
	}
	present, _, err := s.Partition(ctx, tips)
	if err != nil || len(present) == 0 {
		return nil, err
	}
	return layers[slices.Index(tips, present[len(present)-1])+1:], nil
}

// packsOf returns a layer's files.
func (w *Wake) packsOf(ctx context.Context, from archive.PieceStore, l layer) (*archive.Entry, error) {
	top, err := w.reader.Top(ctx, from, l.Archive)
	if err != nil {
		return nil, err
	}
	for _, e := range top.Children {
		if e.Kind() != unix.S_IFREG || !gitops.IsPackName(e.Name) {
			return nil, fmt.Errorf("%.100q is neither a pack nor an index", e.Name)
		}
	}
	return top, nil
}

// fetchHistory adds layers to a scratch repository, and returns their files. None is added until all have arrived.
func (w *Wake) fetchHistory(ctx context.Context, from archive.PieceStore, layers []layer, to *gitops.Scratch) (files []string, err error) {
	var size, stored int64
	var tips []gitops.ID
	for _, l := range layers {
		size, stored, tips = size+l.Bytes, stored+l.DataBytes(), append(tips, l.Tip)
	}
	if err := checkRoom(to.Dir, size); err != nil {
		return nil, err
	}
	temp, err := os.MkdirTemp(to.Dir, "warm")
	if err != nil {
		return nil, err
	}
	defer removeAll(temp)
	advance := progress.Step(ctx, api.Progress{Step: "download history", Total: stored, Bytes: true})
	names := make([][]string, len(layers))
	group, groupCtx := errgroup.WithContext(ctx)
	for i, l := range layers {
		group.Go(func() error {
			top, err := w.packsOf(groupCtx, from, l)
			if err != nil {
				return err
			}
			for _, e := range top.Children {
				names[i] = append(names[i], e.Name)
			}
			top.Mode = unix.S_IFDIR | 0o700
			return w.reader.Unpack(groupCtx, from, l.Archive, top, temp, advance)
		})
	}
	if err := group.Wait(); err != nil {
		return nil, cause(ctx, err)
	}
	return to.AdoptPacks(temp, slices.Concat(names...), tips)
}

// nextHistory returns the layers that hold the history of tip: those of the stored ones that are worth keeping, and
// at most one that is new. The scratch repository has that history.
func nextHistory(ctx context.Context, packer *archive.Packer, stored []layer, from *gitops.Scratch, tip gitops.ID) ([]layer, error) {
	var kept []layer
	for _, l := range stored {
		if !packer.Intact(l.Archive) || !leadsTo(ctx, from, tip, l.Tip) {
			break // it is damaged, or the branch was rewritten
		}
		kept = append(kept, l)
	}
	if len(kept) > 0 && kept[len(kept)-1].Tip == tip {
		return kept, nil
	}
	if len(kept) >= mostLayers {
		kept = compact(kept)
	}
	var had []gitops.ID
	for _, l := range kept {
		had = append(had, l.Tip)
	}
	progress.Step(ctx, api.Progress{Step: "pack history"})
	a, err := packHistory(ctx, packer, from, tip, had)
	if err != nil {
		return nil, fmt.Errorf("publish the history: %w", err)
	}
	return append(kept, layer{Archive: a, Tip: tip}), nil
}

// compact keeps the first layers, as long as each is larger than all that follow it. So a byte is seldom sent again.
func compact(layers []layer) []layer {
	var after int64
	for _, l := range layers {
		after += l.Bytes
	}
	for i, l := range layers[:mostLayers/2] {
		after -= l.Bytes
		if l.Bytes <= after {
			return layers[:i]
		}
	}
	return layers[:mostLayers/2]
}

// leadsTo reports whether a commit is in the history of tip.
func leadsTo(ctx context.Context, s *gitops.Scratch, tip, commit gitops.ID) bool {
	_, rewritten, err := s.Moved(ctx, commit, tip)
	return err == nil && !rewritten
}

func packHistory(ctx context.Context, packer *archive.Packer, from *gitops.Scratch, tip gitops.ID, had []gitops.ID) (archive.Archive, error) {
	dir, err := os.MkdirTemp(from.Dir, "packs")
	if err != nil {
		return archive.Archive{}, err
	}
	defer os.RemoveAll(dir)
	if err := from.WritePacks(ctx, dir, tip, had); err != nil {
		return archive.Archive{}, err
	}
	source := archive.Dir{Path: dir, Fine: true}
	survey, err := source.Survey(ctx)
	if err != nil {
		return archive.Archive{}, err
	}
	a, err := packer.Pack(ctx, source, survey, archive.Memory{})
	if err != nil {
		return a, err
	}
	return a, markHot(ctx, a, dir, from, tip)
}

// markHot marks the pieces that a wake reads: those of the packs' indexes, and of the tip and its trees.
func markHot(ctx context.Context, a archive.Archive, dir string, from *gitops.Scratch, tip gitops.ID) error {
	files, err := os.ReadDir(dir)
	pieces, start := a.Offsets(), int64(0)
	mark := func(offset, size int64) {
		for first, end := archive.Span(pieces, start+offset, size); first < end; first++ {
			a.Data[first].Hot = true
		}
	}
	for _, file := range files {
		info, err := file.Info()
		if err != nil {
			return err
		}
		if filepath.Ext(file.Name()) == ".idx" {
			mark(0, info.Size())
		} else if offsets, err := from.TreeOffsets(ctx, filepath.Join(dir, file.Name()), tip); err != nil {
			return err
		} else {
			for _, offset := range append(offsets, 0, info.Size()-1) { // Git checks a pack's first and last bytes
				mark(offset, 1)
			}
		}
		start += archive.Padded(info.Size())
	}
	return err
}
