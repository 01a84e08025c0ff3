// Package folder turns the directories of a worktree, or of a Git directory, into the Git trees that a snapshot holds. For
// each file it joins the status on the disk, the entries in the index and in HEAD, and the content.
//
// A [Folder] is immutable. A step of a save picks files with [Folder.Select], decides about those files, and gets a new folder
// from [Folder.With]. The new folder shares its unchanged subfolders with the old folder. Every folder has a [Tally] of all
// that lies beneath it, so a step skips the folders in which it has nothing to do.
package folder

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/save/budget"
	"github.com/tuck/tuck/sidecar/internal/save/database"
	"github.com/tuck/tuck/sidecar/internal/save/gitstate"
	"github.com/tuck/tuck/sidecar/internal/scan/layout"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Setting is what all the folders of a part have in common.
type Setting struct {
	// Path is the part's. Reports name it as Dir in Root.
	Path, Dir string
	Root      snapshot.Root
	Kind      snapshot.PartKind
	Format    gitops.Format
	// Umask gives the modes that need no note.
	Umask uint32
	// Saver is who this process runs as, and Owner who owns the part's own directory.
	Saver, Owner tree.Owner
	// MaxFile is the cost of the largest file that goes in without an [Exemption].
	MaxFile int64
	// Limited means that the operator has set a limit, so the last version of an optional file may be given up for room.
	Limited bool
}

// Folder is one directory of a part.
type Folder struct {
	Tally

	setting *Setting
	path    string
	from    Inputs
	// items has one for each of entries, which are the directory's unless it has never been readable.
	entries []layout.Entry
	items   []Item

	// What follows is worked out when it is first needed.
	encoded *Encoded
	report  *Report
	fitted  *[budget.Ranks]fitted
}

// Inputs are one directory on the disk, in the index and in HEAD.
type Inputs struct {
	Disk        *layout.Dir
	Index, Head *gitstate.Dir
}

// Setting returns the part's setting.
func (f *Folder) Setting() Setting { return *f.setting }

// find returns the position of a name, or -1. The folder may be nil.
func (f *Folder) find(name string) int {
	if f != nil {
		if i, found := slices.BinarySearchFunc(f.entries, name, func(e layout.Entry, name string) int { return strings.Compare(e.Name, name) }); found {
			return i
		}
	}
	return -1
}

// cursor finds a folder's files by names that come in order. The folder may be nil.
type cursor struct {
	*Folder
	next int
}

// seek returns the file with a name, or noFile.
func (c *cursor) seek(name string) File {
	for ; c.Folder != nil && c.next < len(c.entries); c.next++ {
		if order := strings.Compare(c.entries[c.next].Name, name); order == 0 {
			c.next++
			return c.file(c.next - 1)
		} else if order > 0 {
			break
		}
	}
	return noFile
}

// main returns the position of the file that a companion belongs to.
func (f *Folder) main(companion int) int { return f.find(database.Of(f.entries[companion].Name)) }

// whole reports whether the folder is saved with all of its files or with none. Git decides about what it tracks.
func (f *Folder) whole() bool { return f.from.Disk.Class.Whole && f.from.Index == nil }

func (f *Folder) inWhole() bool { return f.from.Disk.Class.InWhole && f.from.Index == nil }

// out reports whether it is left out as one.
func (f *Folder) out() bool { return f.whole() && f.Has(Missing) }

// Select returns the files with any of some traits, in the order of their names. The folder may be nil.
func (f *Folder) Select(traits Trait) (files []File) {
	f.walk(func(f *Folder) bool { return f != nil && f.Has(traits) }, func(file File) {
		if file.traits()&traits != 0 {
			files = append(files, file)
		}
	})
	return files
}

// walk visits the items of each folder that enter accepts, this one first.
func (f *Folder) walk(enter func(*Folder) bool, visit func(File)) {
	if !enter(f) {
		return
	}
	for i := range f.items {
		visit(f.file(i))
		if sub := f.items[i].sub; sub != nil {
			sub.walk(enter, visit)
		}
	}
}

