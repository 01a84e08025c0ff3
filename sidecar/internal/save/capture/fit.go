package capture

import (
	"context"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/save/budget"
	"github.com/tuck/tuck/sidecar/internal/save/folder"
	"github.com/tuck/tuck/sidecar/internal/save/gitstate"
	"github.com/tuck/tuck/sidecar/internal/scan/layout"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// fit applies the budget: to the histories, and then to the files. It returns, by repository, the large blobs that a
// history has to wait for.
func (c *Capturer) fit(ctx context.Context, req Request, shares []*share, chain []snapshot.Payload) (map[string][]gitstate.Object, error) {
	room, blobs := c.options.Limits.Total, map[string][]gitstate.Object{}
	for _, s := range shares {
		if s.git == nil {
			continue
		}
		stock := newStock(s, req, chain)
		err := c.fitHistory(ctx, s, stock, room)
		room = max(0, room-s.history.NeededBytes-s.history.StagedBytes)
		if err == nil && !s.truncated && req.Allowance != Unlimited {
			blobs[s.key], err = c.deferBlobs(ctx, s, stock, req.strict)
		}
		if err != nil {
			return nil, s.failed(err)
		}
		if s.truncated {
			s.lfs.inStorage = nil
		}
		room -= s.fitStorage(c.options.Limits, room)
	}
	return blobs, fitFiles(ctx, shares, c.options.Limits, room)
}

// fitHistory decides how much of a repository's Git state goes in. What does not fit makes the snapshot partial.
func (c *Capturer) fitHistory(ctx context.Context, s *share, stock *stock, room int64) (err error) {
	whole := s.history.NeededBytes + s.history.StagedBytes
	if whole <= room {
		return nil
	}
	s.skipHistory(api.ReasonHistoryTooLarge, whole)
	// The remote may only be out of reach. What it was last seen to hold is then better than nothing.
	var lastSeen []gitops.ID
	if s.answer.Failure != nil {
		lastSeen = s.answer.LastSeen()
	}
	if s.history, err = s.history.Essential(ctx, s.scratch, lastSeen); err != nil || s.history.NeededBytes+s.history.StagedBytes <= room {
		return err
	}
	s.history, s.truncated = s.history.WithoutStaged(), true
	if s.history.NeededBytes <= room {
		return nil
	}
	history, git, err := s.history.Cut(ctx, s.scratch, stock.sentTips())
	if err != nil {
		return err
	}
	return c.goBack(ctx, s, history, git)
}

func (s *share) skipHistory(reason api.Reason, bytes int64) {
	s.skips = append(s.skips, api.Skip{Path: s.anchor.Name(""), Reason: reason, Tier: api.TierRepository, Bytes: bytes})
}

// goBack has the worktrees saved as differences from earlier commits, so that each file gets its own place in the budget.
func (c *Capturer) goBack(ctx context.Context, s *share, history *gitstate.History, git *gitstate.Repository) error {
	s.history, s.git, s.truncated = history, git, true
	placed := make([]layout.Placed, len(s.parts))
	for i, p := range s.parts {
		placed[i] = p.Placed
	}
	parts, err := c.surveyParts(ctx, &s.repository, placed, nil)
	if err == nil {
		s.parts = parts
	}
	return err
}

// A history's blobs wait for pieces if they take more than largeBulk on the disk, or in a strict capture smallBulk.
const (
	smallBulk = 1 << 20
	largeBulk = 8 << 20
)

// deferBlobs returns the blobs that a history would send, if they would hold up the rest. The snapshot then does
// without the commits or the index that need them.
func (c *Capturer) deferBlobs(ctx context.Context, s *share, stock *stock, strict bool) ([]gitstate.Object, error) {
	tolerated, manySmall := int64(largeBulk), int64(2*largeBulk)
	if strict {
		tolerated, manySmall = smallBulk, 0
	}
	if s.history.NeededBytes+s.history.OptionalBytes+s.history.StagedBytes <= tolerated {
		return nil, nil
	}
	bulk := func(h *gitstate.History) ([]gitstate.Object, error) {
		objects, err := h.Unsent(ctx, s.scratch, stock.sent, stock.sentTips)
		if err != nil || bytesOf(objects) <= tolerated {
			return nil, err
		}
		blobs, err := bulkOf(ctx, s.scratch, objects, manySmall)
		if err != nil || bytesOf(blobs) <= tolerated {
			return nil, err
		}
		return blobs, nil
	}
	blobs, err := bulk(s.history.WithoutOptional())
	if err == nil && blobs == nil && s.history.OptionalBytes > 0 && s.history.OptionalBytes <= c.options.Limits.Optional {
		blobs, err = bulk(s.history)
		if blobs != nil {
			s.history = s.history.WithoutOptional()
			s.skips = append(s.skips, api.Skip{Path: s.anchor.Name("logs"), Reason: api.ReasonPending, Tier: api.TierOptional, Bytes: bytesOf(blobs)})
		}
		return blobs, err
	}
	if blobs == nil {
		return nil, err
	}
	s.skipHistory(api.ReasonPending, bytesOf(blobs))
	staged := map[gitops.ID]bool{}
	for _, blob := range s.history.Staged {
		staged[blob.ID] = true
	}
	// A few small commits go in all the same.
	if committed := slices.DeleteFunc(slices.Clone(blobs), func(blob gitstate.Object) bool { return staged[blob.ID] }); bytesOf(committed) <= smallBulk {
		s.history, s.truncated = s.history.WithoutStaged().WithoutOptional(), true
		return blobs, nil
	}
	kept, err := s.history.Affordable(ctx, s.scratch, stock.sentTips(), smallBulk)
	if err != nil {
		return nil, err
	}
	history, git, err := s.history.Cut(ctx, s.scratch, kept)
	if err != nil {
		return nil, err
	}
	return blobs, c.goBack(ctx, s, history, git)
}

// bulkOf returns the blobs that are worth sending apart from the other objects: the large ones, and the small ones too
// if they take more than manySmall. Those of one path stay together, so that they can be deltas on each other.
func bulkOf(ctx context.Context, scratch *gitops.Scratch, objects []gitstate.Object, manySmall int64) (blobs []gitstate.Object, err error) {
	const largeBlob = 1 << 20
	large := slices.DeleteFunc(slices.Clone(objects), func(o gitstate.Object) bool { return o.Bytes < largeBlob })
	if bytesOf(objects)-bytesOf(large) <= manySmall {
		objects = large
	}
	names := make([]string, len(objects))
	for i, object := range objects {
		names[i] = object.ID.String()
	}
	infos, err := scratch.Inspect(ctx, names)
	for i, info := range infos {
		if info.Type == gitops.Blob {
			blobs = append(blobs, objects[i])
		}
	}
	slices.SortStableFunc(blobs, func(a, b gitstate.Object) int { return strings.Compare(a.Path, b.Path) })
	return blobs, err
}

func bytesOf(objects []gitstate.Object) (total int64) {
	for _, object := range objects {
		total += object.Bytes
	}
	return total
}

// fitFiles leaves out what does not fit in the room that the histories left. It goes by sizes alone, and looks at
// single files only if a limit could bind.
func fitFiles(ctx context.Context, shares []*share, limits budget.Limits, room int64) error {
	var wanted int64
	for _, s := range shares {
		if s.git != nil {
			wanted += s.history.OptionalBytes
		}
		for i := range s.parts {
			s.parts[i].folder = included(s.parts[i].folder, folder.Deferred)
			wanted += s.parts[i].folder.Wanted()
		}
	}
	binding := wanted > min(room, limits.Optional)
	for _, s := range shares {
		if binding {
			if err := s.rank(ctx, folder.Unranked); err != nil {
				return err
			}
			continue
		}
		for i := range s.parts {
			s.parts[i].folder = included(s.parts[i].folder, folder.Rationed)
		}
	}
	if binding {
		limits.Serve(room, func(rank budget.Rank, room int64) int64 { return fitRank(shares, rank, room) })
	}
	return nil
}

// included returns the folder with another chance for the files that have a trait.
func included(f *folder.Folder, trait folder.Trait) *folder.Folder {
	files := f.Select(trait)
	for i := range files {
		files[i].Left = folder.Included
	}
	return f.With(files)
}

// fitRank shares one rank's room among the parts and, for the last, the commits that only reflogs name.
func fitRank(shares []*share, rank budget.Rank, room int64) (taken int64) {
	var demands []budget.Demand
	var gives []func(share int64) int64
	for _, s := range shares {
		for i := range s.parts {
			p := &s.parts[i]
			demands, gives = append(demands, p.folder.Demand(rank)), append(gives, func(share int64) (taken int64) {
				p.folder, taken = p.folder.Fit(rank, share)
				return taken
			})
		}
		if rank != budget.Optional || s.git == nil || s.history.OptionalBytes == 0 {
			continue
		}
		size := s.history.OptionalBytes
		demands, gives = append(demands, budget.Demand{Bytes: size, Largest: size}), append(gives, func(share int64) int64 {
			if size <= share {
				return size
			}
			s.history = s.history.WithoutOptional()
			s.skips = append(s.skips, api.Skip{Path: s.anchor.Name("logs"), Reason: api.ReasonOverBudget, Tier: api.TierOptional, Bytes: size})
			return 0
		})
	}
	return budget.Share(demands, room, func(demand int, share int64) int64 { return gives[demand](share) })
}
