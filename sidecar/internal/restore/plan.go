package restore

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/progress"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// plan is all that a restore will change.
type plan struct {
	// changes are in the order of the layout's placements.
	changes  []*change
	intent   intent
	warnings []string
}

// change is what it takes to make a directory equal to a placement. Its paths are relative to the directory.
type change struct {
	*placement
	difference
	// occupant may be nil. Guarded is as in a survey.
	occupant *occupant
	guarded  bool
	// leftovers are to be removed. Databases stay or are written, and lose files that belonged to another copy.
	leftovers, databases []string
	// renewed has the times of the files that do not get their saved ones.
	renewed map[string]int64
}

// planner holds what a plan is made from.
type planner struct {
	*target
	*layout
	found survey
}

// makePlan finds what has to change, and refuses if that would destroy work in the workspace. It writes nothing.
func makePlan(ctx context.Context, t *target, l *layout, found survey) (*plan, error) {
	progress.Step(ctx, api.Progress{Step: "compare"})
	pl, earlier := planner{t, l, found}, intent{}
	if t.earlier != nil {
		earlier = *t.earlier
	}
	planned := &plan{intent: intent{
		Snapshot: t.manifest.ID, Parts: earlier.Parts, Leftovers: map[api.Path][]api.Path{}, Renewed: map[api.Path][]api.Path{},
		Secrets: readSecrets(ctx, t, l, earlier.Secrets), AgentSettings: readAgentSettings(l, earlier.AgentSettings), Beside: t.beside(),
	}}
	maps.Copy(planned.intent.Leftovers, earlier.Leftovers)
	for _, p := range l.placements {
		dir := api.Path(p.path(""))
		c, doubtful, err := pl.change(ctx, p)
		if err != nil {
			return nil, err
		}
		if doubtful > 0 {
			planned.warnings = append(planned.warnings, fmt.Sprintf("%s in %q stayed, since this snapshot does not name all that it left out",
				english.Plural(doubtful, "path", ""), dir))
		}
		// A rerun may be of another snapshot, which has what the first would have removed.
		c.leftovers = slices.DeleteFunc(sorted(c.leftovers, asStrings(earlier.Leftovers[dir])), func(rel string) bool { return l.wanted(p.path(rel)) })
		stale := asStrings(earlier.Renewed[dir])
		if t.earlier == nil {
			stale = c.lookStale(ctx)
		}
		c.renewed = renew(p.top, stale)
		planned.changes, planned.intent.Parts = append(planned.changes, c), sorted(planned.intent.Parts, []string{p.Part.Key})
		planned.intent.Leftovers[dir], planned.intent.Renewed[dir] = asPaths(c.leftovers), asPaths(stale)
	}
	return planned, nil
}

// change plans one placement. It counts the paths that stay only because the snapshot may have left them out.
func (pl planner) change(ctx context.Context, p *placement) (c *change, doubtful int, err error) {
	c = &change{placement: p, occupant: pl.found.occupants[p.Part.Key], guarded: pl.found.guarded[p.Part.Key]}
	if blocker := pl.blocker(p); blocker != "" {
		return nil, 0, api.Errorf(api.CodeTargetHasWork, "%q is in the way of %q", blocker, p.path("")).WithHint("move it away")
	}
	if c.difference, err = compare(ctx, p, c.occupant); err != nil {
		return nil, 0, err
	}
	c.leftovers = slices.DeleteFunc(pl.unwanted(c), func(rel string) bool { return !pl.removable(p, rel) || c.leftOut(rel) })
	if c.guarded && p.Part.Kind == snapshot.Worktree {
		if c.leftovers, err = pl.guard(ctx, c); err != nil {
			return nil, 0, err
		}
	}
	if p.Part.Kind != snapshot.Worktree {
		return c, 0, nil
	}
	if !pl.manifest.NamesOmissions() {
		before, uncommitted := len(c.leftovers), c.uncommitted()
		c.leftovers = slices.DeleteFunc(c.leftovers, func(rel string) bool { return c.occupant == nil || uncommitted[rel] })
		doubtful = before - len(c.leftovers)
	}
	strays, databases, err := findStrays(ctx, p, slices.DeleteFunc(slices.Clone(c.extras), func(rel string) bool { return !pl.removable(p, rel) }))
	c.leftovers, c.databases = append(c.leftovers, strays...), databases
	return c, doubtful, err
}

// blocker returns what stands, and is no directory, on the way to a placement that no other placement makes the way for.
func (pl planner) blocker(p *placement) string {
	for dir := p.path(""); pl.Only != nil && dir != p.root.Name(); dir = filepath.Dir(dir) {
		enclosed := slices.ContainsFunc(pl.placements, func(outer *placement) bool { return within(filepath.Dir(dir), outer.path("")) })
		if !enclosed && exists(dir) && !isRealDir(dir) {
			return dir
		}
	}
	return ""
}

