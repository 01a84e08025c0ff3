package warm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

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

// fetchHistory adds layers to a scratch repository, and returns their files. None is added until all have arrived.
func fetchHistory(ctx context.Context, u *archive.Unpacker, pieceStore archive.PieceStore, layers []layer, to *gitops.Scratch) (files []string, err error) {
	layers, err = lackedLayers(ctx, layers, to)
	if len(layers) == 0 {
		return nil, err
	}
	var size, stored int64
	for _, l := range layers {
		size, stored = size+l.Bytes, stored+l.StoredBytes()
	}
	if err := checkRoom(to.Dir, size); err != nil {
		return nil, err
	}
	temp, err := os.MkdirTemp(to.Dir, "warm")
	if err != nil {
		return nil, err
	}
	defer removeAll(temp)
	dir := func(i int) string { return filepath.Join(temp, strconv.Itoa(i)) }
	advance := progress.Step(ctx, api.Progress{Step: "download history", Total: stored, Bytes: true})
	group, groupCtx := errgroup.WithContext(ctx)
	for i, l := range layers {
		group.Go(func() error { return u.Unpack(groupCtx, pieceStore, l.Archive, dir(i), advance) })
	}
	if err := group.Wait(); err != nil {
		return nil, cause(ctx, err)
	}
	for i, l := range layers {
		adopted, err := to.AdoptPacks(dir(i), l.Tip)
		files = append(files, adopted...)
		if err != nil {
			return files, err
		}
	}
	return files, nil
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
	source := archive.Dir{Path: dir}
	survey, err := source.Survey(ctx)
	if err != nil {
		return archive.Archive{}, err
	}
	return packer.Pack(ctx, source, survey, archive.Memory{})
}
