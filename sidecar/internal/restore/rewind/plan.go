package rewind

import (
	"context"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/save/database"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// change turns what is at a path into something else. Either node may be nil. If both are directories, only the mode
// changes.
type change struct {
	path     string
	from, to *node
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
	from, to *side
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
	return p.compare(ctx, pair{change: change{path: path, from: p.from.top(path), to: p.to.top(path)}, unseen: p.to.vague()})
}

func (p *planner) compare(ctx context.Context, at pair) error {
	if at.to.isGitDir() || at.from.isGitDir() {
		at.git, at.gitDir, at.gitDirStays = true, at.path, at.from.isGitDir()
	}
	chosen := p.isChosen(at.path) || filepath.Base(at.path) == tempName
	switch {
	case !chosen && !p.leadsToChosen(at.path), len(p.chosen) > 0 && (at.git || filepath.Base(at.path) == ".git"):
		return nil
	case at.from.isGitDir() && !at.to.isDir():
		p.removeGitDir(at)
		return nil
	case at.from.isDir() || at.to.isDir():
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
	if at.unseen || !p.from.RecoveryPoint || at.from.part.Repo.Truncated {
		p.kept = append(p.kept, at.path)
		return
	}
	p.changes = append(p.changes, at.change)
}

func (p *planner) sameFile(ctx context.Context, at pair) (bool, error) {
	from, to := at.from, at.to
	if from == nil || to == nil {
		return from == to, nil
	}
	if from.Kind != to.Kind || from.ID != to.ID || from.Form != to.Form || from.Perm != to.Perm && to.Kind != fs.ModeSymlink ||
		from.Mtime != nil && to.Mtime != nil && !from.SameAttributes(to.Entry) {
		return false, nil
	}
	// Link numbers are those of inodes, which a rewind or a wake changes.
	fromNames, err := p.from.namesOf(ctx, from)
	if err != nil {
		return false, err
	}
	toNames, err := p.to.namesOf(ctx, to)
	return slices.Equal(fromNames, toNames), err
}

// add plans a change, unless it would destroy something that the snapshot of the present lacks.
func (p *planner) add(at pair) (added bool) {
	switch {
	case at.to == nil && at.unseen:
		if p.to.vague() {
			p.kept = append(p.kept, at.path)
		}
		return false
	case !at.fresh && !undoable(at.change, p.saved):
		p.kept = append(p.kept, at.path)
		return false
	}
	p.changes = append(p.changes, at.change)
	return true
}

// compareDirs plans for a path that is a directory on either side.
func (p *planner) compareDirs(ctx context.Context, at pair, chosen bool) error {
	switch from, to := at.from, at.to; {
	case from.isDir() && to.isDir():
		if chosen && from.Perm != to.Perm && to.part != nil && from.part != nil {
			p.changes = append(p.changes, at.change)
		}
		if p.sameBeneath(at) {
			return nil
		}
	case !chosen && from.isDir(): // it holds what was chosen, and stays
	case !chosen && from != nil:
		p.kept = append(p.kept, at.path)
		return nil
	case !p.add(at):
		if !from.isDir() {
			return nil
		}
	case to.isDir():
		at.fresh = at.fresh || from != nil
	}
	return p.compareChildren(ctx, at)
}

func (p *planner) sameBeneath(at pair) bool {
	from, to := at.from, at.to
	return from.ID == to.ID && from.Notes == to.Notes && from.part != nil && to.part != nil && from.part.Umask == to.part.Umask &&
		len(p.from.towardParts(at.path))+len(p.to.towardParts(at.path)) == 0
}

func (p *planner) compareChildren(ctx context.Context, dir pair) error {
	from, err := p.from.list(ctx, dir.path, dir.from)
	if err != nil {
		return err
	}
	to, err := p.to.list(ctx, dir.path, dir.to)
	if err != nil {
		return err
	}
	names := slices.AppendSeq(slices.AppendSeq(slices.Collect(maps.Keys(from.nodes)), maps.Keys(to.nodes)), maps.Keys(from.omitted))
	names = slices.AppendSeq(names, maps.Keys(to.omitted))
	slices.Sort(names)
	_, p.wholeDirs[dir.path] = exclude.Whole(dir.path, names)
	for _, name := range slices.Compact(names) {
		at := dir
		at.path, at.from, at.to = dir.path+"/"+name, from.nodes[name], to.nodes[name]
		if p.spared(at.path) || at.git && staysInGitDir(at) || p.omitted(&at, from.omitted[name], to.omitted[name]) {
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
func (p *planner) omitted(at *pair, from, to api.Reason) (stays bool) {
	if from == "" && to == "" {
		return false
	}
	if main := database.Of(at.path); main != "" && isDatabase(main) { // it shares its database's fate
		return at.from == nil && at.to == nil
	}
	surprise := from == "" && !snapshot.ByRule(to) || to == "" && (!snapshot.ByRule(from) || at.to != nil && !at.to.isDir())
	if surprise && p.isChosen(at.path) {
		p.kept = append(p.kept, at.path)
	}
	at.unseen = at.unseen || to != ""
	dirOrAbsent := func(n *node) bool { return n == nil || n.isDir() }
	return !dirOrAbsent(at.from) || !dirOrAbsent(at.to) || at.from == nil && at.to == nil
}

// files returns what became of each file that is not Git's own, by its path.
func files(changes []change) (kinds map[string]string, git bool) {
	kinds = map[string]string{}
	for _, c := range changes {
		was, is := c.from != nil && !c.from.isDir(), c.to != nil && !c.to.isDir()
		switch {
		case c.git:
			git = true
		case was && is:
			kinds[c.path] = "modified"
		case was:
			kinds[c.path] = "deleted"
		case is:
			kinds[c.path] = "added"
		}
	}
	return kinds, git
}

// rewound reports whether a repository has a part in a root that goes back.
func rewound(m *snapshot.Manifest, r *snapshot.Repository) bool {
	return slices.ContainsFunc(r.Parts, func(p snapshot.Part) bool { return !m.Roots[p.At.Root].InHome() })
}
