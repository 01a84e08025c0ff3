// Package layout says what each directory on the disk is to a snapshot: a root, a worktree, a Git directory, a cache.
//
// A [Disk] holds the statuses of the files in all the roots. It is immutable: a method that scans returns a new Disk. The
// package divides the roots into parts. A part is a worktree or a Git directory, without the parts that lie inside it.
package layout

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/save/gitstate"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// The mirror's types.
type (
	Dir   = tree.Dir[Class]
	Entry = tree.Entry[Class]
)

// Watcher follows the directories that are mirrored. Its methods are called from several goroutines.
type Watcher interface {
	// Follow comes before a directory is listed. If only is not nil, it says which of the entries matter.
	Follow(dir string, inode uint64, only func(name string) bool)
	// Ignore says that nothing beneath a directory matters. Forget says that it has gone.
	Ignore(dir, rebuild string)
	Forget(dir string)
}

// Settings say what to mirror.
type Settings struct {
	// Roots start with the workspace.
	Roots []snapshot.Root
	// Home may be empty. It is no root of its own when it is the workspace.
	Home string
	// Private are absolute paths that are never saved, nor reported.
	Private []string
	// Locate returns the rules as the machine's links and settings now place them, given its Git directories, and the
	// roots that hold only conversations.
	Locate  func(gitDirs []string) (*exclude.Rules, []snapshot.Root)
	Watcher Watcher
}

// Root is a directory that is mirrored from its top.
type Root struct {
	snapshot.Root
	// Host is set for a Git directory outside the other roots: it is the worktree that will hold it.
	Host string
}

// Disk is the roots as last seen.
type Disk struct {
	settings Settings
	roots    []Root
	tops     map[Root]Entry
	located  *exclude.Rules
	rules    map[Root]*exclude.Rules
	// gitDirs are the paths that worktrees name as Git directories. Unusable are those that Git cannot read, and why.
	gitDirs  map[string]bool
	unusable map[string]string
	// configured are the Git directories whose settings the rules have been located by.
	configured []string
	// tracked has each worktree's index. Sources are the paths that look like caches, but are not.
	tracked map[string]*gitstate.Dir
	sources map[string]bool
	// beside has every worktree that has been found beside the workspace.
	beside map[string]bool
}

// New returns a disk that has seen nothing.
func New(settings Settings) Disk {
	d := Disk{settings: settings}
	for _, root := range settings.Roots {
		d.roots = append(d.roots, Root{Root: root})
	}
	return d
}

// Mark is a path to look at.
type Mark struct {
	Path string
	Ask  tree.Ask
}

// Everything returns the marks that compare every root with the disk.
func (d Disk) Everything() (marks []Mark) {
	for _, root := range d.roots {
		marks = append(marks, Mark{string(root.Path), tree.Deep})
	}
	return marks
}

// Apply looks at the marked paths, and at what can change without a mark. It also returns the paths that had changed.
func (d Disk) Apply(ctx context.Context, marks []Mark) (Disk, []string, error) {
	d, _ = d.locate()
	d.unusable = maps.Clone(d.unusable)
	// A repository that was given up on gets another chance when something in it changes, or it moves.
	maps.DeleteFunc(d.unusable, func(gitDir, _ string) bool {
		return slices.ContainsFunc(marks, func(m Mark) bool {
			return m.Ask&tree.Touch != 0 && (paths.Within(m.Path, gitDir) || paths.Within(gitDir, m.Path))
		})
	})
	return d.update(ctx, slices.Concat(marks, d.unwatched()))
}

// locate brings the rules and the roots of conversations up to date. The next update applies them.
func (d Disk) locate() (_ Disk, changed bool) {
	located, conversations := d.settings.Locate(d.configured)
	changed = d.located == nil || !located.SameLocations(d.located)
	for _, root := range conversations {
		if _, err := os.Stat(string(root.Path)); err == nil && !slices.Contains(d.roots, Root{Root: root}) {
			d.roots, changed = append(slices.Clip(d.roots), Root{Root: root}), true
		}
	}
	if !changed {
		return d, false
	}
	rules := map[Root]*exclude.Rules{}
	for root, old := range d.rules {
		if rulesIn(located, root).SameIn(old) {
			rules[root] = old
		}
	}
	d.located, d.rules = located, rules
	return d, true
}

