package exclude

import (
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
)

// A Move says that what is usually at one place in home is somewhere else.
type Move struct {
	// Usual is relative to home. Path is absolute, starts with "~/", or is relative to the workspace.
	Usual, Path string
}

// MovesIn returns the moves that an environment makes, with CODEX_HOME, XDG_DATA_HOME and the like.
func MovesIn(getenv func(name string) string) []Move {
	var moves []Move
	for _, v := range variables {
		if value := getenv(v.name); value != "" {
			moves = append(moves, Move{v.usual, value})
		}
	}
	return moves
}

// Machine is what [Rules.Locate] may look at. Its paths are absolute.
type Machine struct {
	// Homes are the directories in which the user's programs look for their files, whether or not they are saved.
	Homes     []string
	Workspace string
	// GitDirs are the Git directories in the roots.
	GitDirs []string
	// Kept are the paths that are saved although they lie in a directory that is left out.
	Kept []string
	// ReadDir, ReadFile and Readlink are as in package os.
	ReadFile func(path string) ([]byte, error)
	ReadDir  func(dir string) ([]fs.DirEntry, error)
	Readlink func(path string) (string, error)
}

// alias says that the rules for the place usual in home hold at path.
type alias struct{ path, usual string }

// locations is where home's credentials and agent state really are. Its paths are absolute, and free of links.
type locations struct {
	aliases []alias
	// work are the workspace and the homes, which no link or variable turns into one large credential.
	work []string
	kept []string
}

// Locate returns rules that know where links and [Config.Moves] have put home's credentials and agent state on m.
// [Rules.In] applies that to a root. It lists only home and the few directories that the rules name, so it is cheap
// enough to repeat before each save.
func (r *Rules) Locate(m Machine) *Rules {
	s := search{Machine: m}
	s.work = []string{s.resolve(m.Workspace)}
	for _, home := range m.Homes {
		if path.IsAbs(home) {
			s.work = append(s.work, s.resolve(home))
			s.follow(home, "")
		}
	}
	for _, move := range r.moves {
		rest, inHome := strings.CutPrefix(move.Path, "~/")
		switch {
		case path.IsAbs(move.Path):
			s.follow(move.Path, move.Usual)
		case !inHome:
			s.follow(m.Workspace+"/"+move.Path, move.Usual)
		default:
			for _, home := range s.work[1:] {
				s.follow(home+"/"+rest, move.Usual)
			}
		}
	}
	s.findIncludes()
	s.kept = m.Kept
	located := *r
	located.locations, located.inRoot = s.locations, nil
	return &located
}

// SameLocations reports whether two calls of [Rules.Locate] found the same.
func (r *Rules) SameLocations(other *Rules) bool {
	return slices.Equal(r.locations.aliases, other.locations.aliases) && slices.Equal(r.locations.kept, other.locations.kept)
}

// KeptPaths returns [Machine.Kept].
func (r *Rules) KeptPaths() []string { return r.locations.kept }

// SameIn reports whether two results of [Rules.In] for one root are the same. If not, every path must be judged again.
func (r *Rules) SameIn(other *Rules) bool {
	return slices.Equal(r.inRoot, other.inRoot) && maps.Equal(r.keptInRoot, other.keptInRoot)
}

// OnlyKept returns a root's rules without any that would save more, or less, than [Machine.Kept] names.
func (r *Rules) OnlyKept() *Rules {
	return &Rules{inRoot: r.inRoot, keptInRoot: r.keptInRoot, onlyKept: true}
}

// In returns the rules for the places in one root, whose path is absolute and free of links.
func (r *Rules) In(root string) *Rules {
	in := *r
	in.inRoot, in.keptInRoot = nil, map[string]bool{}
	for _, kept := range r.locations.kept {
		if rel, inside := beneath(kept, root); inside && rel != "" {
			in.keptInRoot[rel] = true
			for dir := path.Dir(rel); dir != "." && !in.keptInRoot[dir]; dir = path.Dir(dir) {
				in.keptInRoot[dir] = false
			}
		}
	}
	for _, a := range r.locations.aliases {
		if rel, rootInside := beneath(root, a.path); rootInside {
			usual := path.Join(a.usual, rel)
			swallowsWork := credentials.covers(usual) && slices.Contains(r.locations.work, root)
			if !swallowsWork && (leadsToRule(usual) || hasRule(usual)) {
				in.inRoot = append(in.inRoot, alias{"", usual})
			}
		} else if rel, inside := beneath(a.path, root); inside {
			in.inRoot = append(in.inRoot, alias{rel, a.usual})
		}
	}
	return &in
}

