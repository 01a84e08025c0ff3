package capture

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// chooseUmask picks the umask under which most of the part's files have their usual mode, and need no note.
func (p *part) chooseUmask() {
	candidates := []uint32{0o022, 0o002, 0o077, 0o027, 0o007, 0}
	votes, best := make([]int, len(candidates)), 0
	p.top.dir.each(everywhere, func(n *node) {
		for i, umask := range candidates {
			if n.mode&0o7777 == snapshot.UsualMode(n.gitMode(), n.dir != nil, umask) {
				if votes[i]++; votes[i] > votes[best] {
					best = i
				}
				break
			}
		}
	})
	p.umask = &candidates[best]
}

// listing is one directory as a snapshot holds it.
type listing struct {
	files     []gitops.TreeEntry
	notes     []snapshot.Note
	omissions []snapshot.Omission
	// subnotes are the entries for the subdirectories' notes.
	subnotes       []gitops.TreeEntry
	entries, bytes int64
}

// list describes a directory whose subdirectories are built.
func (p *part) list(d *directory, rel string) listing {
	l := listing{files: make([]gitops.TreeEntry, 0, len(d.children))}
	for _, n := range d.children {
		note := snapshot.Note{Name: api.Path(n.name)}
		entry := gitops.TreeEntry{Name: snapshot.Escape(n.name), Mode: n.gitMode()}
		if reason := reasons[n.skip]; reason != "" && !n.isTop() {
			l.omissions = append(l.omissions, snapshot.Omission{Name: note.Name, Reason: reason})
		}
		var saved bool
		if n.dir != nil {
			saved = p.listDir(&l, n, join(rel, n.name), &entry, &note)
		} else {
			saved = p.listFile(&l, n, &entry, &note)
		}
		if !saved {
			continue
		}
		if l.entries++; entry.ID != "" {
			l.files = append(l.files, entry)
		}
		usual := snapshot.UsualMode(entry.Mode, n.dir != nil, *p.umask)
		if mode := n.mode & 0o7777; mode != usual && n.kind() != unix.S_IFLNK {
			note.Mode = &mode
		}
		if !note.Empty() {
			l.notes = append(l.notes, note)
		}
	}
	return l
}

func (p *part) listDir(l *listing, n *node, rel string, entry *gitops.TreeEntry, note *snapshot.Note) (saved bool) {
	if p.gitDir != "" && (n.isTop() || len(n.dir.children) == 0) {
		if e := p.git.index.Find(rel); e != nil && e.Mode == gitops.ModeGitlink {
			entry.Mode, entry.ID = e.Mode, e.ID
			return true
		}
	}
	// Git makes the directories for LFS content as it needs them.
	if n.isTop() || n.dir.entries == 0 && (n.skip.never() || p.kind != snapshot.Worktree && strings.HasPrefix(rel, "lfs/")) {
		return false
	}
	if entry.Mode, entry.ID = gitops.ModeTree, n.dir.tree; entry.ID == "" {
		note.Form = snapshot.EmptyDir
	}
	if n.dir.notes != "" {
		l.subnotes = append(l.subnotes, gitops.TreeEntry{Name: snapshot.NotesPrefix + n.name, Mode: gitops.ModeTree, ID: n.dir.notes})
	}
	l.entries, l.bytes = l.entries+n.dir.entries, l.bytes+n.dir.bytes
	return true
}

func (p *part) listFile(l *listing, n *node, entry *gitops.TreeEntry, note *snapshot.Note) (saved bool) {
	v := version{id: n.id, form: n.form(), size: n.size()}
	if n.skip != included {
		v = p.kept[n]
	}
	switch {
	case n.kind() == unix.S_IFIFO && n.skip == included:
		note.Form, entry.Mode = snapshot.FIFO, gitops.ModeFile
		return true
	case v.id == "":
		return false
	case n.skip != included:
		note.Mtime, entry.Mode = v.mtime, gitops.ModeFile // the earlier version may not have been a link
	case p.kind == snapshot.Worktree && n.kind() == unix.S_IFREG:
		if !n.clean() {
			note.Mtime = &n.seen.Mtime
		}
		note.Converted = n.is(refreshed) && !n.is(indexed) && !n.scrubbed
		if n.is(manyLinks) {
			note.Link = n.seen.Ino
		}
	}
	if removed, found := p.removed.Load(n); found && n.skip == included && !n.clean() {
		note.Removed = removed.([]api.Path)
	}
	if entry.ID, note.Form, l.bytes = v.id, v.form, l.bytes+v.size; v.form == snapshot.Chunks {
		entry.Mode = gitops.ModeTree
	}
	return true
}

