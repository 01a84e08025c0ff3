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

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/save/budget"
	"github.com/tuck/tuck/sidecar/internal/save/content"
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

// Left says why something is left out.
type Left uint8

// The reasons.
const (
	Included Left = iota
	// A file that is left out for one of these five keeps its last saved version.
	TooLarge
	OverBudget
	Unreadable
	Pending
	Changing
	// These are left out by rule.
	Cache
	Credential
	Excluded
	Special
	// These are not reported. A database's copy holds its companions, and an LFS server its content.
	InCopy
	OnServer
	NotAFile
	Vanished
)

var reasons = [...]api.Reason{
	TooLarge: api.ReasonTooLarge, OverBudget: api.ReasonOverBudget, Unreadable: api.ReasonUnreadable, Pending: api.ReasonPending,
	Changing: api.ReasonChanging, Cache: api.ReasonCache, Credential: api.ReasonCredential, Excluded: api.ReasonExcluded, Special: api.ReasonSpecial, Vanished: "",
}

func leftFor(reason api.Reason) Left { return Left(slices.Index(reasons[:], reason)) }

// wanted reports whether it would be in the snapshot, were there room and time.
func (l Left) wanted() bool { return l < Cache }

// missing reports whether it is wanted and not there.
func (l Left) missing() bool { return l != Included && l.wanted() }

// Item is what is known of one entry. There is one for every file, so it is kept small.
type Item struct {
	content.Content
	// Index and Head are its entries there, or nil.
	Index, Head *gitstate.File
	// Kept stands in for what is left out. It is nil until it has been looked for, and has no ID if there is none.
	Kept *Version
	// Attributes are read only for a file that may differ from HEAD.
	Attributes content.Attributes
	// sub is nil unless it is a directory of the same part.
	sub  *Folder
	Left Left
	Rank budget.Rank
	// Exempt lasts until the file changes.
	Exempt Exemption
	// Origin says how the content came to be known.
	Origin Origin
	// Compared means that the file is known to differ from its index entry, or cannot be compared with it.
	Compared bool
	// Free means that it takes no room in the budget, since HEAD has it at another path or it is Git's own.
	Free bool
	role databaseRole
}

// Origin says how a file's content came to be known, and so what a save has yet to do with it.
type Origin uint8

// The origins.
const (
	// Read content was staged as it was read, and the journal has yet to record it.
	Read Origin = iota
	// Hashed content has an ID, and has been neither staged nor recorded.
	Hashed
	// Recorded content is in the journal already, or Git's index vouches for it.
	Recorded
)

// databaseRole is what a file's name and its neighbours' say that it may be to SQLite.
type databaseRole uint8

const (
	// A logged file has a log or a journal beside it, and a companion is such a log or journal.
	logged databaseRole = 1 << iota
	companion
)

func (it *Item) logged() bool { return it.role&logged != 0 }

// Companion reports whether the file is named as the log or the journal of the file beside it.
func (it *Item) Companion() bool { return it.role&companion != 0 }

// Exemption says how much of a checkpoint's budget does not apply to a file.
type Exemption uint8

// The exemptions.
const (
	NotExempt Exemption = iota
	// FromFileLimit lets a file of any size compete for room. FromBudget lets it in without taking any.
	FromFileLimit
	FromBudget
)

// Version is a file's content in a snapshot, or a whole directory's.
type Version struct {
	content.Content
	Size int64
	// Mtime is 0 for a version that HEAD has.
	Mtime int64
	// Notes and Entries are a directory's.
	Notes   gitops.ID
	Entries int64
}

// File is an item with its place. A step changes the item, and passes it to [Folder.With].
type File struct {
	Item
	Entry *layout.Entry

	folder *Folder
	at     int
}

// noFile stands for one that an earlier folder did not have.
var noFile = File{Entry: &layout.Entry{}}

func (f *Folder) file(i int) File { return File{f.items[i], &f.entries[i], f, i} }

// Path returns the absolute path.
func (f *File) Path() string { return f.folder.path + "/" + f.Entry.Name }

// Rel returns the path in the part.
func (f *File) Rel() string {
	rel, _ := paths.Beneath(f.Path(), f.folder.setting.Path)
	return rel
}

// Class returns that of the directory that it is in.
func (f *File) Class() *layout.Class { return &f.folder.from.Disk.Class }

// Status returns the status at which the content was read, with the content's size.
func (f *File) Status() tree.Status {
	if f.Details != nil && f.Details.Status.Ino != 0 {
		return f.Details.Status
	}
	return f.Entry.Status
}

// Cost returns how much room the file takes in the budget.
func (f *File) Cost() int64 { return content.Cost(max(f.Entry.Size, f.Status().Size), f.Entry.HoleMiB) }

// Source returns the file as one to read.
func (f *File) Source() content.File {
	source := content.File{Path: f.Path(), Status: f.Entry.Status, IsLink: f.Entry.Kind() == unix.S_IFLNK}
	source.Secrets = f.Class().Secrets(source.Path, f.Index != nil)
	if f.Companion() {
		source.Exact = f.folder.items[f.folder.main(f.at)].Database
	}
	return source
}

// InWhole reports whether it lies in a directory that is saved with all of its files or with none.
func (f *File) InWhole() bool { return f.folder.inWhole() }

// Alone reports whether the file is of use without its neighbours.
func (f *File) Alone() bool { return f.role == 0 && !f.folder.inWhole() }

// Indexed reports whether it holds what its index entry does.
func (it *Item) Indexed() bool { return it.Index != nil && it.Index.ID == it.ID }

// clean reports whether it is as HEAD has it.
func (it *Item) clean(e *layout.Entry) bool {
	return it.Head != nil && it.Head.ID == it.ID && (it.Head.Mode == gitops.ModeExec) == (gitMode(e) == gitops.ModeExec)
}

// costly reports whether it is content that HEAD may lack.
func (it *Item) costly(e *layout.Entry) bool {
	return e.HasContent() && it.Left.wanted() && !it.Free && (it.Head == nil || it.Head.ID != it.ID)
}

// budgeted reports whether it takes room in the budget.
func (it *Item) budgeted(e *layout.Entry) bool { return it.costly(e) && it.Exempt != FromBudget }

func gitMode(e *layout.Entry) gitops.Mode {
	switch {
	case e.Kind() == unix.S_IFLNK:
		return gitops.ModeSymlink
	case e.Mode&0o100 != 0:
		return gitops.ModeExec
	}
	return gitops.ModeFile
}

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

// Needs returns the content that a snapshot cannot do without, or nil.
func (f *File) Needs() *content.Content {
	switch {
	case f.Left == Included && f.sub == nil:
		return &f.Content
	case f.Kept != nil && f.keepsVersion():
		return &f.Kept.Content
	}
	return nil
}

// keepsVersion reports whether the last saved version of what is left out must stay in later snapshots.
func (f *File) keepsVersion() bool { return !f.folder.setting.Limited || f.rank() < budget.Settings }