// moved reports whether p stands for a place in home that is on the list.
func (r *Rules) moved(p Place, list homePaths) bool {
	return slices.ContainsFunc(r.inRoot, func(a alias) bool {
		rest, inside := beneath(p.Path, a.path)
		return inside && !a.isHome(p) && list.covers(path.Join(a.usual, rest))
	})
}

// movedBeneath reports whether something beneath p may stand for a place in home that is on the list.
func (r *Rules) movedBeneath(p Place, list homePaths) bool {
	return slices.ContainsFunc(r.inRoot, func(a alias) bool {
		if rest, inside := beneath(p.Path, a.path); inside {
			return !a.isHome(p) && list.reachesBeneath(path.Join(a.usual, rest))
		}
		_, above := beneath(a.path, p.Path)
		return above && (list.covers(a.usual) || list.reachesBeneath(a.usual))
	})
}

// isHome reports whether the alias says only that p is in home, which p says itself.
func (a alias) isHome(p Place) bool { return p.InHome && a == alias{} }

func hasRule(usual string) bool {
	return credentials.covers(usual) || agentState.covers(usual) || gitConfigs.covers(usual)
}

func leadsToRule(usual string) bool {
	return credentials.reachesBeneath(usual) || agentState.reachesBeneath(usual)
}

// search walks the built-in lists on a machine's disk.
type search struct {
	Machine
	locations
}

// findIncludes reads the Git config files of the machine, the user and the repositories.
func (s *search) findIncludes() {
	files := []string{"/etc/gitconfig"}
	for _, a := range s.aliases {
		for _, usual := range []string{".gitconfig", ".config/git/config"} {
			if rest, inside := beneath(usual, a.usual); inside {
				files = append(files, path.Join(a.path, rest))
			}
		}
	}
	for _, dir := range s.GitDirs {
		files = append(files, dir+"/config", dir+"/config.worktree")
	}
	for _, home := range slices.Compact(slices.Clone(s.work[min(1, len(s.work)-1):])) {
		for _, file := range files {
			s.followIncludes(file, home, 0)
		}
	}
}

// follow notes that the path stands for a place in home, and looks for links further on.
func (s *search) follow(path, usual string) {
	found := alias{s.resolve(path), usual}
	if !slices.Contains(s.aliases, found) {
		s.aliases = append(s.aliases, found)
		s.enter(found.path, usual)
	}
}

// enter looks in a directory on the way to a rule, or at the top of a credential: dotfile managers often link the
// files in ~/.ssh one by one. Each step lengthens usual, so a loop of links ends.
func (s *search) enter(dir, usual string) {
	if !leadsToRule(usual) && (!credentials.covers(usual) || credentials.covers(path.Dir(usual))) {
		return
	}
	entries, _ := s.ReadDir(dir) // what cannot be listed cannot be saved either
	for _, entry := range entries {
		if !entry.IsDir() && entry.Type() != fs.ModeSymlink {
			continue
		}
		inner, innerUsual := path.Join(dir, entry.Name()), path.Join(usual, entry.Name())
		if entry.IsDir() {
			s.enter(inner, innerUsual)
		} else if hasRule(innerUsual) || leadsToRule(innerUsual) {
			s.follow(inner, innerUsual)
		}
	}
}

// resolve follows the links in an absolute path. It follows dangling ones too, so that a file is known for what it is
// before it is made.
func (s *search) resolve(name string) string {
	const maxLinks = 40 // as in the kernel
	resolved, links := "/", 0
	for name != "" {
		var first string
		first, name, _ = strings.Cut(name, "/")
		next := path.Join(resolved, first)
		target, err := s.Readlink(next)
		if err != nil || links == maxLinks {
			resolved = next
			continue
		}
		links++
		name = target + "/" + name
		if path.IsAbs(target) {
			resolved = "/"
		}
	}
	return resolved
}

// beneath returns name relative to dir, if it is dir or lies under it. Both are clean, and the empty dir holds all.
func beneath(name, dir string) (string, bool) {
	rest, ok := strings.CutPrefix(name, dir)
	if !ok || rest == "" || dir == "" || dir == "/" {
		return rest, ok
	}
	return strings.CutPrefix(rest, "/")
}
