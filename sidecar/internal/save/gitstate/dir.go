package gitstate

import (
	"bytes"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
)

// File is an entry of an index or of a commit, other than a directory.
type File struct {
	Name string
	ID   gitops.ID
	// status is a hash of what the index remembers of the file's status.
	status uint64
	Mode   gitops.Mode
	// Size is the file's when Git last read it, cut to 32 bits. Git makes it 0 in an entry that it does not trust.
	Size  uint32
	Stage uint8
	Flags gitops.Flags
}

// Remembers reports whether the index has this very status for the file, so that Git takes it for unchanged.
func (f *File) Remembers(s tree.Status) bool {
	return f.Size == uint32(s.Size) && f.status == hashStatus(uint32(s.Ino), s.Mtime, s.Ctime)
}

func hashStatus(inode uint32, mtime, ctime int64) uint64 {
	const odd = 0x9e3779b97f4a7c15
	sum := uint64(inode)
	for _, word := range [...]int64{mtime, ctime} {
		sum = (sum ^ sum>>29) * odd
		sum += uint64(word)
	}
	return sum
}

// Dir is one directory of an index or of a commit. It is never changed, and a nil one is empty.
type Dir struct {
	Name string
	// Files are sorted by name, then stage. Dirs are sorted by name.
	Files []File
	Dirs  []*Dir
	// Tree is the tree that holds exactly these entries. It is empty if none can, as during a conflict.
	Tree gitops.ID
	// blobs counts the files here and beneath that are no submodules. Flagged means that one of them has flags.
	blobs   int
	flagged bool
}

// File returns the first entry with a name, or nil.
func (d *Dir) File(name string) *File {
	if d == nil {
		return nil
	}
	if i, found := slices.BinarySearchFunc(d.Files, name, func(f File, name string) int { return strings.Compare(f.Name, name) }); found {
		return &d.Files[i]
	}
	return nil
}

// find returns the first entry at a path, or nil.
func (d *Dir) find(rel string) *File {
	name, rest, beneath := strings.Cut(rel, "/")
	if beneath && d != nil {
		return d.Dir(name).find(rest)
	}
	return d.File(name)
}

// Dir returns the directory with a name, or nil.
func (d *Dir) Dir(name string) *Dir {
	if d == nil {
		return nil
	}
	if i, found := slices.BinarySearchFunc(d.Dirs, name, func(d *Dir, name string) int { return strings.Compare(d.Name, name) }); found {
		return d.Dirs[i]
	}
	return nil
}

// At returns the directory at a relative path, or nil.
func (d *Dir) At(rel string) *Dir {
	for rel != "" && d != nil {
		var name string
		name, rel, _ = strings.Cut(rel, "/")
		d = d.Dir(name)
	}
	return d
}

func (d *Dir) orEmpty() *Dir {
	if d == nil {
		return &empty
	}
	return d
}

var empty Dir

// entry returns the file as gitops has it, without its status.
func (f *File) entry(path string) gitops.IndexEntry {
	return gitops.IndexEntry{Path: path, ID: f.ID, Mode: f.Mode, Stage: f.Stage, Flags: f.Flags}
}

// Each visits every file here and beneath, with its relative path.
func (d *Dir) Each(visit func(rel string, f *File)) { d.each("", visit) }

func (d *Dir) each(rel string, visit func(rel string, f *File)) {
	d = d.orEmpty()
	for i := range d.Files {
		visit(paths.Join(rel, d.Files[i].Name), &d.Files[i])
	}
	for _, sub := range d.Dirs {
		sub.each(paths.Join(rel, sub.Name), visit)
	}
}

// pairs visits the subdirectories of a and b by name. One of a pair may be nil.
func pairs(a, b *Dir, visit func(name string, a, b *Dir)) {
	for _, sub := range a.orEmpty().Dirs {
		visit(sub.Name, sub, b.Dir(sub.Name))
	}
	for _, sub := range b.orEmpty().Dirs {
		if a.Dir(sub.Name) == nil {
			visit(sub.Name, nil, sub)
		}
	}
}

// finish sorts the subdirectories, and sums up the entries.
func (d *Dir) finish() {
	slices.SortFunc(d.Dirs, func(a, b *Dir) int { return strings.Compare(a.Name, b.Name) })
	for i := range d.Files {
		if d.Files[i].Mode != gitops.ModeGitlink {
			d.blobs++
		}
		d.flagged = d.flagged || d.Files[i].Flags != 0
	}
	for _, sub := range d.Dirs {
		d.blobs, d.flagged = d.blobs+sub.blobs, d.flagged || sub.flagged
	}
}

