package restore

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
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
	// blocker is the absolute path of what stands, and is no directory, at the placement's directory or on the way to it.
	blocker string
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
		Secrets: readSecrets(ctx, t, l, earlier.Secrets), AgentSettings: readAgentSettings(t, l, earlier.AgentSettings), Beside: t.beside(), Created: earlier.Created,
	}}
	maps.Copy(planned.intent.Leftovers, earlier.Leftovers)
	planned.intent.Created = append(planned.intent.Created, l.borrowed.created()...)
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
		c.leftovers = slices.DeleteFunc(sorted(c.leftovers, api.Strings(earlier.Leftovers[dir])), func(rel string) bool { return l.wanted(p.path(rel)) })
		stale := api.Strings(earlier.Renewed[dir])
		if t.earlier == nil {
			stale = c.lookStale(ctx)
		}
		c.renewed = renew(p.top, stale)
		planned.changes, planned.intent.Parts = append(planned.changes, c), sorted(planned.intent.Parts, []string{p.Part.Key})
		planned.intent.Created = append(planned.intent.Created, c.created()...)
		planned.intent.Leftovers[dir], planned.intent.Renewed[dir] = api.Paths(c.leftovers), api.Paths(stale)
	}
	return planned, nil
}

// change plans one placement. It counts the paths that stay only because the snapshot may have left them out.
func (pl planner) change(ctx context.Context, p *placement) (c *change, doubtful int, err error) {
	c = &change{placement: p, occupant: pl.found.occupants[p.Part.Key], guarded: pl.found.guarded[p.Part.Key]}
	if c.blocker = blocker(p); c.blocker != "" && pl.protects(c) {
		return nil, 0, api.Errorf(api.CodeTargetHasWork, "%q is in the way of %q", c.blocker, p.path("")).WithHint("move it away")
	}
	if c.difference, err = compare(ctx, p, c.occupant); err != nil {
		return nil, 0, err
	}
	c.leftovers = slices.DeleteFunc(append(pl.unwanted(c), pl.abandoned(c)...), func(rel string) bool { return !pl.removable(p, rel) || c.leftOut(rel) })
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

// blocker returns the outermost thing that is no directory at a placement's directory or on the way to it, or "".
func blocker(p *placement) (found string) {
	for dir := p.path(""); dir != p.root.Name(); dir = filepath.Dir(dir) {
		if info, err := os.Lstat(dir); err == nil && !info.IsDir() {
			found = dir
		}
	}
	return found
}

// protects reports whether a change's blocker must stay. It may go if it is a worktree's pointer to its Git directory, if
// Git can bring it back, or if the restore may overwrite work and is in charge of the directory around it.
func (pl planner) protects(c *change) bool {
	outer := slices.DeleteFunc(slices.Clone(pl.placements), func(outer *placement) bool { return !paths.Within(filepath.Dir(c.blocker), outer.path("")) })
	tracked := slices.ContainsFunc(outer, func(outer *placement) bool {
		rel, _ := outer.relative(c.blocker)
		return pl.found.occupants[outer.Part.Key].tracksAll(outer.path(""), rel)
	})
	return len(outer) == 0 || c.guarded && !tracked && !pl.Image && filepath.Base(c.blocker) != ".git"
}

// created returns the outermost paths that a change makes where nothing is.
func (c *change) created() (created []api.Path) {
	fresh := map[string]bool{}
	for _, j := range c.jobs {
		fresh[j.rel] = j.fresh
		if j.fresh && (j.rel == "" || !fresh[strings.TrimSuffix(path.Dir(j.rel), ".")]) {
			created = append(created, api.Path(c.path(j.rel)))
		}
		for _, e := range j.write {
			if file := c.path(paths.Join(j.rel, e.Name)); !j.fresh && !paths.Exists(file) {
				created = append(created, api.Path(file))
			}
		}
	}
	return created
}

// abandoned returns what an unfinished restore of another snapshot may have written in a directory.
func (pl planner) abandoned(c *change) (rels []string) {
	if pl.earlier == nil || pl.earlier.Snapshot == pl.manifest.ID {
		return nil
	}
	created := map[string]bool{}
	for _, file := range api.Strings(pl.earlier.Created) {
		created[file] = true
		if rel, inside := c.relative(file); inside && rel != "" && paths.Exists(file) && c.top.Find(rel) == nil && pl.innermost(file) == c.placement {
			rels = append(rels, rel)
		}
	}
	for _, rel := range c.extras {
		for dir := c.path(rel); dir != "/" && !c.keptByGit(rel); dir = filepath.Dir(dir) {
			if created[dir] {
				rels = append(rels, rel)
			}
		}
	}
	return slices.DeleteFunc(rels, c.keptByGit)
}

// keptByGit reports whether a path is one of a Git directory's that no snapshot lists, and that stays.
func (c *change) keptByGit(rel string) bool {
	top, _, _ := strings.Cut(rel, "/")
	return c.Part.Kind != snapshot.Worktree && (top == "objects" || top == "lfs")
}

// innermost returns the placement that a path belongs to.
func (l *layout) innermost(path string) (found *placement) {
	for _, p := range l.placements {
		if paths.Within(path, p.path("")) {
			found = p
		}
	}
	return found
}

// unwanted returns the paths that the directory has and the snapshot lacks. What Git ignores there is not among them,
// nor is anything in a home or an extra root that is no repository.
func (pl planner) unwanted(c *change) (paths []string) {
	switch {
	case c.Part.Kind != snapshot.Worktree:
		return slices.DeleteFunc(slices.Clone(c.extras), func(rel string) bool {
			top, _, _ := strings.Cut(rel, "/")
			return c.keptByGit(rel) || (top == "modules" || top == "worktrees") && !pl.Force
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
	holds := func(dir string) bool { return paths.Within(dir, path) }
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
		} else if e := c.occupant.index.Find(rel); e != nil && e.Mode == gitops.ModeGitlink && paths.Exists(c.path(rel)) {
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