// With returns the folder with some items replaced. They must come from it, or from one with the same inputs.
func (f *Folder) With(files []File) *Folder {
	changed := map[string][]*File{}
	for i := range files {
		dir := files[i].folder.path
		changed[dir] = append(changed[dir], &files[i])
		for dir != f.path {
			dir = filepath.Dir(dir)
			if _, known := changed[dir]; known {
				break
			}
			changed[dir] = nil
		}
	}
	return f.with(changed)
}

func (f *Folder) with(changed map[string][]*File) *Folder {
	files, onTheWay := changed[f.path]
	if !onTheWay {
		return f
	}
	items := slices.Clone(f.items)
	for _, file := range files {
		items[file.at] = file.Item
	}
	for i := range items {
		if sub := f.items[i].sub; sub != nil {
			items[i].sub = sub.with(changed)
		}
	}
	return f.holding(items)
}

// holding returns the folder with other items, which it takes over.
func (f *Folder) holding(items []Item) *Folder {
	next := &Folder{setting: f.setting, path: f.path, from: f.from, entries: f.entries, items: items}
	next.settle()
	if slices.Equal(f.items, items) {
		return f
	}
	next.count()
	return next
}

// settle makes the verdicts that follow from the items' sizes and from their neighbours.
func (f *Folder) settle() {
	for i := range f.items {
		it, e := &f.items[i], &f.entries[i]
		if e.Dir != nil {
			if it.sub == nil || !it.sub.out() {
				it.Kept = nil
			}
			continue
		}
		if it.Companion() {
			f.settleCompanion(i)
		}
		file := f.file(i)
		switch costly := it.costly(e); {
		case costly && it.Exempt == NotExempt && file.Cost() > f.setting.MaxFile:
			it.Left = TooLarge
		case !costly && (it.Left == TooLarge || it.Left == OverBudget):
			it.Left = Included
		}
		if !it.Left.missing() {
			it.Kept = nil
		}
	}
	// A database and its companions are in or out together.
	for _, mainFirst := range []bool{true, false} {
		for i := range f.items {
			if !f.items[i].Companion() || !f.items[i].Left.wanted() {
				continue
			}
			from, to := &f.items[i], &f.items[f.main(i)]
			if !mainFirst {
				from, to = to, from
			}
			if from.Left.missing() && to.Left == Included && f.items[f.main(i)].mayBeDatabase() {
				to.Left = from.Left
			}
		}
	}
}

func (it *Item) mayBeDatabase() bool { return it.Database || it.ID == "" }

// settleCompanion needs the database to be settled, which it is, since its name sorts first.
func (f *Folder) settleCompanion(i int) {
	switch it, main := &f.items[i], &f.items[f.main(i)]; {
	case main.Copied && it.Left.wanted():
		it.Left = InCopy
	case !main.Copied && it.Left == InCopy:
		it.Left = Included
	}
}

// At returns the folder at a relative path, or nil.
func (f *Folder) At(rel string) *Folder {
	for rel != "" && f != nil {
		var name string
		name, rel, _ = strings.Cut(rel, "/")
		i := f.find(name)
		if i < 0 {
			return nil
		}
		f = f.items[i].sub
	}
	return f
}

func (f *Folder) holder(path string) *Folder {
	rel, inside := paths.Beneath(filepath.Dir(path), f.path)
	if !inside {
		return nil
	}
	return f.At(rel)
}

// Current returns a file as this folder has it, which must have the same inputs as the one that the file is from.
func (f *Folder) Current(file File) File { return f.holder(file.Path()).file(file.at) }

// Follows reports whether an absolute path is a file here or beneath that goes in, or that a database's copy holds.
func (f *Folder) Follows(path string) bool {
	dir := f.holder(path)
	i := dir.find(filepath.Base(path))
	return i >= 0 && (dir.items[i].Left == Included || dir.items[i].Left == InCopy)
}
