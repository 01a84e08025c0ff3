package folder

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/save/content"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Encoded is a folder as a snapshot holds it. An empty tree has no ID.
type Encoded struct {
	Tree, Notes gitops.ID
	// Entries and Bytes are the number and size of the files, links and directories.
	Entries, Bytes int64
}

// Encoded returns the folder's trees. Every file that goes in must have been read.
func (f *Folder) Encoded() Encoded {
	if f.encoded == nil {
		encoded := f.list().encode("", "", func(t gitops.Type, data []byte, _ string) gitops.ID { return f.setting.Format.Sum(t, data) })
		f.encoded = &encoded
	}
	return *f.encoded
}

// listing is one directory's entries as a snapshot holds them.
type listing struct {
	files     []gitops.TreeEntry
	notes     []snapshot.Note
	omissions []snapshot.Omission
	// subnotes are the entries for the subdirectories' notes.
	subnotes       []gitops.TreeEntry
	entries, bytes int64
}

// reason returns why reports say that it is left out, or "".
func (f *File) reason() api.Reason {
	if f.sub == nil || !f.sub.out() {
		return reasons[f.Left]
	}
	switch deferred := f.sub.Select(Deferred); {
	case f.sub.Has(Oversize):
		return api.ReasonTooLarge
	case f.sub.Has(Rationed):
		return api.ReasonOverBudget
	case len(deferred) > 0 && deferred[0].Left.missing():
		return reasons[deferred[0].Left]
	}
	return api.ReasonUnreadable
}

func (f *Folder) list() *listing {
	l := &listing{files: make([]gitops.TreeEntry, 0, len(f.items))}
	for i := range f.items {
		file := f.file(i)
		e := file.Entry
		note := snapshot.Note{Name: api.Path(e.Name)}
		entry := gitops.TreeEntry{Name: snapshot.Escape(e.Name), Mode: gitMode(e)}
		if reason := file.reason(); reason != "" {
			l.omissions = append(l.omissions, snapshot.Omission{Name: note.Name, Reason: reason})
		}
		if e.Dir != nil && !l.addDir(&file, &entry, &note) || e.Dir == nil && !l.addFile(&file, &entry, &note) {
			continue
		}
		l.entries++
		if entry.ID != "" {
			l.files = append(l.files, entry)
		}
		if mode := e.Mode & 0o7777; mode != snapshot.UsualMode(entry.Mode, e.Dir != nil, f.setting.Umask) && e.Kind() != unix.S_IFLNK {
			note.Mode = new(mode)
		}
		if file.notesOwner() {
			note.Owner = new(snapshot.Owner(e.Owner))
		}
		if f.from.Head != nil && entry.ID != "" && entry.Mode != gitops.ModeGitlink && !file.clean(e) && f.from.Head.Dir(e.Name) == nil {
			note.Object = &snapshot.Object{Mode: entry.Mode, ID: entry.ID}
		}
		if !note.Empty() {
			l.notes = append(l.notes, note)
		}
	}
	return l
}

// notesOwner reports whether a snapshot records who owns a file. A checkout that belongs to one user would otherwise
// need a note for each of its files.
func (f *File) notesOwner() bool {
	e, setting := f.Entry, f.folder.setting
	inHead := f.clean(e) || f.folder.from.Head.Dir(e.Name) != nil
	setID := e.Kind() == unix.S_IFREG && e.Mode&(unix.S_ISUID|unix.S_ISGID) != 0
	return setID || e.Owner != setting.Saver && (e.Owner != setting.Owner || !inHead) && e.Ino != 0
}

// version returns what the snapshot holds of a file. It has no ID if that is nothing.
func (f *File) version() Version {
	switch {
	case f.Left == Included && f.sub == nil:
		return Version{Content: f.Content, Size: f.Status().Size, Mtime: f.Status().Mtime}
	case f.Kept != nil:
		return *f.Kept
	}
	return Version{}
}

func (l *listing) addDir(f *File, entry *gitops.TreeEntry, note *snapshot.Note) (saved bool) {
	if f.Index != nil && (f.sub == nil || len(f.sub.items) == 0) {
		entry.Mode, entry.ID = f.Index.Mode, f.Index.ID
		return true
	}
	if f.sub == nil {
		return false
	}
	var sub Encoded
	if !f.sub.out() {
		sub = f.sub.Encoded()
	} else if v := f.version(); v.ID != "" {
		sub = Encoded{v.ID, v.Notes, v.Entries, v.Size}
	} else {
		return false
	}
	// Git makes the directories for LFS content as it needs them.
	if sub.Entries == 0 && (!f.Left.wanted() || f.folder.setting.Kind != snapshot.Worktree && strings.HasPrefix(f.Rel(), "lfs/")) {
		return false
	}
	entry.Mode, entry.ID = gitops.ModeTree, sub.Tree
	if sub.Tree == "" {
		note.Form = snapshot.EmptyDir
	}
	if sub.Notes != "" {
		l.subnotes = append(l.subnotes, gitops.TreeEntry{Name: snapshot.NotesPrefix + f.Entry.Name, Mode: gitops.ModeTree, ID: sub.Notes})
	}
	l.entries, l.bytes = l.entries+sub.Entries, l.bytes+sub.Bytes
	return true
}

