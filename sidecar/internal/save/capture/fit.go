package capture

import (
	"context"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/save/gitstate"
	"github.com/tuck/tuck/sidecar/internal/scan/layout"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// fit applies the limits and the budget: to the histories, and then to the files. It returns, by repository, the large
// blobs that a history has to wait for.
func (c *Capturer) fit(ctx context.Context, req Request, shares []*repoCapture, chain []snapshot.Payload) (map[string][]gitstate.Object, error) {
	limits, allowed := c.options.Limits, c.options.Budget
	if req.Full {
		allowed = limits
	}
	blobs := map[string][]gitstate.Object{}
	for _, s := range shares {
		if s.git == nil {
			continue
		}
		stored := newStoredObjects(s, req, chain)
		exempt, err := s.storedHistory(ctx, stored, allowed.Total, limits.Total)
		if err == nil {
			err = c.fitHistory(ctx, s, stored, min(allowed.Total+exempt, limits.Total))
		}
		if err == nil && !s.truncated && req.Allowance != Unlimited {
			blobs[s.key], err = c.deferBlobs(ctx, s, stored, req.strict, allowed.Optional)
		}
		if err != nil {
			return nil, s.failed(err)
		}
		if s.truncated {
			s.lfs.inStorage = nil
		}
		taken := s.history.NeededBytes + s.history.StagedBytes
		limits.Total, allowed.Total = max(0, limits.Total-taken), max(0, allowed.Total-max(0, taken-exempt))
		limits.Total -= s.fitStorage(limits)
		allowed.Total = min(allowed.Total, limits.Total)
	}
	return blobs, fileFit{req, shares, chain, limits, allowed}.run(ctx)
}

// storedHistory returns how much of a history that is over the budget, and within the limit, a full save has stored.
func (s *repoCapture) storedHistory(ctx context.Context, stored *storedObjects, room, limit int64) (int64, error) {
	whole := s.history.NeededBytes + s.history.StagedBytes
	if whole <= room || whole > limit || len(stored.chain) == 0 {
		return 0, nil
	}
	unsent, err := s.history.WithoutOptional().Unsent(ctx, s.scratch, stored.sent, stored.sentTips)
	return max(0, whole-bytesOf(unsent)), err
}

// fitHistory decides how much of a repository's Git state goes in. What does not fit makes the snapshot partial.
func (c *Capturer) fitHistory(ctx context.Context, s *repoCapture, stored *storedObjects, room int64) (err error) {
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
	history, git, err := s.history.Cut(ctx, s.scratch, stored.sentTips())
	if err != nil {
		return err
	}
	return c.goBack(ctx, s, history, git)
}

func (s *repoCapture) skipHistory(reason api.Reason, bytes int64) {
	s.skips = append(s.skips, api.Skip{Path: s.anchor.Name(""), Reason: reason, Tier: api.TierRepository, Bytes: bytes})
}

// goBack has the worktrees saved as differences from earlier commits, so that each file gets its own place in the budget.
func (c *Capturer) goBack(ctx context.Context, s *repoCapture, history *gitstate.History, git *gitstate.Repository) error {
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
func (c *Capturer) deferBlobs(ctx context.Context, s *repoCapture, stored *storedObjects, strict bool, optionalRoom int64) ([]gitstate.Object, error) {
	tolerated, manySmall := int64(largeBulk), int64(2*largeBulk)
	if strict {
		tolerated, manySmall = smallBulk, 0
	}
	if s.history.NeededBytes+s.history.OptionalBytes+s.history.StagedBytes <= tolerated {
		return nil, nil
	}
	bulk := func(h *gitstate.History) ([]gitstate.Object, error) {
		objects, err := h.Unsent(ctx, s.scratch, stored.sent, stored.sentTips)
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
	if err == nil && blobs == nil && s.history.OptionalBytes > 0 && s.history.OptionalBytes <= optionalRoom {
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
	kept, err := s.history.Affordable(ctx, s.scratch, stored.sentTips(), smallBulk)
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
