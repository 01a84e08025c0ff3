package exclude

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// pattern is a glob from the config.
type pattern struct {
	glob   string
	inHome bool
}

func parsePattern(text string) (pattern, error) {
	glob, inHome := strings.CutPrefix(text, "~/")
	glob = strings.TrimSuffix(strings.TrimPrefix(glob, "./"), "/")
	if slices.ContainsFunc(strings.Split(glob, "/"), func(s string) bool { return s == "" || s == "." || s == ".." }) {
		return pattern{}, fmt.Errorf(`pattern %q must name something beneath the workspace, or beneath "~/"`, text)
	}
	if !doublestar.ValidatePattern(glob) {
		return pattern{}, fmt.Errorf("pattern %q: %w", text, doublestar.ErrBadPattern)
	}
	return pattern{glob, inHome}, nil
}

func (g pattern) matches(p Place) bool {
	return g.inHome == p.InHome && doublestar.MatchUnvalidated(g.glob, p.Path)
}

// reachesBeneath errs towards true, which costs a look and loses nothing.
func (g pattern) reachesBeneath(p Place) bool {
	if g.inHome != p.InHome {
		return false
	}
	rest := g.glob
	for name := range strings.SplitSeq(p.Path, "/") {
		segment, after, more := strings.Cut(rest, "/")
		// A segment is invalid by itself when the slash that ended it was inside braces.
		if segment == "**" || !doublestar.ValidatePattern(segment) {
			return true
		}
		if !more || !doublestar.MatchUnvalidated(segment, name) {
			return false
		}
		rest = after
	}
	return true
}

type patterns []pattern

func parsePatterns(texts []string) (patterns, error) {
	var all patterns
	for _, text := range texts {
		p, err := parsePattern(text)
		if err != nil {
			return nil, err
		}
		all = append(all, p)
	}
	return all, nil
}

// atAnyDepth makes each pattern that has no slash, but for one at its end, match at any depth, as in .gitignore.
func atAnyDepth(texts []string) []string {
	texts = slices.Clone(texts)
	for i, text := range texts {
		if name := strings.TrimSuffix(text, "/"); name != "" && name != "~" && !strings.Contains(name, "/") && doublestar.ValidatePattern(name) {
			texts[i] = "**/" + text
		}
	}
	return texts
}

func (all patterns) cover(p Place) bool {
	return slices.ContainsFunc(all, func(g pattern) bool {
		return selfOrParent(p.Path, func(path string) bool { return g.matches(Place{path, p.InHome}) })
	})
}

func (all patterns) reachBeneath(p Place) bool {
	return slices.ContainsFunc(all, func(g pattern) bool { return g.reachesBeneath(p) })
}

func selfOrParent(path string, match func(string) bool) bool {
	for end := len(path); end > 0; end = strings.LastIndexByte(path[:end], '/') {
		if match(path[:end]) {
			return true
		}
	}
	return false
}

// homePaths is a built-in list of globs, indexed by their first name so that most paths cost one lookup.
// In a first name only a trailing "*" is allowed, and braces hold no slash.
type homePaths struct {
	byFirst  map[string][]string
	prefixes []string
}

func newHomePaths(globs ...string) homePaths {
	h := homePaths{byFirst: map[string][]string{}}
	for _, glob := range globs {
		first, _, _ := strings.Cut(glob, "/")
		if prefix, ok := strings.CutSuffix(first, "*"); ok {
			h.prefixes = append(h.prefixes, prefix)
		} else {
			h.byFirst[first] = append(h.byFirst[first], glob)
		}
	}
	return h
}

// reachesBeneath reports whether a glob may match something beneath path. Home itself is the empty path.
func (h homePaths) reachesBeneath(path string) bool {
	first, _, _ := strings.Cut(path, "/")
	return path == "" || slices.ContainsFunc(h.byFirst[first], func(glob string) bool {
		return pattern{glob: glob}.reachesBeneath(Place{Path: path})
	})
}

func (h homePaths) covers(path string) bool {
	first, _, _ := strings.Cut(path, "/")
	if slices.ContainsFunc(h.prefixes, func(prefix string) bool { return strings.HasPrefix(first, prefix) }) {
		return true
	}
	return slices.ContainsFunc(h.byFirst[first], func(glob string) bool {
		return selfOrParent(path, func(p string) bool { return doublestar.MatchUnvalidated(glob, p) })
	})
}