func (l *listing) addFile(f *File, entry *gitops.TreeEntry, note *snapshot.Note) (saved bool) {
	e, v := f.Entry, f.version()
	switch {
	case e.Kind() == unix.S_IFIFO && f.Left == Included:
		note.Form, entry.Mode = snapshot.FIFO, gitops.ModeFile
		return true
	case v.ID == "":
		return false
	case f.Left != Included:
		entry.Mode = gitops.ModeFile // the earlier version may not have been a link
		if v.Mtime != 0 {
			note.Mtime = new(v.Mtime)
		}
	case f.folder.setting.Kind == snapshot.Worktree && e.Kind() == unix.S_IFREG:
		if !f.clean(e) {
			note.Mtime, note.Attributes = new(v.Mtime), f.Attributes.Map()
		}
		note.Converted = f.Index != nil && !f.Indexed() && !f.Scrubbed && !f.Copied && f.Index.Remembers(f.Status())
		if e.Linked {
			note.Link = e.Ino
		}
	}
	if v.Details != nil && !f.clean(e) {
		note.Removed = v.Details.Removed
	}
	entry.ID, note.Form, l.bytes = v.ID, v.Form.Noted(), l.bytes+v.Size
	if v.Form == content.Chunked {
		entry.Mode = gitops.ModeTree
	}
	return true
}

// encode passes the directory's objects to put, with the paths at which earlier commits had them.
func (l *listing) encode(path, notesPath string, put func(t gitops.Type, data []byte, path string) gitops.ID) Encoded {
	encoded := Encoded{Entries: l.entries, Bytes: l.bytes}
	if len(l.files) > 0 {
		encoded.Tree = put(gitops.Tree, gitops.EncodeTree(l.files), path)
	}
	blob := func(name string, data []byte) {
		if len(data) > 0 {
			l.subnotes = append(l.subnotes, gitops.TreeEntry{Name: name, Mode: gitops.ModeFile, ID: put(gitops.Blob, data, paths.Join(notesPath, name))})
		}
	}
	blob(snapshot.NotesBlob, snapshot.EncodeNotes(l.notes))
	blob(snapshot.OmissionsBlob, snapshot.EncodeOmissions(l.omissions))
	if len(l.subnotes) > 0 {
		encoded.Notes = put(gitops.Tree, gitops.EncodeTree(l.subnotes), notesPath)
	}
	return encoded
}

// FileVersion is a file, or a whole directory that is left out, and the version of it that a snapshot holds.
type FileVersion struct {
	File
	Version Version
}

// treeStored reports whether a store needs no tree for the folder. Most are HEAD's, which is quicker to see than to ask.
func (f *Folder) treeStored(has func(gitops.ID) bool) bool {
	id, head := f.Encoded().Tree, f.from.Head
	return id == "" || head != nil && head.Tree == id && f.path != f.setting.Path || has(id)
}

// Unstored returns what the snapshot holds, other than HEAD's files, in the folders whose trees a store lacks.
func (f *Folder) Unstored(has func(gitops.ID) bool) (held []FileVersion) {
	f.walk(func(f *Folder) bool { return !f.out() && !f.treeStored(has) }, func(file File) {
		if v := file.version(); v.ID != "" && (file.Head == nil || file.Head.ID != v.ID) {
			held = append(held, FileVersion{file, v})
		}
	})
	return held
}

// Emit passes to put the trees and notes that a store lacks. Path and notesPath say where earlier commits had them.
func (f *Folder) Emit(has func(gitops.ID) bool, path, notesPath string, put func(t gitops.Type, data []byte, path string) gitops.ID) {
	if f.out() {
		return
	}
	if e := f.Encoded(); f.treeStored(has) && (e.Notes == "" || has(e.Notes)) {
		return
	}
	f.list().encode(path, notesPath, put)
	for i, it := range f.items {
		// A directory that is left out and holds nothing has no entry, and so no notes.
		if name := f.entries[i].Name; it.sub != nil && (it.Left.wanted() || it.sub.Encoded().Entries > 0) {
			it.sub.Emit(has, paths.Join(path, name), paths.Join(notesPath, snapshot.NotesPrefix+name), put)
		}
	}
}
