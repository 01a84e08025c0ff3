package folder

import (
	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/internal/save/content"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Row is the last saved version of a file, as the journal has it.
type Row journal.File

// Memory is the journal's rows, by path.
type Memory map[string]Row

// wholeForm is the form of a whole directory's row. Its object is the tree and then the notes, and its inode is the
// number of entries.
const wholeForm = "whole"

// WholeRow returns the row of a directory that is saved with all of its files or with none.
func WholeRow(path string, e Encoded, weight int64) journal.File {
	return journal.File{Path: path, Object: string(e.Tree + e.Notes), Form: wholeForm, Size: e.Bytes, Inode: e.Entries, Weight: weight}
}

func (r Row) status() tree.Status {
	return tree.Status{Size: r.Size, Mtime: r.Mtime, Ctime: r.Ctime, Ino: uint64(r.Inode)}
}

// Version returns a file's version. It has no ID if the row is of something else.
func (r Row) Version(format gitops.Format) Version {
	if len(r.Object) != format.Size() || r.Form == wholeForm {
		return Version{}
	}
	v := Version{Content: content.Content{ID: gitops.ID(r.Object), Weight: r.Weight}, Size: r.Size, Mtime: r.Mtime}
	if r.Form == string(snapshot.Chunks) {
		v.Form = content.Chunked
	}
	return v
}

// LastVersion returns what a row holds of something that is left out. A whole directory that is optional gives up its
// room when it no longer fits within the operator's limits.
func (f *File) LastVersion(r Row) Version {
	format := f.folder.setting.Format
	switch {
	case f.sub == nil:
		return r.Version(format)
	case r.Form != wholeForm || len(r.Object) < format.Size() || !f.keepsVersion() && f.sub.Has(Rationed|Oversize):
		return Version{}
	}
	files, notes := gitops.ID(r.Object[:format.Size()]), gitops.ID(r.Object[format.Size():])
	return Version{Content: content.Content{ID: files, Weight: r.Weight}, Size: r.Size, Notes: notes, Entries: r.Inode}
}

// Learn adds to an update what the journal lacks once the folder is stored. Was is the one that was stored before, or
// nil. Unsure reports whether a file may be changing unseen.
func (f *Folder) Learn(was *Folder, unsure func(path string) bool, update *journal.Update) {
	if f == was || f.out() {
		return
	}
	if was != nil && was.out() {
		was, update.Removed = nil, append(update.Removed, f.path)
	}
	if e := f.Encoded(); f.whole() && e.Tree != "" {
		update.Files = append(update.Files, WholeRow(f.path, e, f.Weight))
	}
	present, earlier := cursor{Folder: f}, cursor{Folder: was}
	for i := 0; was != nil && i < len(was.entries); i++ {
		e := &was.entries[i]
		if now := present.seek(e.Name); now.folder == nil || (now.Entry.Dir == nil) != (e.Dir == nil) || now.Left == InCopy && was.items[i].Left != InCopy {
			update.Removed = append(update.Removed, was.path+"/"+e.Name)
		}
	}
	for i := range f.items {
		switch file, old := f.file(i), earlier.seek(f.entries[i].Name); {
		case file.sub != nil:
			file.sub.Learn(old.sub, unsure, update)
		case file.ID == "" || file.Left != Included || file.Origin == Recorded || file.Form == content.InLFS:
		case old.Left != Included || old.Content != file.Content || *old.Entry != *file.Entry:
			update.Files = append(update.Files, file.row(unsure))
		}
	}
}

func (f *File) row(unsure func(path string) bool) journal.File {
	status := f.Status()
	row := journal.File{
		Path: f.Path(), Size: status.Size, Mtime: status.Mtime, Ctime: status.Ctime, Inode: int64(status.Ino),
		Object: string(f.ID), Form: string(f.Form.Noted()), Weight: f.Weight,
	}
	if f.Unsure || f.Scrubbed || f.Copied || unsure(row.Path) {
		row.Ctime = 0
	}
	return row
}
