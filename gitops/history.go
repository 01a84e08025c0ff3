package gitops

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// walking bounds how much of a pack is mapped. Commits and trees are a small part of it, but may lie anywhere.
var walking = []Setting{{"core.packedGitWindowSize", "2m"}, {"core.packedGitLimit", "24m"}}

func (s *Scratch) revList(ctx context.Context, stdin string, flags ...string) ([]string, error) {
	c := s.git(slices.Concat([]string{"rev-list"}, flags, []string{"--stdin"})...)
	c.stdin, c.env, c.settings = strings.NewReader(stdin), []string{"GIT_FLUSH=0"}, walking
	out, err := c.output(ctx)
	return records(out, "\n"), err
}

// Division is a history divided against what someone else holds.
type Division struct {
	// Own are the commits that they lack.
	Own map[ID]bool
	// Boundary are the parents of own commits that they hold, newest first.
	Boundary []ID
}

// Divide walks from tips until it reaches what held contains. All of them must be here.
func (s *Scratch) Divide(ctx context.Context, tips, held []ID) (Division, error) {
	d := Division{Own: map[ID]bool{}}
	isHeld := NewIDSet(held).Has
	tips = slices.DeleteFunc(slices.Clone(tips), isHeld)
	if len(tips) == 0 {
		return d, nil
	}
	lines, err := s.revList(ctx, idLines("", tips, "")+idLines("^", held, ""), "--boundary")
	if err != nil {
		return d, err
	}
	for _, line := range lines {
		text, boundary := strings.CutPrefix(line, "-")
		id, err := ParseID(text)
		if err != nil {
			return d, err
		}
		if boundary {
			d.Boundary = append(d.Boundary, id)
		} else {
			d.Own[id] = true
		}
	}
	return d, nil
}

// Named is an object and a path at which it occurs, which guides the search for deltas.
type Named struct {
	ID   ID
	Path string
}

// Reach selects the objects that Tips lead to, less those of commits that the receiver has.
type Reach struct {
	Tips []ID
	// Prerequisites are commits that the receiver has.
	Prerequisites []ID
	// Sent are objects that the receiver has, with all that they lead to. Those that are not here are ignored.
	Sent []ID
	// Beyond, if not nil, selects all the objects that the tips should lead to and the prerequisites not. It only saves time.
	Beyond func(ID) bool
	// Fetched, with Beyond, lets any blob in the fetched packs pass for one of the prerequisites'. That spares a search for it.
	Fetched bool
}

func (s *Scratch) walk(ctx context.Context, r Reach, flags ...string) ([]string, error) {
	if len(r.Tips) == 0 {
		return nil, nil
	}
	// Git leaves out a commit's tree only if it is a parent of one that it lists; naming the trees leaves out all.
	// A partial clone may lack some.
	infos, err := s.Inspect(ctx, records(idLines("", r.Prerequisites, "^{tree}")+idLines("", r.Sent, ""), "\n"))
	if err != nil {
		return nil, err
	}
	had := slices.Clone(r.Prerequisites)
	for _, info := range infos {
		had = append(had, info.ID)
	}
	stdin := idLines("", r.Tips, "") + idLines("^", Distinct(had), "")
	return s.revList(ctx, stdin, append(flags, "--objects")...)
}

// Objects lists what r selects, and which of those are not here.
func (s *Scratch) Objects(ctx context.Context, r Reach) (objects []Named, missing []ID, err error) {
	if r.Beyond != nil {
		if objects, missing, err := s.objectsNearby(ctx, r); err == nil {
			return objects, missing, nil
		}
	}
	lines, err := s.walk(ctx, r, "--missing=print")
	for _, line := range lines {
		line, absent := strings.CutPrefix(line, "?")
		hexID, path, _ := strings.Cut(line, " ")
		id, err := ParseID(hexID)
		if err != nil {
			return nil, nil, err
		}
		if absent {
			missing = append(missing, id)
		} else {
			objects = append(objects, Named{id, path})
		}
	}
	return objects, missing, err
}

