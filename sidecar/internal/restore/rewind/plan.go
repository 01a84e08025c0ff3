package rewind

import (
	"context"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/save/database"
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
	// kept are the paths that would change, but for something that a snapshot does not hold.
	kept []string
}

// planner compares the snapshot of the present with the one to go back to.
type planner struct {
	mirror.Comparison
	// chosen, if not empty, are the only paths that go back.
	chosen []string
	// spared selects the paths that never change.
	spared func(path string) bool
	// saved is when the save of the present began.
	saved time.Time
	// wholeDirs are the directories met so far that only work with all of their files.
	wholeDirs map[string]bool
	plan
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
func (p *planner) isChosen(path string) bool {
	return len(p.chosen) == 0 || slices.ContainsFunc(p.chosen, func(chosen string) bool {
		return paths.Within(path, chosen) || database.Of(path) == chosen && isDatabase(chosen)
	})
}

func (p *planner) leadsToChosen(path string) bool {
	return slices.ContainsFunc(p.chosen, func(chosen string) bool { return paths.Within(chosen, path) })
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
	case !chosen && !p.leadsToChosen(at.Path), len(p.chosen) > 0 && (at.git || filepath.Base(at.Path) == ".git"):
		return nil
	case at.From.IsGitDir() && !at.To.IsDir():
		p.removeGitDir(at)
		return nil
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

// removeGitDir takes the objects along, so the snapshot of the present must hold all of the repository.
func (p *planner) removeGitDir(at pair) {
	if at.unseen || !p.From.RecoveryPoint || at.From.Part.Repo.Truncated {
		p.kept = append(p.kept, at.Path)
		return
	}
	p.changes = append(p.changes, at.change)
}

func (p *planner) sameFile(ctx context.Context, at pair) (bool, error) {
	from, to := at.From, at.To
	if from == nil || to == nil {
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
			p.kept = append(p.kept, at.Path)
		}
		return false
	case !at.fresh && !undoable(at.change, p.saved):
		p.kept = append(p.kept, at.Path)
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
		p.kept = append(p.kept, at.Path)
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
		if at.Pair = child; p.spared(at.Path) || at.git && staysInGitDir(at) || p.omitted(&at) {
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
		p.kept = append(p.kept, at.Path)
	}
	at.unseen = at.unseen || to != ""
	dirOrAbsent := func(n *mirror.Node) bool { return n == nil || n.IsDir() }
	return !dirOrAbsent(at.From) || !dirOrAbsent(at.To) || at.From == nil && at.To == nil
}

// files returns what became of each file that is not Git's own, by its path.
func files(changes []change) (kinds map[string]string, git bool) {
	kinds = map[string]string{}
	for _, c := range changes {
		if git = git || c.git; !c.git && c.Kind() != "" {
			kinds[c.Path] = c.Kind()
		}
	}
	return kinds, git
}

// rewound reports whether a repository has a part in a root that goes back.
func rewound(m *snapshot.Manifest, r *snapshot.Repository) bool {
	return slices.ContainsFunc(r.Parts, func(p snapshot.Part) bool { return !m.Roots[p.At.Root].InHome() })
}
