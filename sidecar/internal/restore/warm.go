package restore

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/warm"
)

// startWarm begins to bring what is kept for speed. It must be stopped.
func startWarm(ctx context.Context, t *target, source mirror.Snapshot) *warm.Wake {
	entry, _ := source.Line.Head.Find(source.ID)
	return t.Warm.Wake(ctx, warm.Request{
		Manifest: source.Manifest, Released: entry.Heir, Stage: filepath.Join(t.stage.Name(), "warm"), Replaced: t.Replaced, Empty: t.empty,
	})
}

// inWorkspace returns the placements beneath the workspace's root, the innermost first.
func (l *layout) inWorkspace() []*placement {
	placements := slices.DeleteFunc(slices.Clone(l.placements), func(p *placement) bool { return p.Part.At.Root != 0 })
	slices.Reverse(placements)
	return placements
}

// read returns a small file of the workspace as the snapshot has it.
func (l *layout) read(ctx context.Context, rel string) ([]byte, error) {
	const most = 32 << 20
	for _, p := range l.inWorkspace() {
		inner, inside := p.relative(filepath.Join(p.root.Name(), rel))
		if e := p.top.Find(inner); inside && e != nil && e.Kind == 0 && e.Form == "" {
			objects, err := p.Part.Repo.Scratch.Reader(ctx)
			if err != nil {
				return nil, err
			}
			defer objects.Close()
			return objects.Read(e.ID, gitops.Blob, most)
		}
	}
	return nil, fs.ErrNotExist
}

// sources describes the workspace's files, once they have settled.
func (l *layout) sources() warm.Sources {
	s := warm.Sources{Beneath: l.beneath}
	for _, p := range l.inWorkspace() {
		if p.Part.Kind == snapshot.Worktree {
			s.Times.Merge(p.times)
		}
	}
	return s
}

// savedTimes has the times that the workspace's files have in the snapshot.
func (l *layout) savedTimes() (times warm.Times) {
	for _, p := range l.inWorkspace() {
		p.top.Walk("", func(_ string, e *mirror.Entry) {
			if e.Mtime != nil && p.Part.Kind == snapshot.Worktree {
				times.Add(time.Unix(0, *e.Mtime), true)
			}
		})
	}
	return times
}

// beneath returns what the snapshot has beneath a directory of the workspace: files, and directories that are all its own.
func (l *layout) beneath(dir string) (found []string) {
	for _, p := range l.inWorkspace() {
		inner, inside := p.relative(filepath.Join(p.root.Name(), dir))
		switch e := p.top.Find(inner); {
		case paths.Within(p.at, dir):
			found = append(found, p.at)
		case inside && e != nil:
			e.Walk(dir, func(rel string, e *mirror.Entry) {
				if len(e.Children) == 0 {
					found = append(found, rel)
				}
			})
		}
	}
	return found
}

// noteTime keeps the oldest times of the placement's files.
func (p *placement) noteTime(e *mirror.Entry, mtime int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.times.Add(time.Unix(0, mtime), e.Mtime != nil)
}

// DropWarm reports whether a warm object may have caused a failure of Prepare or Apply. If so, the next try does without it.
func (r *Restorer) DropWarm(ctx context.Context, failure error) bool {
	a := r.current()
	if ctx.Err() != nil || a.warm == nil {
		return false
	}
	lacking := []api.Code{
		api.CodeObjectsMissing, api.CodeRestoreMismatch, api.CodeHistoryUnavailable, api.CodeUnsafeSnapshot, api.CodeRecordIncomplete,
	}
	a.warm.Stop()
	less, warning := a.warm.Without(failure, gitops.Refused(failure) || errors.Is(failure, gitops.ErrMissing) || slices.Contains(lacking, api.CodeOf(failure)))
	if warning == "" {
		return false
	}
	if a.stop(); less.NoHistory && a.layout != nil {
		a.layout.uninstall(a.warm.Packs())
	}
	r.options.Warm, r.warnings, r.versions = less, append(r.warnings, warning), nil
	return true
}

// uninstall takes the files of packs out of the Git directories that were given links to them.
func (l *layout) uninstall(packs []string) {
	for _, g := range l.gitDirs {
		for _, pack := range packs {
			name := g.inRoot(filepath.Join("objects", "pack", filepath.Base(pack)))
			fetched, _ := os.Lstat(pack)
			if installed, err := g.root.Lstat(name); err == nil && os.SameFile(fetched, installed) {
				_ = g.root.Remove(name) // if it stays, the next try fails as this one did
			}
		}
	}
}