// encode passes the directory's tree and notes to put, and returns their IDs. An empty one has none.
func (l *listing) encode(put func(t gitops.Type, data []byte, notes bool, blob string) gitops.ID) (tree, notes gitops.ID) {
	if len(l.files) > 0 {
		tree = put(gitops.Tree, gitops.EncodeTree(l.files), false, "")
	}
	if len(l.notes) > 0 {
		blob := put(gitops.Blob, snapshot.EncodeNotes(l.notes), true, snapshot.NotesBlob)
		l.subnotes = append(l.subnotes, gitops.TreeEntry{Name: snapshot.NotesBlob, Mode: gitops.ModeFile, ID: blob})
	}
	if len(l.omissions) > 0 {
		blob := put(gitops.Blob, snapshot.EncodeOmissions(l.omissions), true, snapshot.OmissionsBlob)
		l.subnotes = append(l.subnotes, gitops.TreeEntry{Name: snapshot.OmissionsBlob, Mode: gitops.ModeFile, ID: blob})
	}
	if len(l.subnotes) > 0 {
		notes = put(gitops.Tree, gitops.EncodeTree(l.subnotes), true, "")
	}
	return tree, notes
}

// build works out the trees that are out of date.
func (p *part) build(d *directory, rel string) {
	if d.has(stageBuilt) {
		return
	}
	for _, n := range d.children {
		if n.inner() != nil {
			p.build(n.dir, join(rel, n.name))
		}
	}
	l := p.list(d, rel)
	d.entries, d.bytes = l.entries, l.bytes
	d.tree, d.notes = l.encode(func(t gitops.Type, data []byte, _ bool, _ string) gitops.ID {
		return p.repository.scratch.Format.Sum(t, data)
	})
	d.current.Or(stageBuilt)
}

// lacking returns the files whose content is neither in the store nor staged. The part must be built.
func (u *upload) lacking(p *part) (files []*node) {
	p.top.dir.each(func(d *directory) bool { return d.tree != "" && !u.has(d.tree) }, func(n *node) {
		if _, pinned := p.pinned[n]; n.hasContent() && n.skip == included && n.id != n.head && !pinned && !u.has(n.id) && !u.staged.Has(n.id) {
			files = append(files, n)
		}
	})
	return files
}

// emit lists the objects of a directory that the store lacks. Path and notesPath say where earlier commits had them.
func (u *upload) emit(p *part, d *directory, rel, path, notesPath string) {
	if (d.tree == "" || u.has(d.tree)) && (d.notes == "" || u.has(d.notes)) {
		return
	}
	l := p.list(d, rel)
	l.encode(func(t gitops.Type, data []byte, notes bool, blob string) gitops.ID {
		switch {
		case !notes:
			return u.put(t, data, path)
		case t == gitops.Blob:
			return u.put(t, data, join(notesPath, blob))
		}
		return u.put(t, data, notesPath)
	})
	filesSent := u.has(d.tree)
	for _, n := range d.children {
		data, pinned := p.pinned[n]
		switch {
		case n.inner() != nil:
			u.emit(p, n.dir, join(rel, n.name), join(path, n.name), join(notesPath, snapshot.NotesPrefix+n.name))
		case filesSent || n.id == "" || n.id == n.head || n.skip != included:
		case pinned:
			u.put(gitops.Blob, data, join(path, n.name))
		default:
			u.send(gitops.Named{ID: n.id, Path: join(path, n.name)})
		}
	}
}
