package mirror

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/progress"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Cache is a directory of scratch repositories that outlasts one call, so that a payload is read back once.
type Cache struct {
	Dir string
	// Places are where repositories may be found whose history need not be fetched.
	Places Places
	// Versions has the store's version of each payload that was read back. It must not be nil.
	Versions map[string]string

	checked map[string]checkedPiece
}

// cacheRoom is the size of the largest snapshot whose pieces a verification keeps in the cache.
const cacheRoom = 256 << 20

// order asks for the repositories that wanted selects, or for all if it is nil.
func (s *Cache) order(source Snapshot, wanted func(*snapshot.Repository) bool) FetchOptions {
	order := FetchOptions{Dirs: map[string]string{}, Temp: s.Dir, Places: s.Places, Versions: s.Versions}
	for i := range source.Repositories {
		if r := &source.Repositories[i]; wanted == nil || wanted(r) {
			order.Dirs[r.Key] = s.Dir
		}
	}
	return order
}

// Open makes the repositories of a snapshot readable: those that wanted selects, or all if it is nil.
func (s *Cache) Open(ctx context.Context, source Snapshot, wanted func(*snapshot.Repository) bool) (*Mirror, error) {
	m, err := prepare(ctx, source, s.order(source, wanted))
	if err != nil {
		return nil, err
	}
	for _, r := range m.Repos {
		if err := r.fetchBase(ctx); err != nil {
			return nil, err
		}
	}
	return m, m.unpack(ctx)
}

// Salvage is Open, but takes what it can from a repository whose history is gone: see [Repository.Unrooted].
func (s *Cache) Salvage(ctx context.Context, source Snapshot, wanted func(*snapshot.Repository) bool) (*Mirror, error) {
	m, err := prepare(ctx, source, s.order(source, wanted))
	if err != nil {
		return nil, err
	}
	for _, r := range m.Repos {
		if err := r.fetchBase(ctx); api.CodeOf(err) == api.CodeHistoryUnavailable {
			r.Unrooted = err
		} else if err != nil {
			return nil, err
		}
	}
	return m, m.unpack(ctx)
}

// OpenAvailable is Open, but leaves out the lesser repositories whose history cannot be fetched, as [Mirror.Missing].
func (s *Cache) OpenAvailable(ctx context.Context, source Snapshot, wanted func(*snapshot.Repository) bool) (*Mirror, error) {
	m, err := prepare(ctx, source, s.order(source, wanted))
	if err == nil {
		err = m.each(ctx, func(ctx context.Context, r *Repository) error { return r.fetchBase(ctx) })
	}
	if err != nil {
		return nil, err
	}
	return m, m.unpack(ctx)
}

// Verify proves a way back to a snapshot: each remote holds the prerequisites for good, each payload is in the store
// and matches its digest, and together they hold every object that the snapshot names.
//
// The pieces of a large snapshot are checked one at a time and discarded, so the disk needs no room for a second copy.
func (s *Cache) Verify(ctx context.Context, source Snapshot) (api.Verified, error) {
	s.Keep(source)
	if order := s.order(source, nil); snapshot.StoredBytes(source.Payloads) > cacheRoom {
		if s.checked == nil {
			s.checked = map[string]checkedPiece{}
		}
		order.checked = s.checked
		// A later payload may hold a delta on a discarded piece.
		if verified, err := verify(ctx, source, order); api.CodeOf(err) != api.CodeObjectsMissing {
			return verified, err
		}
	}
	return verify(ctx, source, s.order(source, nil))
}

func verify(ctx context.Context, source Snapshot, order FetchOptions) (api.Verified, error) {
	m, err := prepare(ctx, source, order)
	if err != nil {
		return api.Verified{}, err
	}
	for _, r := range m.Repos {
		if err := r.CheckRemote(ctx); err != nil {
			return api.Verified{}, err
		}
	}
	if err := m.unpack(ctx); err != nil {
		return api.Verified{}, err
	}
	progress.Step(ctx, api.Progress{Step: "check objects"})
	for _, r := range m.Repos {
		if err := errors.Join(r.checkObjects(ctx), r.checkLFS(ctx)); err != nil {
			return api.Verified{}, err
		}
	}
	return api.Verified{Shown: source.Shown(), Payloads: len(source.Payloads), ReadBytes: m.readBytes}, nil
}

