package session

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/restore"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// The functions here need only the store and the remotes. They take no lock and use no state directory. An empty id
// means the newest snapshot, and the start of one will do.

// withMirrors does work with the session's catalog and a temporary cache of mirrors.
func withMirrors[Result any](ctx context.Context, o Options, work func(*mirror.Catalog, *mirror.Cache) (Result, error)) (result Result, err error) {
	c, err := o.catalog(ctx)
	if err != nil {
		return result, err
	}
	dir, err := os.MkdirTemp("", "tuck-")
	if err != nil {
		return result, explain(err)
	}
	defer os.RemoveAll(dir)
	if dir, err = filepath.EvalSymlinks(dir); err == nil {
		result, err = work(c, &mirror.Cache{Dir: dir, Places: o.places(), Versions: map[string]string{}})
	}
	return result, explain(err)
}

// List returns the session's snapshots, newest first, with those on side lines.
func List(ctx context.Context, o Options) ([]api.Snapshot, error) {
	c, err := o.catalog(ctx)
	if err != nil {
		return nil, err
	}
	return c.List(ctx)
}

// catalog reads the session's lines, and adds the labels that are waiting.
func (o Options) catalog(ctx context.Context) (*mirror.Catalog, error) {
	c, err := o.sessions().Catalog(ctx, o.Name)
	for i := 0; err == nil && len(o.own.Waiting) > 0 && i < len(c.Lines); i++ {
		c.Lines[i].Head = c.Lines[i].Head.Relabelled(o.own.Waiting, o.Turns)
	}
	return c, err
}

// Show describes a snapshot.
func Show(ctx context.Context, o Options, id string) (api.Shown, error) {
	c, err := o.catalog(ctx)
	if err != nil {
		return api.Shown{}, err
	}
	source, err := c.Snapshot(ctx, id)
	if err != nil {
		return api.Shown{}, err
	}
	return source.Shown(), nil
}

// Verify proves a way back to a snapshot. With rehearse set it also restores it into temporary space.
func Verify(ctx context.Context, o Options, id string, rehearse bool) (api.Verified, error) {
	return withMirrors(ctx, o, func(c *mirror.Catalog, mirrors *mirror.Cache) (api.Verified, error) {
		source, err := c.Snapshot(ctx, id)
		if err != nil {
			return api.Verified{}, err
		}
		verified, err := mirrors.Verify(ctx, source)
		verified.Rehearsed = rehearse
		if err == nil && rehearse {
			err = restore.Rehearse(ctx, source, filepath.Join(mirrors.Dir, "rehearsal"), o.places())
		}
		return verified, err
	})
}

// Diff compares a snapshot with another or, if to is empty, with the disk. Patch may be nil.
func Diff(ctx context.Context, o Options, from, to string, patch io.Writer) (api.Diff, error) {
	return withMirrors(ctx, o, func(c *mirror.Catalog, mirrors *mirror.Cache) (api.Diff, error) {
		return o.diff(ctx, c, mirrors, from, to, mirror.Selection{}, patch)
	})
}

func (o Options) diff(ctx context.Context, c *mirror.Catalog, mirrors *mirror.Cache, from, to string, only mirror.Selection, patch io.Writer) (diff api.Diff, err error) {
	older, err := c.Snapshot(ctx, from)
	if err != nil {
		return diff, err
	}
	var newer mirror.Snapshot
	if to == "" {
		newer, err = snapshotAside(ctx, o, filepath.Join(mirrors.Dir, "now"), older.Manifest)
	} else if newer, err = c.Snapshot(ctx, to); err == nil {
		diff.To = newer.ID
	}
	if err != nil {
		return diff, err
	}
	diff.From = older.ID
	if diff.Changes, err = mirrors.Diff(ctx, older, newer, only, patch); err == nil && only.WithoutHome && patch == nil {
		diff.Work, err = mirrors.Work(ctx, older, newer)
	}
	return diff, err
}

// snapshotAside saves the disk's present state to a store in dir, so that it can be read like any other snapshot. Inside caches and
// the agents' directories it takes the paths that another snapshot has.
func snapshotAside(ctx context.Context, o Options, dir string, other *snapshot.Manifest) (source mirror.Snapshot, err error) {
	aside := o
	aside.State, aside.Identities, aside.AllowClear, aside.Log, aside.OnSave = filepath.Join(dir, "state"), nil, true, nil, nil
	aside.Private = append([]string{o.State, filepath.Dir(dir)}, o.Private...)
	if aside.Store, err = store.Open(store.Options{Location: filepath.Join(dir, "store")}); err != nil {
		return source, err
	}
	s, err := Open(aside)
	if err != nil {
		return source, err
	}
	var parts []string
	for root := range other.Roots {
		parts = append(parts, other.PartsIn(root)...)
	}
	s.Disk.Kept.Restored(other, parts)
	_, err = s.Save(ctx, SaveOptions{})
	source.Line, source.Manifest, _ = s.Publisher.Base()
	return source, errors.Join(err, s.Close())
}

// Export writes a snapshot to output: as one Git bundle or, given paths, as those files beneath it.
func Export(ctx context.Context, o Options, id, output string, paths []string) (api.Exported, error) {
	return withMirrors(ctx, o, func(c *mirror.Catalog, mirrors *mirror.Cache) (api.Exported, error) {
		source, err := c.Snapshot(ctx, id)
		if err != nil {
			return api.Exported{}, err
		}
		if len(paths) > 0 {
			return restore.ExportFiles(ctx, mirrors, source, output, paths)
		}
		refs, err := mirrors.ExportBundle(ctx, source, output)
		return api.Exported{Snapshot: source.ID, Output: api.Path(output), Refs: refs}, mirror.WithRescue(err, source.Manifest)
	})
}

// GC deletes the objects that no snapshot needs and that are older than an age. It is safe beside a running save. A side
// line that has been quiet for a week keeps only its newest snapshot.
//
// With discard set it also deletes what may be only copies: side lines, and what restores and rewinds set aside here.
func GC(ctx context.Context, o Options, olderThan time.Duration, discard, dryRun bool) (api.Collected, error) {
	const sideLife = 7 * 24 * time.Hour
	collected := api.Collected{DryRun: dryRun, Objects: []string{}}
	before, quietSince := time.Now().Add(-olderThan), time.Now().Add(-max(olderThan, sideLife))
	c, err := o.catalog(ctx)
	if err == nil && discard {
		quietSince, err = before, discardCopies(o.State, before, &collected)
	}
	if err != nil {
		return collected, err
	}
	for _, line := range c.Lines {
		if err := line.Retire(ctx, quietSince, discard, dryRun); err != nil {
			return collected, explain(err)
		}
		if err := line.Collect(ctx, before, &collected); err != nil {
			return collected, explain(err)
		}
	}
	return collected, explain(o.machine().Collect(ctx, before, &collected))
}
