// Package mirror reads snapshots. A [Catalog] finds a snapshot, and a [Mirror] is a local, checked copy of that snapshot's Git
// objects. Verify, diff, export, restore and rewind all read a mirror.
//
// Each of the snapshot's repositories gets a scratch repository, which holds its bundles and the history that those
// build on. Nothing else is written. A snapshot is untrusted: every name, count and byte is checked before it is given
// out, and nothing in it is run.
package mirror

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/fault"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Snapshot is a snapshot and the line that holds it.
type Snapshot struct {
	Line *snapshot.Line
	*snapshot.Manifest
}

// FetchOptions says which of a snapshot's repositories to fetch, to where, and with what help.
type FetchOptions struct {
	// Dirs has, by key, the directory in which each wanted repository's scratch repository is made. One that is there
	// already is used again.
	Dirs map[string]string
	// Temp takes the downloads.
	Temp string
	// Places are searched for repositories that lend their objects and their access to the remotes.
	Places Places
	// Doomed, if not nil, selects the paths that no remote may depend on.
	Doomed func(path string) bool
	// Versions has the store's version of each payload that the scratch repositories hold. It must not be nil.
	Versions map[string]string
	// Seed, if not nil, may add history to a repository's scratch before any is fetched. Calls may overlap.
	Seed func(context.Context, *Repository) error
	// Begun, if not nil, gets the mirror before anything is fetched.
	Begun func(*Mirror)

	// checked, if not nil, remembers the objects of each piece that was read back, so that the piece need not stay.
	checked map[string]checkedPiece
	// restoring means that the repositories will stand in the places, and can count only on what stays there.
	restoring bool
}

// Mirror is a snapshot on this machine.
type Mirror struct {
	Snapshot
	// Repos are the repositories that were wanted, less the missing ones.
	Repos []*Repository
	// Missing says, by key, why a repository's history could not be fetched. The workspace's own is never among them.
	Missing map[string]error

	order     FetchOptions
	readBytes int64
	// ahead has the payloads that are downloaded before their turn.
	ahead map[string]*snapshot.Download
	// takeAnswer is nil unless the workspace's remote is being asked ahead. It waits for that, and keeps the outcome.
	takeAnswer func()
}

// Repository is one of a snapshot's repositories, on this machine.
type Repository struct {
	*snapshot.Repository
	Scratch *gitops.Scratch
	// Prerequisites are the commits that its bundles build on.
	Prerequisites []gitops.ID
	// Needs are the objects that must come back, and Wants those that do if a remote has them.
	Needs, Wants []gitops.ID
	// Staged is a tree of the indexes' blobs.
	Staged gitops.ID
	// Parts are the manifest's, with their entries in the state commit.
	Parts []*Part
	// StoredLFS is the content that was saved from under lfs.storage. [Fetch] puts it in the scratch repository.
	StoredLFS []gitops.Pointer

	// Unrooted, if not nil, says why the history that the bundles build on could not be fetched. Only [Cache.Salvage] goes on
	// without it, and any object may then be missing.
	Unrooted error

	manifest *snapshot.Manifest
	// top means that it is the workspace's own. Restoring is as in [FetchOptions].
	top, restoring bool
	// routes has one for each of the remotes.
	routes []remoteAccess
	// payloads holds the objects that each payload brought.
	payloads  map[string]gitops.IDSet
	leftToLFS []gitops.Pointer
	// lfsChunks has the chunks of that content, by OID.
	lfsChunks map[string]gitops.ID
}

// Fetch gets all that a restore into order.Places needs, and checks it. Each scratch repository then holds the packs
// that its restored repository is to have.
func Fetch(ctx context.Context, source Snapshot, order FetchOptions) (*Mirror, error) {
	order.restoring = true
	m, err := prepare(ctx, source, order)
	if err != nil {
		return nil, err
	}
	if order.Begun != nil {
		order.Begun(m)
	}
	defer m.readAhead(ctx)()
	err = m.each(ctx, func(ctx context.Context, r *Repository) error {
		if order.Seed != nil {
			if err := order.Seed(ctx, r); err != nil {
				return err
			}
		}
		return r.fetchBase(ctx)
	})
	if err != nil {
		return nil, err
	}
	if err := m.unpack(ctx); err != nil {
		return nil, err
	}
	fault.Point("restore.fetched")
	return m, m.each(ctx, func(ctx context.Context, r *Repository) error {
		for _, step := range []func(context.Context) error{r.checkObjects, r.fetchWanted, r.FetchPromised, r.packHistory, r.unpackLFS} {
			if err := step(ctx); err != nil {
				return err
			}
		}
		return nil
	})
}

