package layout

import (
	"path/filepath"
	"strings"
	"unique"

	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/save/budget"
	"github.com/tuck/tuck/sidecar/internal/save/content"
	"github.com/tuck/tuck/sidecar/internal/save/database"
	"github.com/tuck/tuck/sidecar/internal/save/gitstate"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Part is a worktree or a Git directory, less the parts inside it.
type Part struct {
	Kind snapshot.PartKind
	Path string
	// GitDir is a worktree's Git directory. It is empty for a directory that is in no repository.
	GitDir string
	Root   Root

	rules *exclude.Rules
	// home is set if home's rules for credentials hold here.
	home string
}

// Class is what a directory is to a snapshot. Its methods judge the files in it, by their absolute paths.
type Class struct {
	part unique.Handle[Part]
	// Top means that the directory is the top of its part.
	Top bool
	// Left is set for a cache, an exclusion or a credential. Rebuild makes a cache again.
	Left    api.Reason
	Rebuild string
	// Whole means that the directory is of use only with all of its files. InWhole holds there and beneath.
	Whole, InWhole bool

	// narrow means that only tracked and kept paths are mirrored: this is, or is inside, a directory that is left out.
	narrow  bool
	tracked *gitstate.Dir
	// changed is a cache's ctime. Nothing watches inside it, where the evidence for it may be.
	changed int64
	// source means that it looks like a cache, but has tracked files and is not ignored.
	source bool
	// plain means that it is in a repository of which Git cannot say what it tracks or ignores.
	plain bool
	// gitFiles is the nearest directory at or above this one that holds Git's own files, as a part or not.
	gitFiles string
}

// Part returns the part that the directory's entries belong to.
func (c *Class) Part() Part { return c.part.Value() }

func (p Part) place(path string) exclude.Place {
	rel, _ := paths.Beneath(path, string(p.Root.Path))
	return exclude.Place{Path: rel, InHome: p.Root.Kind == snapshot.Home}
}

// credential reports whether a path must not leave the VM.
func (p Part) credential(path string) bool {
	if rel, inHome := paths.Beneath(path, p.home); p.home != "" && inHome && p.rules.Credential(exclude.Place{Path: rel, InHome: true}) {
		return true
	}
	return p.rules.Credential(p.place(path))
}

// Forbids returns why the rules leave a file out, or "". Claude Code's config is saved less its [Class.Secrets].
func (c *Class) Forbids(path string, tracked bool) api.Reason {
	switch p := c.Part(); {
	case c.gitFiles == filepath.Dir(path) && strings.HasSuffix(path, "credentials"): // as `git credential-store` keeps them
		return api.ReasonCredential
	case p.Kind != snapshot.Worktree || tracked && p.Root.Kind != snapshot.Home:
	case p.credential(path) && (tracked || !exclude.IsClaudeConfig(path) || p.credential(filepath.Dir(path))):
		return api.ReasonCredential
	case !tracked && p.rules.Excluded(p.place(path)):
		return api.ReasonExcluded
	}
	return ""
}

// Rank returns the rank of a path that is not tracked. It is [budget.Unranked] if that depends on whether Git
// ignores it.
func (c *Class) Rank(path string) budget.Rank {
	switch p := c.Part(); {
	case p.Root.Kind == snapshot.Conversations:
		return budget.Agent
	case p.Kind != snapshot.Worktree || c.plain || filepath.Base(path) == ".git" || p.rules.Work(p.place(path)):
		return budget.Repository
	case p.Root.Kind == snapshot.Home && p.Path == string(p.Root.Path):
		return c.RankIgnored(path)
	case p.GitDir == "":
		return budget.Repository
	}
	return budget.Unranked
}

// RankIgnored returns the rank of a path that Git ignores.
func (c *Class) RankIgnored(path string) budget.Rank {
	if p := c.Part(); p.rules.AgentState(p.place(path)) {
		return budget.Agent
	}
	if main := database.Of(path); main != "" {
		path = main
	}
	return budget.OptionalRank(filepath.Base(path))
}

// Secrets returns what can be taken out of a file. Git's config files and logs lose theirs wherever they lie, unless
// they are tracked.
func (c *Class) Secrets(path string, tracked bool) content.Secrets {
	root, name := c.Part().Root, filepath.Base(path)
	switch {
	case tracked && root.Kind != snapshot.Home:
	case exclude.IsClaudeConfig(name):
		return content.InClaudeConfig
	case c.Part().rules.GitConfig(c.Part().place(path)):
		return content.InGitConfig
	case c.gitFiles != "":
		rel, _ := paths.Beneath(path, c.gitFiles)
		return content.SecretsInGitDir(rel)
	}
	return content.NoSecrets
}
