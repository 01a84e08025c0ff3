package layout

import (
	"context"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/save/gitstate"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Listings returns the group's Git directories as gitstate takes them, the main one first. It has none without Git.
func (g Group) Listings() (listings []gitstate.Listing) {
	for _, p := range g.Parts {
		if p.Kind == snapshot.Worktree {
			continue
		}
		listing := listingOf(p.Path, p.Top.Dir)
		for _, worktree := range g.Parts {
			if worktree.GitDir == p.Path && listing.WorkTree == "" {
				listing.WorkTree = worktree.Path
			}
		}
		listings = append(listings, listing)
		if p.Path == g.Anchor.Path {
			listings[0], listings[len(listings)-1] = listing, listings[0]
		}
	}
	return listings
}

func listingOf(gitDir string, top *Dir) gitstate.Listing {
	listing := gitstate.Listing{GitDir: gitDir, Files: map[string]gitstate.Version{}}
	var add func(rel string, dir *Dir)
	add = func(rel string, dir *Dir) {
		for i := range dir.Entries {
			switch e := &dir.Entries[i]; {
			case e.Dir != nil && !e.Dir.Class.Top:
				add(paths.Join(rel, e.Name), e.Dir)
			case e.Kind() == unix.S_IFIFO && gitops.Reads(paths.Join(rel, e.Name)):
				listing.Pipe = paths.Join(rel, e.Name)
			case rel == "" && e.Name == "index":
				listing.Index = gitstate.Version{Status: e.Status, Touches: e.Touches}
			case e.Kind() == unix.S_IFREG:
				listing.Files[paths.Join(rel, e.Name)] = gitstate.Version{Status: e.Status, Touches: e.Touches}
			}
		}
	}
	add("", top)
	return listing
}

// Recheck looks at Git directories again, and reports whether Git's own files are still as listed.
func (d Disk) Recheck(ctx context.Context, listings []gitstate.Listing) (_ Disk, same bool, err error) {
	var marks []Mark
	for _, listing := range listings {
		marks = append(marks, Mark{listing.GitDir, tree.Deep})
	}
	now, _, err := d.update(ctx, marks)
	if err != nil {
		return d, false, err
	}
	for _, listing := range listings {
		e := now.Lookup(listing.GitDir)
		if e == nil || e.Dir == nil || !e.Dir.Class.Top {
			return now, false, nil
		}
		if !listingOf(listing.GitDir, e.Dir).SameState(listing) {
			return now, false, nil
		}
	}
	return now, true, nil
}

// Ignores asks Git which of some relative paths it ignores in a worktree.
type Ignores func(ctx context.Context, worktree Part, rels []string) (map[string]bool, error)

// Track tells the disk what each worktree's index holds, by the worktree's path. A directory that is left out is then
// entered for its tracked files. A cache that has some, and is not ignored, is no cache: Git would show a new file
// there as untracked work.
func (d Disk) Track(ctx context.Context, tracked map[string]*gitstate.Dir, ignores Ignores) (_ Disk, changed bool, err error) {
	next := d
	next.tracked, next.sources = tracked, map[string]bool{}
	suspects := map[Part][]string{}
	d.landmarks(func(path string, e *Entry) {
		if class := &e.Dir.Class; (class.Left == api.ReasonCache || class.source) && next.trackedAt(class.Part(), path) != nil {
			rel, _ := paths.Beneath(path, class.Part().Path)
			suspects[class.Part()] = append(suspects[class.Part()], rel)
		}
	})
	for part, rels := range suspects {
		ignored, err := ignores(ctx, part, rels)
		if err != nil {
			return d, false, err
		}
		for _, rel := range rels {
			next.sources[part.Path+"/"+rel] = !ignored[rel]
		}
	}
	var marks []Mark
	d.landmarks(func(path string, e *Entry) {
		class := &e.Dir.Class
		if class.source != next.sources[path] || class.narrow && class.tracked != next.trackedAt(class.Part(), path) {
			marks = append(marks, Mark{path, tree.Deep})
		}
	})
	if len(marks) == 0 {
		return next, false, nil
	}
	if next, _, err = next.update(ctx, marks); err != nil {
		return d, false, err
	}
	// What has come to light may be a cache with tracked files itself.
	next, _, err = next.Track(ctx, tracked, ignores)
	return next, true, err
}
