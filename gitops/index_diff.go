package gitops

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Listing is every path of a commit.
type Listing struct {
	// Files are the entries that an index equal to the commit would have.
	Files []IndexEntry
}

// List returns the listing of a commit or tree. That of the empty ID is empty.
func (s *Scratch) List(ctx context.Context, id ID) (*Listing, error) {
	if id == "" {
		return &Listing{}, nil
	}
	c := s.git("ls-tree", "-r", "-t", "-z", id.String())
	c.settings = walking
	out, err := c.output(ctx)
	if err != nil {
		return nil, err
	}
	lines := records(out, "\x00")
	listing := &Listing{Files: make([]IndexEntry, 0, len(lines))}
	for _, line := range lines {
		head, path, _ := strings.Cut(line, "\t")
		mode, _ := strconv.ParseUint(head[:strings.IndexByte(head, ' ')], 8, 32)
		id, err := ParseID(head[strings.LastIndexByte(head, ' ')+1:])
		if err != nil {
			return nil, err
		}
		if Mode(mode) != ModeTree {
			listing.Files = append(listing.Files, IndexEntry{Path: path, ID: id, Mode: Mode(mode)})
		}
	}
	return listing, nil
}

// Expand replaces a sparse index's directories by their files.
func (s *Scratch) Expand(ctx context.Context, x *Index) error {
	if !slices.ContainsFunc(x.Entries, func(e IndexEntry) bool { return e.Mode == ModeTree }) {
		return nil
	}
	objects, err := s.Reader(ctx)
	if err != nil {
		return err
	}
	defer objects.Close()
	var entries []IndexEntry
	var add func(e IndexEntry) error
	add = func(e IndexEntry) error {
		if e.Mode != ModeTree {
			entries = append(entries, e)
			return nil
		}
		children, err := objects.Tree(e.ID)
		for _, child := range children {
			path := strings.TrimSuffix(e.Path, "/") + "/" + child.Name
			if err := add(IndexEntry{Path: path, ID: child.ID, Mode: child.Mode, Flags: SkipWorktree}); err != nil {
				return err
			}
		}
		return err
	}
	for _, e := range x.Entries {
		if err := add(e); err != nil {
			return err
		}
	}
	x.Entries = entries
	return nil
}

// Same reports whether two entries differ in nothing but their Stat.
func (e *IndexEntry) Same(other *IndexEntry) bool {
	return e.Path == other.Path && e.ID == other.ID && e.Mode == other.Mode && e.Stage == other.Stage && e.Flags == other.Flags
}

// DiffEntries calls changed for each path whose entries differ between two sorted lists.
func DiffEntries(from, to []IndexEntry, changed func(path string, from, to []IndexEntry)) {
	cut := func(entries []IndexEntry, path string) (own, rest []IndexEntry) {
		n := 0
		for n < len(entries) && entries[n].Path == path {
			n++
		}
		return entries[:n], entries[n:]
	}
	for len(from) > 0 || len(to) > 0 {
		var path string
		if len(to) == 0 || len(from) > 0 && from[0].Path < to[0].Path {
			path = from[0].Path
		} else {
			path = to[0].Path
		}
		var was, now []IndexEntry
		was, from = cut(from, path)
		now, to = cut(to, path)
		if !slices.EqualFunc(was, now, func(a, b IndexEntry) bool { return a.Same(&b) }) {
			changed(path, was, now)
		}
	}
}

// IndexDiff is how an index differs from a commit.
type IndexDiff struct {
	// Info is input for `git update-index -z --index-info`.
	Info []byte
	// Flags has a record for each entry with flags: their sum in decimal, a tab, the path and a NUL.
	Flags []byte
}

// DiffIndex returns the diff, and the entries in it.
func DiffIndex(f Format, head *Listing, x *Index) (diff IndexDiff, staged []IndexEntry) {
	DiffEntries(head.Files, x.Entries, func(path string, from, to []IndexEntry) {
		if len(to) > 0 && to[0].Flags != 0 {
			diff.Flags = fmt.Appendf(diff.Flags, "%d\t%s\x00", to[0].Flags, path)
		}
		if len(from) == 1 && len(to) == 1 && from[0].ID == to[0].ID && from[0].Mode == to[0].Mode && to[0].Stage == 0 {
			return
		}
		diff.Info = fmt.Appendf(diff.Info, "0 %s 0\t%s\x00", strings.Repeat("00", f.Size()), path)
		for _, e := range to {
			diff.Info = fmt.Appendf(diff.Info, "%o %s %d\t%s\x00", e.Mode, e.ID, e.Stage, path)
			staged = append(staged, e)
		}
	})
	return diff, staged
}

// Apply returns the entries of the index that differs by d from a commit's files, which it overwrites.
func (d IndexDiff) Apply(f Format, files []IndexEntry) ([]IndexEntry, error) {
	var added []IndexEntry
	replaced := map[string]bool{}
	for _, record := range records(string(d.Info), "\x00") {
		var e IndexEntry
		var fields, hexID string
		fields, e.Path, _ = strings.Cut(record, "\t")
		_, err := fmt.Sscanf(fields, "%o %s %d", &e.Mode, &hexID, &e.Stage)
		e.ID, _ = ParseID(hexID)
		if err != nil || len(e.ID) != f.Size() || e.Stage > 3 {
			return nil, fmt.Errorf("%w: entry %.200q", ErrBadIndex, record)
		}
		replaced[e.Path] = true
		if e.Mode != 0 {
			added = append(added, e)
		}
	}
	if len(replaced) > 0 {
		files = slices.DeleteFunc(files, func(e IndexEntry) bool { return replaced[e.Path] })
	}
	x := Index{Entries: append(files, added...)}
	if !slices.IsSortedFunc(x.Entries, compareIndexEntries) {
		slices.SortStableFunc(x.Entries, compareIndexEntries) // it is quick where little is out of order
	}
	for _, record := range records(string(d.Flags), "\x00") {
		number, path, _ := strings.Cut(record, "\t")
		flags, err := strconv.ParseUint(number, 10, 3)
		e := x.Find(path)
		if err != nil || e == nil {
			return nil, fmt.Errorf("%w: flags %.200q", ErrBadIndex, record)
		}
		e.Flags = Flags(flags)
	}
	checked := "" // a directory, with its slash
	for i := range x.Entries {
		path := x.Entries[i].Path
		for name := range strings.SplitSeq(strings.TrimPrefix(path, checked), "/") {
			if name == "" || name[0] == '.' && (name == "." || name == ".." || strings.EqualFold(name, ".git")) {
				return nil, fmt.Errorf("%w: path %.200q", ErrBadIndex, path)
			}
		}
		checked = path[:strings.LastIndexByte(path, '/')+1]
	}
	return x.Entries, nil
}