func rulesIn(located *exclude.Rules, root Root) *exclude.Rules {
	if root.Kind == snapshot.Conversations {
		return located.In(string(root.Path)).OnlyKept()
	}
	return located.In(string(root.Path))
}

// unwatched returns marks for the directories whose class rests on what no watch covers.
func (d Disk) unwatched() (marks []Mark) {
	d.landmarks(func(path string, e *Entry) {
		class := &e.Dir.Class
		if e.Dir.Unreadable || class.Top || e.Dir.Child(".git") != nil || class.Left == api.ReasonCache && class.changed != ctime(path) {
			marks = append(marks, Mark{Path: path})
		}
	})
	return marks
}

func ctime(path string) int64 {
	var st unix.Stat_t
	_ = unix.Lstat(path, &st) // what is gone has the time 0
	return st.Ctim.Nano()
}

func (d Disk) landmarks(visit func(path string, e *Entry)) {
	for _, root := range d.roots {
		top := d.tops[root]
		top.Landmarks(string(root.Path), visit)
	}
}

// update looks at the marked paths, then at the other names of the files that changed, for which no event comes.
func (d Disk) update(ctx context.Context, marks []Mark) (Disk, []string, error) {
	d, changes, err := d.updateRoots(ctx, marks)
	if err != nil || len(changes.Inodes) == 0 {
		return d, changes.Paths, err
	}
	marks = nil
	for root, top := range d.tops {
		for _, path := range top.NamesOf(string(root.Path), changes.Inodes) {
			marks = append(marks, Mark{Path: path})
		}
	}
	d, more, err := d.updateRoots(ctx, marks)
	return d, append(changes.Paths, more.Paths...), err
}

func (d Disk) updateRoots(ctx context.Context, marks []Mark) (Disk, tree.Changes, error) {
	asked, rules, tops := map[Root]*tree.Marks{}, map[Root]*exclude.Rules{}, map[Root]Entry{}
	for _, root := range d.roots {
		asked[root], rules[root] = &tree.Marks{}, d.rules[root]
		if rules[root] == nil {
			rules[root] = rulesIn(d.located, root)
		}
	}
	for _, mark := range marks {
		d.route(mark, func(root Root, rel string, ask tree.Ask) { asked[root].Add(rel, ask) })
	}
	all := tree.Changes{Inodes: map[uint64]bool{}}
	for _, root := range d.roots {
		top, changes, err := tree.Update(ctx, guide{&d, root, rules[root]}, string(root.Path), d.tops[root], asked[root])
		if err != nil {
			return d, tree.Changes{}, err
		}
		tops[root], all.Paths = top, append(all.Paths, changes.Paths...)
		maps.Copy(all.Inodes, changes.Inodes)
	}
	for root := range d.tops {
		if _, stays := tops[root]; !stays {
			d.settings.Watcher.Forget(string(root.Path))
		}
	}
	d.rules, d.tops = rules, tops
	return d, all, nil
}

// route passes on a mark, and those that follow from it.
func (d Disk) route(mark Mark, add func(root Root, rel string, ask tree.Ask)) {
	root, found := d.RootOf(mark.Path)
	if !found {
		return
	}
	rel, _ := paths.Beneath(mark.Path, string(root.Path))
	top := d.tops[root]
	above, _ := top.Nearest(strings.TrimSuffix(rel[:strings.LastIndexByte(rel, '/')+1], "/"))
	if above.Dir == nil || above.Dir.Class.Part().Kind == snapshot.Worktree || rel == "" && mark.Ask == 0 {
		add(root, rel, mark.Ask)
		// Whether a directory is a cache depends on what is beside it.
		for _, name := range d.located.Vouches(filepath.Base(rel)) {
			add(root, strings.TrimSuffix(rel, filepath.Base(rel))+name, 0)
		}
		return
	}
	// Git changes several files as one step, so its directory is always looked at whole.
	gitDir := above.Dir.Class.Part().Path
	if inner, _ := paths.Beneath(mark.Path, gitDir); inGitDir(inner) {
		add(root, rel, mark.Ask)
		if outer, _ := paths.Beneath(gitDir, string(root.Path)); mark.Ask != 0 && inner != "index" {
			add(root, outer, tree.Deep)
		}
	}
}

