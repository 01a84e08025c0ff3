package mirror

import (
	"context"
	"errors"
	"io/fs"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Top returns the part's own directory, without its children.
func (p *Part) Top() *Entry {
	return &Entry{Kind: fs.ModeDir, Perm: p.Mode, ID: p.Files, Notes: p.Notes}
}

// Guide is shown each entry of a directory before anything beneath that entry is loaded. It may have all of that skipped, or
// return a guide for it.
type Guide func(e *Entry) (inner Guide, skip bool)

// Load returns the part's own directory, with all that is beneath it. The guide may be nil.
func (p *Part) Load(ctx context.Context, guide Guide) (*Entry, error) {
	objects, err := p.Repo.Scratch.Reader(ctx)
	if err != nil {
		return nil, err
	}
	defer objects.Close()
	top := p.Top()
	_, err = loader{objects: objects, part: p, loaded: map[[2]gitops.ID]directory{}}.fill(top, 0, guide)
	return top, Damaged(ctx, err)
}

// loader reads a part's trees. It reads each only once, so that a few trees that stand for billions of files are
// counted, and refused, quickly.
type loader struct {
	objects *gitops.Reader
	part    *Part
	loaded  map[[2]gitops.ID]directory
}

type directory struct {
	children []*Entry
	omitted  []snapshot.Omission
	// count is the number of entries at any depth.
	count int64
}

// fill gives a directory all that is beneath it, and counts that.
func (l loader) fill(dir *Entry, depth int, guide Guide) (count int64, err error) {
	const deepest = 2048
	if depth > deepest {
		return 0, snapshot.Unsafe("its directories are nested more than %d deep", deepest)
	}
	key := [2]gitops.ID{dir.ID, dir.Notes}
	d, known := l.loaded[key]
	if !known || guide != nil {
		if d, err = l.read(dir, depth, guide); err != nil {
			return 0, err
		}
	}
	if guide == nil {
		l.loaded[key] = d
	}
	dir.Children, dir.Omitted = d.children, d.omitted
	return d.count, nil
}

func (l loader) read(dir *Entry, depth int, guide Guide) (d directory, err error) {
	if d.children, d.omitted, err = l.part.List(l.objects, dir); err != nil {
		return d, err
	}
	for _, e := range d.children {
		var inner Guide
		var skip bool
		if d.count++; guide != nil {
			inner, skip = guide(e)
		}
		if e.IsDir() && !skip {
			beneath, err := l.fill(e, depth+1, inner)
			if err != nil {
				return d, err
			}
			d.count += beneath
		}
		if d.count > l.part.Entries {
			return d, snapshot.Unsafe("it has more than the %d files that it claims", l.part.Entries)
		}
	}
	return d, nil
}

// List reads one directory: its entries, sorted and without their children, and what was left out of it.
func (p *Part) List(objects *gitops.Reader, dir *Entry) ([]*Entry, []snapshot.Omission, error) {
	record := readRecord(objects, dir.Notes)
	notes, notesErr := snapshot.ParseNotes(record.blob(snapshot.NotesBlob))
	omitted, omittedErr := snapshot.ParseOmissions(record.blob(snapshot.OmissionsBlob))
	listed, err := objects.Tree(dir.ID)
	if p.Repo.Unrooted != nil && (errors.Is(err, gitops.ErrMissing) || dir.ID == "") {
		listed, err = listFromNotes(notes, record), nil
	}
	if err := errors.Join(record.err, notesErr, omittedErr, err); err != nil {
		return nil, nil, err
	}
	noted := make(map[string]snapshot.Note, len(notes))
	for _, note := range notes {
		noted[string(note.Name)] = note
		if note.Form == snapshot.EmptyDir || note.Form == snapshot.FIFO {
			listed = append(listed, gitops.TreeEntry{Name: snapshot.Escape(string(note.Name)), Mode: gitops.ModeFile})
		}
	}
	entries := make([]*Entry, len(listed))
	for i, listing := range listed {
		name := snapshot.Unescape(listing.Name)
		if entries[i], err = p.entry(name, listing, noted[name]); err != nil {
			return nil, nil, err
		}
		if entries[i].IsDir() {
			entries[i].Notes = record.entries[snapshot.NotesPrefix+name]
		}
	}
	sortEntries(entries)
	for i, e := range entries {
		if !snapshot.ValidName(e.Name) || i > 0 && e.Name == entries[i-1].Name {
			return nil, nil, snapshot.Unsafe("it has a file named %.200q", e.Name)
		}
	}
	return entries, omitted, nil
}

// listFromNotes stands in for a tree that was a delta on history that is gone. It lists what differs from HEAD.
func listFromNotes(notes []snapshot.Note, record *record) (listed []gitops.TreeEntry) {
	objects := map[string]snapshot.Object{}
	for name := range record.entries {
		if dir, isDir := strings.CutPrefix(name, snapshot.NotesPrefix); isDir && dir != "" {
			objects[dir] = snapshot.Object{Mode: gitops.ModeTree}
		}
	}
	for _, note := range notes {
		switch {
		case note.Form == snapshot.EmptyDir:
			delete(objects, string(note.Name))
		case note.Object != nil:
			objects[string(note.Name)] = *note.Object
		case note.Mtime != nil && note.Form == "": // an earlier tuck noted only its name
			objects[string(note.Name)] = snapshot.Object{Mode: gitops.ModeFile}
		}
	}
	for name, object := range objects {
		listed = append(listed, gitops.TreeEntry{Name: snapshot.Escape(name), Mode: object.Mode, ID: object.ID})
	}
	return listed
}

func (p *Part) entry(name string, listed gitops.TreeEntry, note snapshot.Note) (*Entry, error) {
	e := &Entry{Name: name, ID: listed.ID, Form: note.Form, Mtime: note.Mtime, Link: note.Link, Converted: note.Converted, Removed: note.Removed}
	e.Owner, e.Attributes = note.Owner, note.Attributes
	isFile := listed.Mode == gitops.ModeFile || listed.Mode == gitops.ModeExec
	switch {
	case note.Form == snapshot.EmptyDir, listed.Mode == gitops.ModeGitlink:
		e.Kind, e.ID = fs.ModeDir, ""
	case note.Form == snapshot.FIFO:
		e.Kind = fs.ModeNamedPipe
	case note.Form == snapshot.Chunks && listed.Mode == gitops.ModeTree, note.Form != snapshot.Chunks && isFile:
	case note.Form == "" && listed.Mode == gitops.ModeTree:
		e.Kind = fs.ModeDir
	case note.Form == "" && listed.Mode == gitops.ModeSymlink:
		e.Kind = fs.ModeSymlink
	default:
		return nil, snapshot.Unsafe("%.200q has mode %o and form %q", name, listed.Mode, note.Form)
	}
	e.Perm = snapshot.UsualMode(listed.Mode, e.IsDir(), p.Umask)
	if note.Mode != nil {
		e.Perm = *note.Mode
	}
	return e, nil
}
