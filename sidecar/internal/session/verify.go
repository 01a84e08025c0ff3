package session

import (
	"cmp"
	"context"
	"os"
	"slices"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Snapshots returns the main line's snapshots, newest first, if this VM owns the session.
func (s *Session) Snapshots(ctx context.Context) ([]api.Snapshot, error) {
	return askStore(ctx, s, func() ([]api.Snapshot, error) {
		if err := s.Publisher.RefreshOwned(ctx); err != nil {
			return nil, err
		}
		return s.mainCatalog().List(ctx)
	})
}

func (s *Session) mainCatalog() *mirror.Catalog {
	return s.options.sessions().Listed(s.options.Name, s.Publisher.Main())
}

func (s *Session) source(ctx context.Context, id string) (mirror.Snapshot, error) {
	if err := s.Publisher.RefreshOwned(ctx); err != nil {
		return mirror.Snapshot{}, err
	}
	return s.mainCatalog().Snapshot(ctx, id)
}

// Verify proves a way back to a snapshot, if this VM still owns the session. Payloads that it has read back before
// need only be unchanged. After a failure, the next save does not build on what failed.
func (s *Session) Verify(ctx context.Context, id string) (api.Verified, error) {
	return askStore(ctx, s, func() (verified api.Verified, err error) {
		source, err := s.source(ctx, id)
		if err == nil {
			verified, err = s.mirrors.Verify(ctx, source)
		}
		code := api.CodeOf(err)
		if err != nil && ctx.Err() == nil {
			_ = os.RemoveAll(s.mirrors.Dir) // it borrows objects, and Git may have pruned them
		}
		remoteChanged := code == api.CodeHistoryUnavailable || code == api.CodeRemoteUnreachable
		if _, m, _ := s.Publisher.Base(); m != nil && m.ID == id && (remoteChanged || snapshot.Damage(err)) {
			if !remoteChanged {
				s.Publisher.DistrustBase()
			}
			// If ctx ends first, the next verification fails in the same way.
			_ = s.Disk.with(ctx, func() error { s.Disk.capturer.RecheckRemotes(); return nil })
			s.Disk.tracker.ExpectSave()
		}
		return verified, err
	})
}

// Lost returns the paths whose present state a snapshot does not hold, the most important first, and how many there
// are. HEAD, the index and each ref count as a path in their Git directory.
func (s *Session) Lost(ctx context.Context, id string) (paths []api.Path, total int, err error) {
	const most = 1000
	paths, err = askStore(ctx, s, func() ([]api.Path, error) { return s.lost(ctx, id) })
	return paths[:min(len(paths), most)], len(paths), err
}

func (s *Session) lost(ctx context.Context, id string) ([]api.Path, error) {
	source, err := s.source(ctx, id)
	if err != nil {
		return nil, err
	}
	saved, err := s.mirrors.Inventory(ctx, source)
	if err != nil {
		return nil, err
	}
	present, err := askDisk(ctx, s.Disk, s.Disk.capturer.Inventory)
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
