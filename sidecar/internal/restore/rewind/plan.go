package rewind

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/save/database"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// change turns what is at a path into something else. Either node may be nil. If both are directories, only the mode
// changes.
type change struct {
	mirror.Pair
	// git means that the path is, or lies in, a Git directory.
	git bool
}

// plan is what a rewind has to do. Making it changes nothing.
type plan struct {
	// changes has each directory before what is in it.
	changes []change
	// kept says, of each path that should go back and cannot, why not.
	kept map[string]string
	// credentials are the files that no snapshot holds in the Git directories that are removed or made, with those directories.
	credentials map[string]string
}

const (
	reasonInUse   = "a process has it open; stop that, and rewind again"
	reasonChanged = "it is no longer as it was just saved"
	reasonUnnamed = "the earlier snapshot does not name all that it left out"
)

func (p *plan) keep(path, why string) { p.kept[path] = cmp.Or(p.kept[path], why) }

// planner compares the snapshot of the present with the tree to go back to.
type planner struct {
	mirror.Comparison
	Options
	// spared selects the paths that never change.
	spared func(path string) bool
	// wholeDirs are the directories met so far that only work with all of their files.
	wholeDirs map[string]bool
	// vanished means that something which the target had no room for is no longer in its place.
	vanished bool
	*plan
}

// pair is one path on both sides.
type pair struct {
	change
	// gitDir is the Git directory that the path lies in, and gitDirStays means that the present has it too.
	gitDir      string
	gitDirStays bool
	// unseen means that the target may have left the path out, so that its absence there says nothing.
	unseen bool
	// fresh means that nothing is at the path once the changes above it are made.
	fresh bool
}

// isChosen takes a database's logs along with it.
func (o Options) isChosen(path string) bool {
	return len(o.Paths) == 0 || slices.ContainsFunc(o.Paths, func(chosen string) bool {
		return paths.Within(path, chosen) || database.Of(path) == chosen && isDatabase(chosen)
	})
}

func (o Options) leadsToChosen(path string) bool {
	return slices.ContainsFunc(o.Paths, func(chosen string) bool { return paths.Within(chosen, path) })
}

// compareAt plans for the part at a path, and all beneath it.
func (p *planner) compareAt(ctx context.Context, path string) error {
	return p.compare(ctx, pair{change: change{Pair: p.At(path)}, unseen: p.To.Vague()})
}

func (p *planner) compare(ctx context.Context, at pair) error {
	if at.To.IsGitDir() || at.From.IsGitDir() {
		at.git, at.gitDir, at.gitDirStays = true, at.Path, at.From.IsGitDir()
	}
	chosen := p.isChosen(at.Path) || filepath.Base(at.Path) == tempName
	switch {
	case !chosen && !p.leadsToChosen(at.Path), len(p.Paths) > 0 && (at.git || filepath.Base(at.Path) == ".git"):
		return nil
	case at.From.IsGitDir() && !at.To.IsDir():
		return p.removeGitDir(ctx, at)
	case at.From.IsDir() || at.To.IsDir():
		return p.compareDirs(ctx, at, chosen)
	case !chosen:
		return nil
	}
	same, err := p.sameFile(ctx, at)
	if err == nil && !same {
		p.add(at)
	}
	return err
}

// removeGitDir takes the objects along, so the snapshot of the present must hold all of the repository but its credentials.
func (p *planner) removeGitDir(ctx context.Context, at pair) error {
	whole := !at.unseen && p.From.RecoveryPoint && !at.From.Part.Repo.Truncated
	credentials := map[string]string{}
	err := p.Walk(ctx, mirror.Pair{Path: at.Path, From: at.From}, func(inner mirror.Pair) {
		if inner.FromOmitted == api.ReasonCredential {
			credentials[inner.Path] = at.Path
		} else {
			whole = whole && (inner.FromOmitted == "" || inner.FromOmitted == api.ReasonSpecial)
		}
	})
	if !whole {
		p.keep(at.Path, "a snapshot lacks some of this repository, so removing it could not be undone")
		return err
	}
	p.changes = append(p.changes, at.change)
	maps.Copy(p.credentials, credentials)
	return err
}

func (p *planner) sameFile(ctx context.Context, at pair) (bool, error) {
	from, to := at.From, at.To
	if from == nil || to == nil || from == to {
		return from == to, nil
	}
	if from.Kind != to.Kind || from.ID != to.ID || from.Form != to.Form || from.Perm != to.Perm && to.Kind != fs.ModeSymlink ||
		from.Mtime != nil && to.Mtime != nil && !from.SameAttributes(to.Entry) {
		return false, nil
	}
	// Link numbers are those of inodes, which a rewind or a wake changes.
	fromNames, err := p.From.NamesOf(ctx, from)
	if err != nil {
		return false, err
	}
	toNames, err := p.To.NamesOf(ctx, to)
	return slices.Equal(fromNames, toNames), err
}