// Shown describes the snapshot in full.
func (s Snapshot) Shown() api.Shown {
	shown := s.Show()
	shown.Snapshot = s.Line.Describe(s.Manifest)
	return shown
}

// Keep removes from the cache all that none of some snapshots uses. What stays by mistake only takes room.
func (s *Cache) Keep(sources ...Snapshot) {
	payloads, repositories := map[string]bool{}, map[string]bool{}
	for _, source := range sources {
		for _, p := range source.Payloads {
			payloads[p.ID] = true
		}
		for _, r := range source.Repositories {
			repositories[r.Key] = true
		}
	}
	maps.DeleteFunc(s.Versions, func(id, _ string) bool { return !payloads[id] })
	maps.DeleteFunc(s.checked, func(id string, _ checkedPiece) bool { return !payloads[id] })
	entries, _ := os.ReadDir(s.Dir)
	for _, entry := range entries {
		if scratch := (gitops.Scratch{Dir: filepath.Join(s.Dir, entry.Name())}); repositories[entry.Name()] {
			_ = scratch.KeepPacks(func(name string) bool { return payloads[name] })
		} else {
			_ = os.RemoveAll(scratch.Dir)
		}
	}
}

func (r *Repository) unreachable(ctx context.Context, err error) error {
	return fatalOr(ctx, err, api.Errorf(api.CodeRemoteUnreachable, "the remote %q cannot be asked what it holds: %s", r.Remotes[0].URL, scrubbed(err.Error())).
		WithHint("check the network and Git's credentials, or set capture.self_contained"))
}

// CheckRemote shows that the prerequisites are on the remote's default branch or under its tags. That a server still
// gives out a commit proves nothing: it may be about to collect it.
func (r *Repository) CheckRemote(ctx context.Context) error {
	if len(r.Prerequisites) == 0 {
		return nil
	}
	progress.Step(ctx, api.Progress{Step: "ask the remote"})
	answer, err := r.ask(ctx, 0)
	if err != nil {
		return r.unreachable(ctx, err)
	}
	lost, err := r.notHeld(ctx, answer)
	if err == nil && len(lost) > 0 && len(answer.Tags) > 0 { // they may be under a tag that is not here
		if err = r.Scratch.Fetch(ctx, r.remote(ctx, 0), gitops.Distinct(slices.Collect(maps.Values(answer.Tags))), 0); err == nil {
			lost, err = r.notHeld(ctx, answer)
		}
	}
	if err != nil {
		return r.unreachable(ctx, err)
	}
	if len(lost) > 0 {
		return r.unavailable(lost[0], "no longer has on its default branch or under a tag")
	}
	return nil
}

func (r *Repository) notHeld(ctx context.Context, answer *gitops.Advertised) ([]gitops.ID, error) {
	held, err := r.Scratch.Held(ctx, r.remote(ctx, 0), answer)
	if err != nil || !slices.ContainsFunc(r.Prerequisites, func(id gitops.ID) bool { return !slices.Contains(held, id) }) {
		return nil, err
	}
	present, missing, err := r.Scratch.Partition(ctx, r.Prerequisites)
	if err != nil {
		return nil, err
	}
	division, err := r.Scratch.Divide(ctx, present, held)
	return append(missing, slices.DeleteFunc(present, func(id gitops.ID) bool { return !division.Own[id] })...), err
}

// checkLFS shows that the remote still has the LFS content that was left to it.
func (r *Repository) checkLFS(ctx context.Context) error {
	if len(r.leftToLFS) == 0 || len(r.routes) == 0 {
		return nil
	}
	held, err := r.Scratch.AskLFS(ctx, r.remote(ctx, 0), string(r.Remotes[0].LFSURL), r.leftToLFS)
	if err != nil {
		return r.unreachable(ctx, err)
	}
	for _, pointer := range r.leftToLFS {
		if !held[pointer.OID] {
			return r.lfsUnavailable(pointer, "it no longer has it")
		}
	}
	return nil
}

func (r *Repository) lfsUnavailable(pointer gitops.Pointer, why string) error {
	return api.Errorf(api.CodeHistoryUnavailable, "the snapshot needs LFS object %s from the remote %q: %s", pointer.OID, r.Remotes[0].URL, scrubbed(why)).
		WithHint("install git-lfs, and push that object from any clone that has it")
}
