package mirror

import (
	"bytes"
	"io/fs"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Entry is one name in a snapshot, with its note applied. Equal directories share their children, so it is never
// changed once loaded.
type Entry struct {
	Name string
	// Kind is 0 for a regular file.
	Kind fs.FileMode
	Perm uint32
	// ID is empty for a pipe, and for a directory that has no tree.
	ID gitops.ID
	// Form, Mtime, Link and Converted are as in [snapshot.Note].
	Form      snapshot.Form
	Mtime     *int64
	Link      uint64
	Converted bool
	// Removed are the keys of the settings whose secrets were taken out of a Git config file.
	Removed []api.Path
	// Owner and Attributes are as in [snapshot.Note] too.
	Owner      *snapshot.Owner
	Attributes map[api.Path][]byte
	// Notes is a directory's tree of notes.
	Notes gitops.ID
	// Children are sorted by name. Omitted names what was in the directory too, and was left out.
	Children []*Entry
	Omitted  []snapshot.Omission
}

// IsDir reports whether the entry is a directory.
func (e *Entry) IsDir() bool { return e.Kind == fs.ModeDir }

// SameAttributes reports whether two entries have the same owner and extended attributes.
func (e *Entry) SameAttributes(other *Entry) bool {
	return reflect.DeepEqual(e.Owner, other.Owner) && maps.EqualFunc(e.Attributes, other.Attributes, bytes.Equal)
}

func compareName(e *Entry, name string) int { return strings.Compare(e.Name, name) }

func sortEntries(entries []*Entry) {
	slices.SortFunc(entries, func(a, b *Entry) int { return compareName(a, b.Name) })
}

// Child returns the entry with a name, or nil. So does a nil entry.
func (e *Entry) Child(name string) *Entry {
	if e != nil {
		if i, found := slices.BinarySearchFunc(e.Children, name, compareName); found {
			return e.Children[i]
		}
	}
	return nil
}

// Find returns the entry at a path, or nil.
func (e *Entry) Find(rel string) *Entry {
	if rel != "" {
		for name := range strings.SplitSeq(rel, "/") {
			e = e.Child(name)
		}
	}
	return e
}

// Walk visits all beneath the entry.
func (e *Entry) Walk(rel string, visit func(rel string, e *Entry)) {
	for _, child := range e.Children {
		path := paths.Join(rel, child.Name)
		visit(path, child)
		child.Walk(path, visit)
	}
}

// Without returns the entry less what drop selects.
func (e *Entry) Without(rel string, drop func(rel string) bool) *Entry {
	kept := *e
	kept.Children = nil
	for _, child := range e.Children {
		if path := paths.Join(rel, child.Name); !drop(path) {
			kept.Children = append(kept.Children, child.Without(path, drop))
		}
	}
	return &kept
}

// Overlaid returns the entry with another's children on top of its own.
func (e *Entry) Overlaid(top *Entry) *Entry {
	if e == nil || !e.IsDir() || !top.IsDir() {
		return top
	}
	merged := *e
	merged.Children = slices.DeleteFunc(slices.Clone(e.Children), func(child *Entry) bool { return top.Child(child.Name) != nil })
	for _, child := range top.Children {
		merged.Children = append(merged.Children, e.Child(child.Name).Overlaid(child))
	}
	sortEntries(merged.Children)
	return &merged
}

// LeftOut reports whether a path beneath the entry was left out of the snapshot, or lies in a directory that was.
func (e *Entry) LeftOut(rel string) bool {
	for name := range strings.SplitSeq(rel, "/") {
		if e == nil {
			return false
		}
		if slices.ContainsFunc(e.Omitted, func(o snapshot.Omission) bool { return string(o.Name) == name }) {
			return true
		}
		e = e.Child(name)
	}
	return false
}