// add plans a change, unless it would destroy something that the snapshot of the present lacks.
func (p *planner) add(at pair) (added bool) {
	switch {
	case at.To == nil && at.unseen:
		if p.To.Vague() {
			p.keep(at.Path, reasonUnnamed)
		}
		return false
	case !at.fresh && !undoable(at.change, p.Saved):
		p.keep(at.Path, reasonChanged)
		return false
	}
	p.changes = append(p.changes, at.change)
	return true
}

// compareDirs plans for a path that is a directory on either side.
func (p *planner) compareDirs(ctx context.Context, at pair, chosen bool) error {
	switch from, to := at.From, at.To; {
	case from.IsDir() && to.IsDir():
		if chosen && from.Perm != to.Perm && to.Part != nil && from.Part != nil {
			p.changes = append(p.changes, at.change)
		}
	case !chosen && from.IsDir(): // it holds what was chosen, and stays
	case !chosen && from != nil:
		p.keep(at.Path, "it is a file now, and was not among the paths")
		return nil
	case !p.add(at):
		if !from.IsDir() {
			return nil
		}
	case to.IsDir():
		at.fresh = at.fresh || from != nil
	}
	return p.compareChildren(ctx, at)
}

func (p *planner) compareChildren(ctx context.Context, dir pair) error {
	children, err := p.Children(ctx, dir.Pair)
	if err != nil {
		return err
	}
	names := make([]string, len(children))
	for i, child := range children {
		names[i] = filepath.Base(child.Path)
	}
	_, p.wholeDirs[dir.Path] = exclude.Whole(dir.Path, names)
	for _, child := range children {
		at := dir
		if at.Pair = child; p.spared(at.Path) || at.git && p.staysInGitDir(at) || p.omitted(&at) {
			continue
		}
		if err := p.compare(ctx, at); err != nil {
			return err
		}
	}
	return nil
}

// omitted reports whether a path stays because a snapshot left it out. Of a directory that was left out a snapshot may
// still hold some files, such as the tracked ones in a cache, and those do go back.
func (p *planner) omitted(at *pair) (stays bool) {
	from, to := at.FromOmitted, at.ToOmitted
	if from == "" && to == "" {
		return false
	}
	if main := database.Of(at.Path); main != "" && isDatabase(main) { // it shares its database's fate
		return at.From == nil && at.To == nil
	}
	surprise := from == "" && !snapshot.ByRule(to) || to == "" && (!snapshot.ByRule(from) || at.To != nil && !at.To.IsDir())
	if surprise && p.isChosen(at.Path) {
		p.keep(at.Path, leftOut(from, to))
	}
	if gone := at.From == nil && from == ""; gone && at.git && to == api.ReasonCredential {
		p.credentials[at.Path] = at.gitDir
	} else if gone && !snapshot.ByRule(to) {
		p.vanished = true
	}
	at.unseen = at.unseen || to != ""
	dirOrAbsent := func(n *mirror.Node) bool { return n == nil || n.IsDir() }
	return !dirOrAbsent(at.From) || !dirOrAbsent(at.To) || at.From == nil && at.To == nil
}

// leftOut words why a path cannot go back that the present's snapshot, or the earlier one, left out.
func leftOut(now, then api.Reason) string {
	if then != "" {
		return fmt.Sprintf("the earlier snapshot left it out (%s)", strings.ReplaceAll(string(then), "_", " "))
	}
	return fmt.Sprintf("it is not saved as it is now (%s), so replacing it could not be undone", strings.ReplaceAll(string(now), "_", " "))
}

// keepRenamed takes out of the plan the removal of files that are older than the target, and whose bytes come back nowhere. They
// may be what the target had no room for, under a new name.
func (p *planner) keepRenamed(since time.Time) {
	returning := map[gitops.ID]bool{}
	for _, c := range p.changes {
		if c.To != nil {
			returning[c.To.ID] = true
		}
	}
	p.changes = slices.DeleteFunc(p.changes, func(c change) bool {
		if c.git || c.To != nil || !isFile(c.From) || returning[c.From.ID] {
			return false
		}
		times, _ := tree.TimesOf(c.Path)
		renamed := times.Mtime < since.UnixNano() || times.Born != 0 && times.Born < since.UnixNano()
		if renamed {
			p.keep(c.Path, "it may be the new name of data that the earlier snapshot had no room for")
		}
		return renamed
	})
}

// rewound reports whether a repository has a part in a root that goes back.
func rewound(m *snapshot.Manifest, r *snapshot.Repository) bool {
	return slices.ContainsFunc(r.Parts, func(p snapshot.Part) bool { return !m.Roots[p.At.Root].InHome() })
}