// sum returns the directory's tree, or "" if it can have none.
func (d *Dir) sum(format gitops.Format) gitops.ID {
	entries := make([]gitops.TreeEntry, 0, len(d.Files)+len(d.Dirs))
	for _, f := range d.Files {
		if f.Stage != 0 || f.Flags&gitops.IntentToAdd != 0 {
			return ""
		}
		entries = append(entries, gitops.TreeEntry{Name: f.Name, Mode: f.Mode, ID: f.ID})
	}
	for _, sub := range d.Dirs {
		if sub.Tree == "" {
			return ""
		}
		entries = append(entries, gitops.TreeEntry{Name: sub.Name, Mode: gitops.ModeTree, ID: sub.Tree})
	}
	return format.Sum(gitops.Tree, gitops.EncodeTree(entries))
}

// builder makes directories from an index's entries as they come. Where one is equal to the last index's, it is that
// one, and costs neither memory nor a hash.
type builder struct {
	format gitops.Format
	// open are the directories on the way to the latest entry, and path is the last one's, with a slash at its end.
	open []openDir
	path []byte
}

// openDir is a directory that may get more entries. Its files lack their names and IDs, which are in text.
type openDir struct {
	name string
	old  *Dir
	// same counts the files so far while they are the old ones. Only once one differs are they all listed.
	same  int
	text  []byte
	files []File
	// ends says where each file's ID ends in text.
	ends []int
	dirs []*Dir
}

func newBuilder(format gitops.Format, old *Dir) *builder {
	return &builder{format: format, open: []openDir{{old: old}}}
}

func (b *builder) add(r *gitops.IndexRecord) {
	for !bytes.HasPrefix(r.Path, b.path) {
		b.close()
	}
	name := r.Path[len(b.path):]
	for slash := bytes.IndexByte(name, '/'); slash >= 0; slash = bytes.IndexByte(name, '/') {
		b.enter(string(name[:slash]))
		name = name[slash+1:]
	}
	nanos := func(sec, nsec uint32) int64 { return int64(sec)*1e9 + int64(nsec) }
	status := hashStatus(r.Stat.Ino, nanos(r.Stat.MtimeSec, r.Stat.MtimeNsec), nanos(r.Stat.CtimeSec, r.Stat.CtimeNsec))
	d := &b.open[len(b.open)-1]
	if d.old != nil && len(d.files) == 0 && d.same < len(d.old.Files) {
		if f := &d.old.Files[d.same]; f.status == status && f.Size == r.Stat.Size && f.Mode == r.Mode && f.Stage == r.Stage && f.Flags == r.Flags &&
			f.Name == string(name) && string(f.ID) == string(r.ID) {
			d.same++
			return
		}
	}
	d.listSame()
	d.text = append(append(d.text, name...), r.ID...)
	d.files, d.ends = append(d.files, File{status: status, Mode: r.Mode, Size: r.Stat.Size, Stage: r.Stage, Flags: r.Flags}), append(d.ends, len(d.text))
}

func (d *openDir) listSame() {
	for _, f := range d.old.orEmpty().Files[:d.same] {
		d.text = append(append(d.text, f.Name...), f.ID...)
		d.files, d.ends = append(d.files, f), append(d.ends, len(d.text))
	}
	d.same = 0
}

func (b *builder) enter(name string) {
	old := b.open[len(b.open)-1].old.Dir(name)
	b.open = slices.Grow(b.open, 1)[:len(b.open)+1]
	d := &b.open[len(b.open)-1] // an earlier directory's buffers serve again
	*d = openDir{name: name, old: old, text: d.text[:0], files: d.files[:0], ends: d.ends[:0], dirs: d.dirs[:0]}
	b.path = append(append(b.path, name...), '/')
}

func (b *builder) close() {
	d, parent := &b.open[len(b.open)-1], &b.open[len(b.open)-2]
	parent.dirs = append(parent.dirs, d.seal(b.format))
	b.open, b.path = b.open[:len(b.open)-1], b.path[:len(b.path)-len(d.name)-1]
}

func (b *builder) top() *Dir {
	for len(b.open) > 1 {
		b.close()
	}
	return b.open[0].seal(b.format)
}

func (d *openDir) seal(format gitops.Format) *Dir {
	old := d.old.orEmpty()
	sameFiles := len(d.files) == 0 && d.same == len(old.Files)
	sameDirs := slices.Equal(old.Dirs, d.dirs) || // Git orders some names differently
		len(old.Dirs) == len(d.dirs) && !slices.ContainsFunc(d.dirs, func(sub *Dir) bool { return old.Dir(sub.Name) != sub })
	if d.old != nil && sameFiles && sameDirs {
		return old
	}
	dir := &Dir{Name: d.name, Files: old.Files, Dirs: slices.Clone(d.dirs)}
	if !sameFiles {
		d.listSame()
		dir.Files = slices.Clone(d.files)
		text, start := string(d.text), 0 // so that a file costs no allocation of its own
		for i, end := range d.ends {
			dir.Files[i].Name, dir.Files[i].ID = text[start:end-format.Size()], gitops.ID(text[end-format.Size():end])
			start = end
		}
	}
	dir.finish()
	dir.Tree = dir.sum(format)
	return dir
}