// unwanted returns the paths that the directory has and the snapshot lacks. What Git ignores there is not among them,
// nor is anything in a home or an extra root that is no repository.
func (pl planner) unwanted(c *change) (paths []string) {
	switch {
	case c.Part.Kind != snapshot.Worktree:
		return slices.DeleteFunc(slices.Clone(c.extras), func(rel string) bool {
			top, _, _ := strings.Cut(rel, "/")
			return slices.Contains([]string{"objects", "lfs", "modules", "worktrees"}, top)
		})
	case c.occupant != nil:
		for _, e := range c.occupant.index.Entries {
			if c.top.Find(e.Path) == nil {
				paths = append(paths, e.Path)
			}
		}
		return sorted(paths, slices.Collect(maps.Keys(c.uncommitted())))
	case c.Part.At.Root == 0 && pl.earlier == nil:
		return slices.Clone(c.extras)
	}
	return nil
}

// uncommitted returns the occupant's paths that Git cannot bring back.
func (c *change) uncommitted() map[string]bool {
	paths := map[string]bool{}
	if c.occupant != nil {
		for _, rel := range c.occupant.uncommitted {
			paths[strings.TrimSuffix(rel, "/")] = true
		}
	}
	return paths
}

// leftOut reports whether a path was there when the snapshot was saved, and is not in it.
func (c *change) leftOut(rel string) bool {
	return (c.Part.Kind == snapshot.Worktree || !strings.Contains(rel, "/")) && c.top.LeftOut(rel)
}

// removable reports whether a path is p's own: no part's, not spared, and above neither.
func (pl planner) removable(p *placement, rel string) bool {
	path := p.path(rel)
	holds := func(dir string) bool { return within(dir, path) }
	return !pl.wanted(path) && !p.leave(rel) && !withinInner(path, p.path(""), pl.untouched) &&
		!slices.ContainsFunc(pl.spared, holds) && !slices.ContainsFunc(pl.untouched, holds) &&
		!slices.ContainsFunc(pl.placements, func(other *placement) bool { return holds(other.path("")) })
}

// guard refuses to destroy files that Git cannot bring back, and returns the leftovers that may go.
func (pl planner) guard(ctx context.Context, c *change) ([]string, error) {
	// Where a repository stands, the survey has found it clean, so all the obstacles are ignored files.
	_, top := pl.manifest.Top()
	imageOwns := pl.Image && (c.occupant != nil || pl.found.occupants[top.Key] != nil)
	obstacles := slices.DeleteFunc(slices.Clone(c.obstacles), func(rel string) bool { return imageOwns || rel == ".git" || pl.trackedAround(c.placement, rel) })
	if len(obstacles) > 0 {
		return nil, hasWork(c.path(""), fmt.Sprintf("%q is not in Git, and differs from the snapshot's", obstacles[0]))
	}
	if c.occupant == nil && c.at != "" { // the worktree around it says what may go
		return nil, nil
	}
	for _, rel := range c.leftovers {
		var err error
		if c.occupant == nil {
			err = pl.requireEmpty(c.path(""), c.path(rel))
		} else if e := c.occupant.index.Find(rel); e != nil && e.Mode == gitops.ModeGitlink && exists(c.path(rel)) {
			err = pl.guardSubmodule(ctx, c.path(rel))
		}
		if err != nil {
			return nil, err
		}
	}
	return c.leftovers, nil
}

// guardSubmodule refuses to remove a submodule that has work of its own.
func (t *target) guardSubmodule(ctx context.Context, dir string) error {
	o, err := t.occupantOf(ctx, dir, true)
	if err == nil && o == nil {
		return t.requireEmpty(dir, dir)
	}
	return err
}

// trackedAround reports whether a worktree that encloses p tracks all that is at a path, as it does where a
// repository was begun over tracked files.
func (pl planner) trackedAround(p *placement, rel string) bool {
	return slices.ContainsFunc(pl.placements, func(outer *placement) bool {
		inOuter, inside := outer.relative(p.path(rel))
		return inside && outer != p && pl.found.occupants[outer.Part.Key].tracksAll(outer.path(""), inOuter)
	})
}

// sorted returns the paths of all the lists, each once.
func sorted(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}

func asStrings(paths []api.Path) []string { return convert[string](paths) }

func asPaths(texts []string) []api.Path { return convert[api.Path](texts) }

func convert[To, From ~string](from []From) (to []To) {
	for _, text := range from {
		to = append(to, To(text))
	}
	return to
}
