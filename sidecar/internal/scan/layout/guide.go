package layout

import (
	"io"
	"path/filepath"
	"slices"
	"strings"
	"unique"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/save/content"
	"github.com/tuck/tuck/sidecar/internal/save/gitstate"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// guide steers the mirror of one root.
type guide struct {
	*Disk
	root  Root
	rules *exclude.Rules
}

// Classify implements [tree.Guide].
func (g guide) Classify(parent *Class, path string) (class Class, enter bool) {
	switch {
	case parent == nil && g.root.Kind == snapshot.Conversations:
		class = g.top(snapshot.Worktree, path, "")
		class.narrow = true
		return class, true
	case parent == nil && g.root.Host == "":
		return g.top(snapshot.Worktree, path, g.usableGitDir(path)), true
	case parent == nil, g.namedGitDir(parent, path) && gitops.IsGitDir(path) && g.usable(path):
		if gitops.CommonDir(path) != path {
			return g.top(snapshot.LinkedDir, path, ""), true
		}
		return g.top(snapshot.CommonDir, path, ""), true
	}
	class = Class{part: parent.part, InWhole: parent.InWhole, plain: g.inUnusable(path), gitFiles: parent.gitFiles}
	if parent.Part().Kind == snapshot.Worktree {
		g.applyRules(&class, parent, path)
	}
	if class.Left == "" && evidence(path).Inside(".git") {
		if gitDir := g.usableGitDir(path); gitDir != "" {
			return g.top(snapshot.Worktree, path, gitDir), true
		}
	}
	if class.narrow {
		class.tracked = g.trackedAt(class.Part(), path)
	}
	_, keptBeneath := g.rules.Kept(class.Part().place(path))
	return class, class.Left == "" || class.Left != api.ReasonCredential && (keptBeneath || class.tracked != nil)
}

func (d *Disk) trackedAt(part Part, path string) *gitstate.Dir {
	rel, _ := paths.Beneath(path, part.Path)
	return d.tracked[part.Path].At(rel)
}

func (g guide) top(kind snapshot.PartKind, path, gitDir string) Class {
	part := Part{Kind: kind, Path: path, GitDir: gitDir, Root: g.root, rules: g.rules}
	// Home's rules hold in the other roots inside it too, but for a workspace beneath it, which is work wherever it lies.
	if g.root.Kind == snapshot.Extra && !g.root.Beside || string(g.root.Path) == g.settings.Home {
		part.home = g.settings.Home
	}
	class := Class{part: unique.Make(part), Top: true, plain: g.inUnusable(path) && gitDir == ""}
	if kind != snapshot.Worktree {
		class.gitFiles = path
	}
	return class
}

// namedGitDir reports whether a directory is where a Git directory is expected.
func (g guide) namedGitDir(parent *Class, path string) bool {
	outer := parent.Part()
	rel, _ := paths.Beneath(path, outer.Path)
	nested := outer.Kind != snapshot.Worktree && (strings.HasPrefix(rel, "modules/") || strings.HasPrefix(rel, "worktrees/"))
	return nested || g.gitDirs[path] || filepath.Base(path) == ".git"
}

// applyRules judges a directory in a worktree.
func (g guide) applyRules(class, parent *Class, path string) {
	part := class.Part()
	place := part.place(path)
	kept, _ := g.rules.Kept(place)
	switch {
	case part.credential(path):
		class.Left, class.narrow = api.ReasonCredential, true
	case parent.narrow:
		class.narrow = !kept
	case g.rules.Excluded(place):
		class.Left, class.narrow = api.ReasonExcluded, true
	case g.sources[path]:
		class.source = true
	case !class.plain && !class.InWhole:
		changed := ctime(path) // before the evidence, so that a change to that is noticed
		rebuild, isCache := g.rules.Cache(place, evidence(path))
		if !isCache && !kept && g.root.Kind == snapshot.Workspace && string(g.root.Path) == g.settings.Home {
			rebuild, isCache = g.rules.Cache(exclude.Place{Path: place.Path, InHome: true}, evidence(path))
		}
		if isCache {
			class.Left, class.narrow, class.Rebuild, class.changed = api.ReasonCache, true, rebuild, changed
		}
	}
}

// Refine implements [tree.Guide].
func (g guide) Refine(class Class, path string, names []string) (refined Class, notable bool) {
	if filepath.Base(path) == ".git" || slices.Contains(names, "HEAD") && slices.Contains(names, "refs") {
		class.gitFiles = path
	}
	if !class.Top && !class.narrow && !class.InWhole && !class.plain && class.gitFiles == "" {
		_, class.Whole = exclude.Whole(path, names)
		class.InWhole = class.Whole
	}
	return class, class.Top || class.Left != "" || class.source || slices.Contains(names, ".git")
}

// Wants implements [tree.Guide].
func (g guide) Wants(class *Class, path string, st *unix.Stat_t) bool {
	if g.foreign(path) {
		return false
	}
	if class.narrow {
		return class.needs(path)
	}
	if class.gitFiles != "" && class.Part().Kind != snapshot.Worktree {
		rel, _ := paths.Beneath(path, class.Part().Path)
		return inGitDir(rel) && (g.root.Host == "" || st.Mode&unix.S_IFMT != unix.S_IFDIR || g.belongsToHost(path))
	}
	// An empty file system's own directory is root's, and a restore's is never work.
	rel, _ := paths.Beneath(path, string(g.root.Path))
	return rel != snapshot.Unfinished && (rel != "lost+found" || st.Uid != 0 || st.Mode&0o777 != 0o700)
}

// inGitDir reports whether a path in a Git directory is mirrored. The index is, though it is not saved as a file.
func inGitDir(rel string) bool { return rel == "index" || !gitops.Transient(rel) }

// needs reports whether a path in a narrow directory is tracked or kept, or leads to one that is.
func (c *Class) needs(path string) bool {
	part, name := c.Part(), filepath.Base(path)
	_, kept := part.rules.Kept(part.place(path))
	return kept || c.tracked.File(name) != nil || c.tracked.Dir(name) != nil
}

// Entering implements [tree.Guide].
func (g guide) Entering(class Class, path string, inode uint64) {
	var only func(name string) bool
	if class.narrow {
		only = func(name string) bool { return class.needs(path + "/" + name) }
	}
	g.settings.Watcher.Follow(path, inode, only)
}

// Left implements [tree.Guide].
func (g guide) Left(class Class, path string, gone bool) {
	switch root, _ := g.RootOf(path); {
	case !gone:
		g.settings.Watcher.Ignore(path, class.Rebuild)
	case root == g.root: // otherwise it has become a root of its own
		g.settings.Watcher.Forget(path)
	}
}

// foreign reports whether a path is left to another root, or to no one.
func (d *Disk) foreign(path string) bool {
	return slices.Contains(d.settings.Private, path) || slices.ContainsFunc(d.roots, func(r Root) bool { return string(r.Path) == path })
}

// belongsToHost reports whether a directory in a Git directory outside the roots is saved with it. Other worktrees'
// files are not, nor are the main worktree's submodules when the host is a linked one.
func (g guide) belongsToHost(path string) bool {
	if path == string(g.root.Path)+"/modules" {
		gitDir, _ := gitops.GitDirOf(g.root.Host)
		return gitDir == string(g.root.Path)
	}
	return !evidence(path).Inside(".git")
}

// usableGitDir returns the Git directory of the worktree at dir, or "".
func (d *Disk) usableGitDir(dir string) string {
	if gitDir, ok := gitops.GitDirOf(dir); ok && d.usable(gitDir) {
		return gitDir
	}
	return ""
}

func (d *Disk) usable(gitDir string) bool {
	return len(d.unusable) == 0 || d.unusable[gitops.CommonDir(gitDir)] == ""
}

func (d *Disk) inUnusable(path string) bool {
	for gitDir := range d.unusable {
		if paths.Within(path, strings.TrimSuffix(gitDir, "/.git")) {
			return true
		}
	}
	return false
}

// evidence looks in and around the directory at this path.
type evidence string

func (e evidence) Inside(name string) bool { return paths.Exists(string(e) + "/" + name) }

func (e evidence) Beside(name string) bool { return paths.Exists(filepath.Dir(string(e)) + "/" + name) }

func (e evidence) CacheTag() bool {
	const signature = "Signature: 8a477f597d28d172789f06886806bc55"
	f, err := content.Open(string(e) + "/CACHEDIR.TAG")
	if err != nil {
		return false
	}
	defer f.Close()
	start := make([]byte, len(signature))
	_, err = io.ReadFull(f, start)
	return err == nil && string(start) == signature
}
