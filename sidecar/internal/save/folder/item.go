package folder

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/save/budget"
	"github.com/tuck/tuck/sidecar/internal/save/content"
	"github.com/tuck/tuck/sidecar/internal/save/gitstate"
	"github.com/tuck/tuck/sidecar/internal/scan/layout"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
)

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