// each does work on several repositories at once, so that no silent remote holds up another. Those for which it finds
// no history become missing.
func (m *Mirror) each(ctx context.Context, work func(context.Context, *Repository) error) error {
	const atOnce = 8
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	lost := make([]error, len(m.Repos))
	for i, r := range m.Repos {
		group.Go(func() error {
			err := work(ctx, r)
			if !r.top && api.CodeOf(err) == api.CodeHistoryUnavailable {
				lost[i], err = err, nil
			}
			return err
		})
	}
	err := group.Wait()
	var kept []*Repository
	for i, r := range m.Repos {
		if lost[i] == nil {
			kept = append(kept, r)
		} else {
			m.Missing[r.Key] = lost[i]
		}
	}
	m.Repos = kept
	return err
}

// prepare makes the scratch repositories. It contacts no one.
func prepare(ctx context.Context, source Snapshot, order FetchOptions) (*Mirror, error) {
	if err := source.checkListed(); err != nil {
		return nil, err
	}
	m := &Mirror{Snapshot: source, Missing: map[string]error{}, order: order}
	top, _ := source.Top()
	workspace := order.Places.occupant(ctx, source.Manifest, top)
	for i := range source.Repositories {
		saved := &source.Repositories[i]
		if order.Dirs[saved.Key] == "" {
			continue
		}
		scratch, err := gitops.NewScratch(filepath.Join(order.Dirs[saved.Key], saved.Key), saved.Format)
		if err != nil {
			return nil, err
		}
		r := &Repository{
			Repository: saved, Scratch: scratch, Prerequisites: snapshot.Prerequisites(source.Payloads, saved.Key),
			manifest: source.Manifest, top: saved == top, restoring: order.restoring, payloads: map[string]gitops.IDSet{},
		}
		local := workspace
		if !r.top {
			local = order.Places.occupant(ctx, source.Manifest, saved)
		}
		r.chooseRoutes(order, local, workspace)
		if local != nil && (!order.restoring || local.CommonDir == order.Places.Path(source.Manifest, Anchor(saved).At)) {
			if err := r.borrow(local); err != nil {
				return nil, err
			}
		}
		m.Repos = append(m.Repos, r)
	}
	return m, nil
}

// Find returns the repository with a key, or nil.
func (m *Mirror) Find(key string) *Repository {
	if i := slices.IndexFunc(m.Repos, func(r *Repository) bool { return r.Key == key }); i >= 0 {
		return m.Repos[i]
	}
	return nil
}

func (r *Repository) partial() bool { return len(r.Remotes) > 0 && r.Remotes[0].Filter != "" }

// borrow uses a local repository's objects, if a commit that it has comes with all that the snapshot's did.
func (r *Repository) borrow(local *gitops.Repo) error {
	shallow, err := local.Shallow()
	remotes := local.Remotes()
	cutOff := err != nil || len(shallow) > 0 && !slices.Equal(shallow, r.Shallow)
	filtered := len(remotes) > 0 && remotes[0].Filter != "" && !r.partial()
	if local.Format != r.Format || cutOff || filtered {
		return nil // what is not borrowed is fetched
	}
	return r.Scratch.Borrow(local)
}

// fetchBase gets what must be here before the bundles can be applied.
func (r *Repository) fetchBase(ctx context.Context) error {
	if err := r.fetchPrerequisites(ctx); err != nil {
		return err
	}
	return r.fetchHeadTrees(ctx)
}

func scrubbed(text string) string { return string(exclude.ScrubURLs([]byte(text))) }

// Fatal returns err if it says nothing about a repository, a remote or the snapshot: time or room has run out, or
// Git could not start or was killed.
func Fatal(ctx context.Context, err error) error {
	_, fromGit := errors.AsType[*gitops.Error](err)
	if err != nil && (ctx.Err() != nil || errors.Is(err, syscall.ENOSPC) || fromGit && !gitops.Refused(err)) {
		return err
	}
	return nil
}

// fatalOr returns err if it is fatal, and else the verdict that it leads to.
func fatalOr(ctx context.Context, err, verdict error) error { return cmp.Or(Fatal(ctx, err), verdict) }

// Damaged blames the snapshot for a failure to read its objects.
func Damaged(ctx context.Context, err error) error {
	switch {
	case Fatal(ctx, err) != nil || api.CodeOf(err) != api.CodeFailed:
		return err
	case errors.Is(err, gitops.ErrMissing) || gitops.Refused(err):
		return api.Errorf(api.CodeObjectsMissing, "the snapshot lacks an object: %w", err)
	case errors.Is(err, gitops.ErrUnexpected) || errors.Is(err, gitops.ErrBadIndex):
		return snapshot.Unsafe("%w", err)
	}
	return err
}