// RootOf returns the innermost root that holds a path.
func (d Disk) RootOf(path string) (best Root, found bool) {
	for _, root := range d.roots {
		if paths.Within(path, string(root.Path)) && len(root.Path) > len(best.Path) {
			best, found = root, true
		}
	}
	return best, found
}

// Lookup returns the entry at a path, or nil.
func (d Disk) Lookup(path string) *Entry {
	root, _ := d.RootOf(path)
	rel, _ := paths.Beneath(path, string(root.Path))
	top := d.tops[root]
	if e, rest := top.Nearest(rel); rest == "" && e.Mode != 0 {
		return e
	}
	return nil
}

// Covers reports whether a file at a path is mirrored, or would be.
func (d Disk) Covers(path string) bool {
	root, found := d.RootOf(path)
	rel, _ := paths.Beneath(path, string(root.Path))
	top := d.tops[root]
	e, rest := top.Nearest(rel)
	return found && (rest == "" || e.Dir != nil && !e.Dir.Class.narrow) && !slices.ContainsFunc(d.settings.Private, func(dir string) bool { return paths.Within(path, dir) })
}

// Roots returns the roots that a manifest lists: those of the settings, then the worktrees beside the workspace.
func (d Disk) Roots() (roots []snapshot.Root) {
	for _, root := range d.roots {
		if root.Host == "" {
			roots = append(roots, root.Root)
		}
	}
	return roots
}

// Paths returns the top of every mirror.
func (d Disk) Paths() (paths []string) {
	for _, root := range d.roots {
		paths = append(paths, string(root.Path))
	}
	return paths
}

// Caches returns the directories that are left out as caches, by their names in reports.
func (d Disk) Caches() (caches []api.Skip) {
	d.landmarks(func(path string, e *Entry) {
		if class := &e.Dir.Class; class.Left == api.ReasonCache {
			rel, _ := paths.Beneath(path, string(class.Part().Root.Path))
			caches = append(caches, api.Skip{Path: class.Part().Root.Name(rel), Reason: class.Left, Tier: api.TierNever, Rebuild: class.Rebuild})
		}
	})
	return caches
}

// CacheDirs returns the absolute paths of the caches that lie in no other.
func (d Disk) CacheDirs() (dirs []string) {
	d.landmarks(func(path string, e *Entry) {
		if e.Dir.Class.Left == api.ReasonCache && (len(dirs) == 0 || !paths.Within(path, dirs[len(dirs)-1])) {
			dirs = append(dirs, path)
		}
	})
	return dirs
}

// Kept returns those of [exclude.Machine.Kept] that are on the disk.
func (d Disk) Kept() (kept []snapshot.Location) {
	roots := d.Roots()
	for _, path := range d.located.KeptPaths() {
		if root, _ := d.RootOf(path); d.Lookup(path) != nil && root.Host == "" && path != string(root.Path) {
			kept = append(kept, snapshot.Location{Root: slices.Index(roots, root.Root), Path: api.Path(path[len(root.Path)+1:])})
		}
	}
	return kept
}

// LinkedFiles returns a mark for each file that has other names.
func (d Disk) LinkedFiles() (marks []Mark) {
	for _, root := range d.roots {
		top := d.tops[root]
		top.EachLinked(string(root.Path), func(path string) { marks = append(marks, Mark{Path: path}) })
	}
	return marks
}
