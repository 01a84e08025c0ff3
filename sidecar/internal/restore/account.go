package restore

import (
	"context"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// holds reports whether the snapshot has the file at a path, and no mere earlier version of it.
func (l *layout) holds(path string) bool {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	return slices.ContainsFunc(l.placements, func(p *placement) bool {
		rel, inside := p.relative(path)
		return inside && p.top.Find(rel) != nil && p.top.Find(rel).Kind != fs.ModeSymlink && !p.top.LeftOut(rel)
	})
}

// locks returns the paths of the workspace's lock files, for which a search of the disk would take long.
func (l *layout) locks() (found []string) {
	const suffix = ".lock"
	for _, p := range l.inWorkspace() {
		p.top.Walk(p.at, func(rel string, e *mirror.Entry) {
			if strings.HasSuffix(e.Name, suffix) {
				found = append(found, rel)
			}
		})
		for i := 0; p.index != nil && i < len(p.index.Entries); i++ { // it has the directories that were not loaded
			if rel := p.index.Entries[i].Path; strings.HasSuffix(rel, suffix) && paths.Exists(p.path(rel)) {
				found = append(found, paths.Join(p.at, rel))
			}
		}
	}
	return sorted(found)
}

// incomplete names the outermost ignored directories that lack something for want of room or time. Where there is no
// Git, every directory counts as ignored.
func (l *layout) incomplete(ctx context.Context, t *target) (names []api.Path) {
	for _, p := range l.placements {
		if p.Part.Kind != snapshot.Worktree {
			continue
		}
		dirs := rationedDirs(p.top)
		if p.Part.GitDir != "" && len(dirs) > 0 {
			ignored := gitops.IgnoredIn(ctx, p.path(""), dirs)
			dirs = slices.DeleteFunc(dirs, func(dir string) bool { return !ignored[dir] })
		}
		for _, dir := range dirs {
			if _, inner := slices.BinarySearch(dirs, filepath.Dir(dir)); !inner {
				names = append(names, t.name(p, dir))
			}
		}
	}
	return names
}

// rationedDirs returns, sorted, the directories beneath top that lack something that was wanted, at any depth.
func rationedDirs(top *mirror.Entry) []string {
	dirs := map[string]bool{}
	top.Walk("", func(rel string, e *mirror.Entry) {
		if slices.ContainsFunc(e.Omitted, func(o snapshot.Omission) bool { return !snapshot.ByRule(o.Reason) }) {
			for dir := rel; dir != "." && !dirs[dir]; dir = filepath.Dir(dir) {
				dirs[dir] = true
			}
		}
	})
	return slices.Sorted(maps.Keys(dirs))
}
