package session

import (
	"cmp"
	"context"
	"os"
	"slices"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Snapshots returns the main line's snapshots, newest first, if this VM owns the session.
func (p *publisher) Snapshots(ctx context.Context) ([]api.Snapshot, error) {
	return atStore(ctx, p, func() ([]api.Snapshot, error) {
		if err := p.refreshOwn(ctx); err != nil {
			return nil, err
		}
		return describe(ctx, p.main)
	})
}

func (p *publisher) source(ctx context.Context, id string) (mirror.Source, error) {
	if err := p.refreshOwn(ctx); err != nil {
		return mirror.Source{}, err
	}
	return (&catalog{options: p.options, lines: []*snapshot.Line{p.main}}).source(ctx, id)
}

// Verify proves a way back to a snapshot, if this VM still owns the session. Payloads that it has read back before
// need only be unchanged. After a failure, the next save does not build on what failed.
func (s *Session) Verify(ctx context.Context, id string) (api.Verified, error) {
	return atStore(ctx, s, func() (verified api.Verified, err error) {
		source, err := s.source(ctx, id)
		if err == nil {
			verified, err = s.shelf.Verify(ctx, source)
		}
		code := api.CodeOf(err)
		if err != nil && ctx.Err() == nil {
			_ = os.RemoveAll(s.shelf.Dir) // it borrows objects, and Git may have pruned them
		}
		remoteChanged := code == api.CodeHistoryUnavailable || code == api.CodeRemoteUnreachable
		if m := s.last.manifest; m != nil && m.ID == id && (remoteChanged || snapshot.Damage(err)) {
			if !remoteChanged {
				s.forgetChain()
			}
			// If ctx ends first, the next verification fails in the same way.
			_ = s.atDisk(ctx, func() error { s.capturer.DoubtRemotes(); return nil })
			s.tracker.ExpectSave()
		}
		return verified, err
	})
}

func (p *publisher) forgetChain() {
	var update journal.Update
	for _, sent := range p.sent {
		update.Dropped = append(update.Dropped, sent.Payload)
	}
	p.sent, p.last.checked = []journal.Sent{}, false
	_ = p.dir.journal.Record(update) // after a restart, the next verification fails in the same way
}

// Lost returns the paths whose present state a snapshot does not hold, the most important first, and how many there
// are. HEAD, the index and each ref count as a path in their Git directory.
func (s *Session) Lost(ctx context.Context, id string) (paths []api.Path, total int, err error) {
	const most = 1000
	paths, err = atStore(ctx, s, func() ([]api.Path, error) { return s.lost(ctx, id) })
	return paths[:min(len(paths), most)], len(paths), err
}

func (s *Session) lost(ctx context.Context, id string) ([]api.Path, error) {
	source, err := s.source(ctx, id)
	if err != nil {
		return nil, err
	}
	saved, err := s.shelf.Inventory(ctx, source)
	if err != nil {
		return nil, err
	}
	present, err := askDisk(ctx, s.disk, s.capturer.Inventory)
	if err != nil {
		return nil, err
	}
	var paths []api.Path
	for path, item := range present {
		if item.ID == "" || item.ID != saved[path] {
			paths = append(paths, path)
		}
	}
	for path := range saved {
		if _, found := present[path]; !found {
			paths = append(paths, path)
		}
	}
	rank := func(path api.Path) int {
		return slices.Index([]api.Tier{api.TierRepository, "", api.TierAgent, api.TierOptional}, present[path].Tier)
	}
	slices.SortFunc(paths, func(a, b api.Path) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a, b)) })
	return paths, nil
}
