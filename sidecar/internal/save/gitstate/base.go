package gitstate

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/paths"
)

// Base is the commit that a checkout is saved on top of, and how the index differs from it.
type Base struct {
	Commit gitops.ID
	// Top is the commit's tree. It shares the directories that are equal with the index.
	Top *Dir
	// Objects holds its blobs and its trees below the top, each as often as it occurs.
	Objects gitops.IDSet
	// Files counts its files that should be on disk.
	Files int
	Diff  gitops.IndexDiff
	// Staged are the index's entries that differ from it.
	Staged []gitops.IndexEntry

	// index is the one that it was compared with.
	index *Dir
}

// newBase compares an index with a commit, whose tree may be given. It reads only the trees that neither the index
// nor the last base has.
func newBase(ctx context.Context, scratch *gitops.Scratch, last Base, commit, top gitops.ID, index *Dir) (_ Base, err error) {
	trees := treeReader{scratch: scratch}
	defer trees.close()
	switch {
	case commit == "":
		top = ""
	case top == "" && commit == last.Commit:
		top = last.Top.Tree
	case top == "":
		if top, err = trees.treeOf(ctx, commit); err != nil {
			return Base{}, err
		}
	}
	base := Base{Commit: commit, index: index}
	if top != "" {
		if base.Top, err = trees.load(ctx, "", top, index, last.Top); err != nil {
			return Base{}, err
		}
	}
	var gone, come []gitops.ID
	diffObjects(last.Top, base.Top, &gone, &come)
	base.Objects = replace(last.Objects, gone, come)
	base.compare(scratch.Format, index)
	return base, nil
}

// treeReader starts Git only if it has to.
type treeReader struct {
	scratch *gitops.Scratch
	reader  *gitops.Reader
}

func (t *treeReader) start(ctx context.Context) (err error) {
	if t.reader == nil {
		t.reader, err = t.scratch.Reader(ctx)
	}
	return err
}

func (t *treeReader) close() {
	if t.reader != nil {
		t.reader.Close()
	}
}

func (t *treeReader) treeOf(ctx context.Context, commit gitops.ID) (gitops.ID, error) {
	if err := t.start(ctx); err != nil {
		return "", err
	}
	return t.reader.TreeOf(commit)
}

// load returns the directory that a tree holds. Index and last are those at the same path.
func (t *treeReader) load(ctx context.Context, name string, id gitops.ID, index, last *Dir) (*Dir, error) {
	switch id {
	case index.orEmpty().Tree:
		return index, nil
	case last.orEmpty().Tree:
		return last, nil
	}
	if err := t.start(ctx); err != nil {
		return nil, err
	}
	entries, err := t.reader.Tree(id)
	if err != nil {
		return nil, err
	}
	dir := &Dir{Name: name, Tree: id}
	for _, e := range entries {
		if e.Mode != gitops.ModeTree {
			dir.Files = append(dir.Files, File{Name: e.Name, ID: e.ID, Mode: e.Mode})
			continue
		}
		sub, err := t.load(ctx, e.Name, e.ID, index.Dir(e.Name), last.Dir(e.Name))
		if err != nil {
			return nil, err
		}
		dir.Dirs = append(dir.Dirs, sub)
	}
	slices.SortStableFunc(dir.Files, func(a, b File) int { return strings.Compare(a.Name, b.Name) })
	dir.finish()
	return dir, nil
}

// diffObjects lists what to take from the objects of one tree, and to add, to get another's.
func diffObjects(was, now *Dir, gone, come *[]gitops.ID) {
	if was.orEmpty().Tree == now.orEmpty().Tree {
		return
	}
	list := func(d, other *Dir, ids *[]gitops.ID) {
		for _, f := range d.orEmpty().Files {
			if same := other.File(f.Name); f.Mode != gitops.ModeGitlink && (same == nil || same.ID != f.ID) {
				*ids = append(*ids, f.ID)
			}
		}
		for _, sub := range d.orEmpty().Dirs {
			if other.Dir(sub.Name).orEmpty().Tree != sub.Tree {
				*ids = append(*ids, sub.Tree)
			}
		}
	}
	list(was, now, gone)
	list(now, was, come)
	pairs(was, now, func(_ string, was, now *Dir) { diffObjects(was, now, gone, come) })
}

// replace takes one occurrence of each of gone out of a set, and adds one of each of come.
func replace(set gitops.IDSet, gone, come []gitops.ID) gitops.IDSet {
	if len(gone)+len(come) == 0 {
		return set
	}
	slices.Sort(gone)
	slices.Sort(come)
	var result strings.Builder
	rest := string(set)
	for first := true; len(gone)+len(come) > 0; first = false {
		next, adding := &gone, len(gone) == 0 || len(come) > 0 && come[0] < gone[0]
		if adding {
			next = &come
		}
		id := string((*next)[0])
		if first {
			result.Grow(max(0, len(set)+(len(come)-len(gone))*len(id)))
		}
		at := len(id) * sort.Search(len(rest)/len(id), func(i int) bool { return rest[i*len(id):][:len(id)] >= id })
		result.WriteString(rest[:at])
		rest, *next = rest[at:], (*next)[1:]
		if adding {
			result.WriteString(id)
		} else {
			rest = strings.TrimPrefix(rest, id)
		}
	}
	result.WriteString(rest)
	return gitops.IDSet(result.String())
}

// compare fills in how the index differs. It enters only the directories where it does, or that have flags.
func (b *Base) compare(format gitops.Format, index *Dir) {
	var committed, indexed []gitops.IndexEntry
	b.Files = b.Top.orEmpty().blobs
	var walk func(rel string, base, index *Dir)
	walk = func(rel string, base, index *Dir) {
		base, index = base.orEmpty(), index.orEmpty()
		if base.Tree == index.Tree && base.Tree != "" && !index.flagged {
			return
		}
		for _, f := range base.Files {
			f.Flags = 0 // the base may be sharing an index's directory
			committed = append(committed, f.entry(paths.Join(rel, f.Name)))
		}
		for _, f := range index.Files {
			indexed = append(indexed, f.entry(paths.Join(rel, f.Name)))
			if was := base.File(f.Name); f.Flags&gitops.SkipWorktree != 0 && was != nil && was.Mode != gitops.ModeGitlink {
				b.Files--
			}
		}
		pairs(base, index, func(name string, base, index *Dir) { walk(paths.Join(rel, name), base, index) })
	}
	walk("", b.Top, index)
	byPath := func(a, b gitops.IndexEntry) int {
		return cmp.Or(strings.Compare(a.Path, b.Path), cmp.Compare(a.Stage, b.Stage))
	}
	slices.SortFunc(committed, byPath)
	slices.SortFunc(indexed, byPath)
	b.Diff, b.Staged = gitops.DiffIndex(format, &gitops.Listing{Files: committed}, &gitops.Index{Entries: indexed})
}
