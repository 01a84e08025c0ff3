// Package exclude says which paths are caches, credentials or an agent's state, and which directories only work whole.
//
// It does no I/O of its own: it sees the disk through an [Evidence] or a [Machine].
// Paths are slash-separated, relative to their root, and may hold any bytes. A false cache is lost
// work, so outside a fixed list of places in home a name alone never makes one. No setting lets a credential through.
package exclude

import (
	"fmt"
	"slices"
	"strings"
)

// CacheRule declares the directories that match Pattern to be caches, which the command Rebuild makes again.
type CacheRule struct{ Pattern, Rebuild string }

// Config adds to the built-in rules. Patterns are doublestar globs: relative to home if they start with "~/",
// and otherwise to the workspace or an extra root. An Exclude pattern with no slash matches at any depth.
type Config struct {
	Caches []CacheRule
	// Keep overrides cache rules. Exclude leaves paths out. AgentState adds transcripts and session databases.
	Keep, Exclude, AgentState []string
	// Moves take effect through [Rules.Locate].
	Moves []Move
}

// Place is a path within a root.
type Place struct {
	Path string
	// InHome means that Path is relative to home.
	InHome bool
}

// Rules answers questions about places. It is safe for concurrent use.
type Rules struct {
	caches               []userCache
	keep, exclude, agent patterns
	moves                []Move
	// locations is set by Locate. In sets inRoot to the aliases that bear on one root, with paths relative to it.
	locations locations
	inRoot    []alias
	// keptInRoot is true for each of [Machine.Kept] in that root, and false for the directories above them.
	keptInRoot map[string]bool
	onlyKept   bool
}

type userCache struct {
	pattern
	rebuild string
}

// New checks the patterns in cfg, and returns the built-in rules with them added.
func New(cfg Config) (*Rules, error) {
	r := Rules{moves: cfg.Moves}
	for _, rule := range cfg.Caches {
		p, err := parsePattern(rule.Pattern)
		if err != nil {
			return nil, fmt.Errorf("read cache rules: %w", err)
		}
		r.caches = append(r.caches, userCache{p, rule.Rebuild})
	}
	var err error
	if r.keep, err = parsePatterns(cfg.Keep); err != nil {
		return nil, fmt.Errorf("read keep rules: %w", err)
	}
	if r.exclude, err = parsePatterns(atAnyDepth(cfg.Exclude)); err != nil {
		return nil, fmt.Errorf("read exclude rules: %w", err)
	}
	if r.agent, err = parsePatterns(cfg.AgentState); err != nil {
		return nil, fmt.Errorf("read agent state rules: %w", err)
	}
	return &r, nil
}

// Kept reports whether p is saved even if it lies in a cache, and whether something beneath p may be. That holds for
// what a Keep pattern covers, for [Rules.Work], and for agent state that has been moved.
func (r *Rules) Kept(p Place) (self, beneath bool) {
	if r.keep.cover(p) {
		return true, true
	}
	_, above := r.keptInRoot[p.Path]
	if r.onlyKept {
		return r.Work(p), r.Work(p) || above
	}
	self = r.Work(p) || r.moved(p, agentState)
	beneath = self || above || workInCaches[base(p.Path)] != nil || r.movedBeneath(p, agentState)
	if beneath && r.Excluded(p) {
		self, beneath = false, false
	}
	return self, beneath || r.keep.reachBeneath(p)
}

// Excluded reports whether an Exclude pattern matches p or a parent of it.
func (r *Rules) Excluded(p Place) bool { return r.exclude.cover(p) }

// AgentState reports whether p is, or lies beneath, an agent's transcripts or session databases.
func (r *Rules) AgentState(p Place) bool {
	return p.InHome && agentState.covers(p.Path) || r.moved(p, agentState) || r.agent.cover(p)
}

// Credential reports whether p is, or lies beneath, something that must not leave the VM.
func (r *Rules) Credential(p Place) bool {
	if name := base(p.Path); name == ".git-credentials" || name == ".netrc" {
		return true
	}
	return p.InHome && credentials.covers(p.Path) || r.moved(p, credentials) || agentLogin(p.Path)
}

// GitConfig reports whether p is a file of Git's settings outside a Git directory: by its name, or because the user's
// own leads there.
func (r *Rules) GitConfig(p Place) bool {
	name := base(p.Path)
	return name == "gitconfig" || strings.HasSuffix(name, ".gitconfig") || strings.HasPrefix(name, ".gitconfig") ||
		p.Path == "git/config" || strings.HasSuffix(p.Path, "/git/config") || r.moved(p, gitConfigs)
}

// agentLogin reports whether path is, or lies beneath, one of agentLogins.
func agentLogin(path string) bool {
	if !strings.HasPrefix(path, ".") && !strings.Contains(path, "/.") {
		return false
	}
	parent := ""
	for name := range strings.SplitSeq(path, "/") {
		for _, login := range agentLogins {
			if strings.HasPrefix(parent, login.dirPrefix) && slices.Contains(login.names, name) {
				return true
			}
		}
		parent = name
	}
	return false
}

func base(path string) string { return path[strings.LastIndexByte(path, '/')+1:] }

// IsDotenv reports whether a file is named as those are that hold a project's variables, and often its secrets.
func IsDotenv(file string) bool {
	name := base(file)
	return strings.HasPrefix(name, ".env") || strings.HasSuffix(name, ".env") || strings.HasPrefix(name, ".dev.vars")
}