// Introduced lists the commits, and the trees and blobs that each has and its parent has not at the paths that differ.
// Unlike Objects it reads only those paths. It reports false if a commit has no parent, or several.
func (s *Scratch) Introduced(ctx context.Context, commits []ID) (objects []Named, ok bool, err error) {
	c := s.git("diff-tree", "--stdin", "--always", "-r", "-t", "-z", "--raw", "--no-abbrev", "--no-renames", "--no-ext-diff",
		"--ignore-submodules=none", "--no-show-signature", "--no-notes", "--format=%H %T %P")
	c.stdin, c.env = strings.NewReader(idLines("", commits, "")), []string{"GIT_FLUSH=0"}
	out, err := c.output(ctx)
	if err != nil {
		return nil, false, err
	}
	var replaced []ID
	described := 0
	for fields := records(out, "\x00"); len(fields) > 0; fields = fields[1:] {
		switch words := strings.Fields(fields[0]); {
		case len(words) == 3: // the commit, its tree and its parent
			ids, err := parseIDs(words)
			if err != nil {
				return nil, false, err
			}
			objects, described = append(objects, Named{ID: ids[0]}, Named{ID: ids[1]}), described+1
		case len(words) == 5 && words[0][0] == ':' && len(fields) > 1: // two modes, two objects and a letter; then a path
			ids, err := parseIDs(words[2:4])
			if err != nil {
				return nil, false, err
			}
			fields, replaced = fields[1:], append(replaced, ids[0])
			if words[1] != "000000" && words[1] != "160000" {
				objects = append(objects, Named{ids[1], fields[0]})
			}
		default:
			return nil, false, nil
		}
	}
	if len(commits) == 1 { // with more, what one commit replaces may be what another brought
		had := NewIDSet(replaced)
		objects = slices.DeleteFunc(objects, func(o Named) bool { return had.Has(o.ID) })
	}
	return objects, described == len(commits), nil
}

// Weigh returns the disk space of what r selects.
func (s *Scratch) Weigh(ctx context.Context, r Reach) (int64, error) {
	lines, err := s.walk(ctx, r, "--missing=allow-any", "--disk-usage")
	if err != nil || len(lines) == 0 {
		return 0, err
	}
	return strconv.ParseInt(lines[0], 10, 64)
}

// DiskSizes returns the space that each object takes here, or -1 for one that is missing.
func (s *Scratch) DiskSizes(ctx context.Context, objects []Named) ([]int64, error) {
	sizes := make([]int64, 0, len(objects))
	for _, object := range objects {
		size, found := s.looseSize(object.ID)
		if !found { // once Git has to be asked, it is quicker to ask it about all the rest
			break
		}
		sizes = append(sizes, size)
	}
	var names []string
	for _, object := range objects[len(sizes):] {
		names = append(names, object.ID.String())
	}
	infos, err := s.inspect(ctx, names, "objectsize:disk")
	if err != nil {
		return nil, err
	}
	for _, info := range infos {
		if info.ID == "" {
			info.Size = -1
		}
		sizes = append(sizes, info.Size)
	}
	return sizes, nil
}

// Depth returns the --depth at which a fetch of tips brings all of their history that is here.
func (s *Scratch) Depth(ctx context.Context, tips []ID) (int, error) {
	lines, err := s.revList(ctx, idLines("", tips, ""), "--parents")
	parents := make(map[string][]string, len(lines))
	isParent := map[string]bool{}
	for _, line := range lines {
		fields := strings.Fields(line)
		parents[fields[0]] = fields[1:]
		for _, parent := range fields[1:] {
			isParent[parent] = true
		}
	}
	var level []string
	for commit := range parents {
		if !isParent[commit] {
			level = append(level, commit)
		}
	}
	depth := 0
	for len(parents) > 0 && len(level) > 0 {
		var next []string
		for _, commit := range level {
			next = append(next, parents[commit]...)
			delete(parents, commit)
		}
		level, depth = next, depth+1
	}
	return max(depth, 1), err
}

// Moved counts the commits that now has and was lacks, and says whether was is no longer among now's ancestors.
func (s *Scratch) Moved(ctx context.Context, was, now ID) (ahead int, rewritten bool, err error) {
	out, err := s.git("rev-list", "--left-right", "--count", was.String()+"..."+now.String()).output(ctx)
	if err != nil {
		return 0, false, err
	}
	var behind int
	_, err = fmt.Sscan(out, &behind, &ahead)
	return ahead, behind > 0, err
}
