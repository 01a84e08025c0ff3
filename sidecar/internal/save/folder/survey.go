package folder

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/save/budget"
	"github.com/tuck/tuck/sidecar/internal/save/content"
	"github.com/tuck/tuck/sidecar/internal/save/database"
	"github.com/tuck/tuck/sidecar/internal/save/gitstate"
	"github.com/tuck/tuck/sidecar/internal/scan/layout"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Hints tell what files hold without reading them. Any may be missing.
type Hints struct {
	// Pinned are a Git directory's files, by relative path.
	Pinned map[string]*gitstate.Pinned
	// Memory and IndexCheck are for a part that has not been surveyed before.
	Memory     Memory
	IndexCheck *gitstate.IndexCheck
}

// Survey returns the top folder of a part. It takes from the last one, which may be nil, all that still holds. It reads
// no content: it only checks that vouched LFS content is there, and reads the extended attributes of changed files.
func Survey(last *Folder, setting Setting, in Inputs, hints Hints) *Folder {
	if last != nil {
		setting.Umask = last.setting.Umask
	}
	if last != nil && setting == *last.setting {
		return surveyor{last.setting, hints}.folder(last, setting.Path, in)
	}
	setting.Umask = chooseUmask(in.Disk)
	return surveyor{&setting, hints}.folder(nil, setting.Path, in)
}

// chooseUmask picks the umask under which most of a part's files have their usual mode.
func chooseUmask(top *layout.Dir) uint32 {
	candidates := []uint32{0o022, 0o002, 0o077, 0o027, 0o007, 0}
	votes := make([]int, len(candidates))
	var count func(dir *layout.Dir)
	count = func(dir *layout.Dir) {
		for i := range dir.Entries {
			e := &dir.Entries[i]
			usual := func(umask uint32) bool { return e.Mode&0o7777 == snapshot.UsualMode(gitMode(e), e.Dir != nil, umask) }
			if choice := slices.IndexFunc(candidates, usual); choice >= 0 && e.Kind() != unix.S_IFLNK {
				votes[choice]++
			}
			if e.Dir != nil && !e.Dir.Class.Top {
				count(e.Dir)
			}
		}
	}
	count(top)
	return candidates[slices.Index(votes, slices.Max(votes))]
}

type surveyor struct {
	setting *Setting
	Hints
}

func (s surveyor) folder(last *Folder, path string, in Inputs) *Folder {
	if last != nil && last.from == in {
		return last
	}
	f := &Folder{setting: s.setting, path: path, from: in, entries: in.Disk.Entries}
	if in.Disk.Unreadable && len(f.entries) == 0 {
		f.entries = s.presume(last, path, in)
	}
	items := make([]Item, len(f.entries))
	f.findCompanions(items)
	earlier := cursor{Folder: last}
	for i := range f.entries {
		e := &f.entries[i]
		file, old := File{items[i], e, f, i}, earlier.seek(e.Name)
		if e.Dir != nil {
			s.directory(&file, &old)
		} else {
			s.file(&file, &old)
		}
		items[i] = file.Item
	}
	f.items = items
	f.settle()
	f.count()
	return f
}

func (f *Folder) findCompanions(items []Item) {
	for i := range f.entries {
		if e := &f.entries[i]; e.Kind() == unix.S_IFREG && database.Of(e.Name) != "" {
			if main := f.main(i); main >= 0 && f.entries[main].Kind() == unix.S_IFREG {
				items[i].role |= companion
				items[main].role |= logged
			}
		}
	}
}

func (s surveyor) directory(f, old *File) {
	dir, from := f.Entry.Dir, f.folder.from
	if link := from.Index.File(f.Entry.Name); link != nil && link.Mode == gitops.ModeGitlink {
		f.Index = link
	}
	if dir.Class.Top {
		return
	}
	in := Inputs{Disk: dir}
	if old.sub != nil && old.sameGit(f) {
		in.Index, in.Head = old.sub.from.Index, old.sub.from.Head
	} else {
		in.Index, in.Head = from.Index.Dir(f.Entry.Name), from.Head.Dir(f.Entry.Name)
	}
	if f.sub = old.sub; f.sub == nil || f.sub.from != in {
		f.sub = s.folder(old.sub, f.Path(), in)
	}
	f.Kept = old.Kept
	switch {
	case dir.Class.Left != "":
		f.Left, f.Rank = leftFor(dir.Class.Left), budget.Never
	case dir.Unreadable && in.Index != nil:
		f.Left, f.Rank = Unreadable, budget.Repository
	case dir.Unreadable:
		f.Left, f.Rank = Unreadable, f.Class().Rank(f.Path())
	}
}

func (s surveyor) file(f, old *File) {
	e, from := f.Entry, f.folder.from
	if old.sameGit(f) && old.Entry.Dir == nil {
		f.Index, f.Head = old.Index, old.Head
	} else {
		f.Index, f.Head = from.Index.File(e.Name), from.Head.File(e.Name)
	}
	if f.Head != nil && f.Head.Mode == gitops.ModeGitlink {
		f.Head = nil
	}
	tracked, wasTracked := f.Index != nil, old.Index != nil
	// What was taken out of a file stays in once it is tracked, and the other way round.
	sameSecrets := old.folder == nil || tracked == wasTracked && *old.Class() == *f.Class() ||
		f.Class().Secrets(f.Path(), tracked) == old.Class().Secrets(f.Path(), wasTracked)
	switch {
	case old.folder == nil:
		s.applyHints(f)
	case *old.Entry != *e || !sameSecrets || !f.sameLogs(old) || old.Form == content.InLFS && !sameBlob(f.Index, old.Index):
		f.Weight = old.Weight
	default:
		f.Content, f.Origin, f.Free, f.Exempt = old.Content, old.Origin, old.Free, old.Exempt
		f.Compared = old.Compared && sameBlob(f.Index, old.Index)
		if old.Left == OverBudget || old.Left == OnServer {
			f.Left = old.Left
		}
	}
	if f.Attributes = old.Attributes; s.setting.Kind == snapshot.Worktree && e.Kind() == unix.S_IFREG && !f.clean(e) &&
		(*old.Entry != *e || old.clean(old.Entry)) {
		f.Attributes = content.ReadAttributes(f.Path())
	}
	if sameBlob(f.Head, old.Head) {
		f.Kept = old.Kept
	}
	s.judge(f, old)
}

// sameGit reports whether two files are in folders that have the same entries in the index, and in HEAD.
func (f *File) sameGit(other *File) bool {
	return f.folder != nil && f.folder.from.Index == other.folder.from.Index && f.folder.from.Head == other.folder.from.Head
}

func sameBlob(a, b *gitstate.File) bool { return a == b || a != nil && b != nil && a.ID == b.ID }

// sameLogs reports whether the log and the journal beside a file, if any, are as they were.
func (f *File) sameLogs(old *File) bool {
	if !f.logged() && !old.logged() {
		return true
	}
	for _, name := range database.Companions(f.Entry.Name) {
		now, was := f.folder.find(name), old.folder.find(name)
		if !strings.HasSuffix(name, "-shm") && (now >= 0 != (was >= 0) || now >= 0 && f.folder.entries[now] != old.folder.entries[was]) {
			return false
		}
	}
	return true
}

// judge applies the rules to a file.
func (s surveyor) judge(f, old *File) {
	e, tracked := f.Entry, f.Index != nil
	if s.setting.Kind != snapshot.Worktree {
		if f.Rel() == "index" {
			f.Left = NotAFile
		} else if pinned := s.Pinned[f.Rel()]; pinned != nil {
			f.Content, f.Free, f.Origin = pinned.Content, true, Recorded
		}
	}
	switch {
	case !e.HasContent() && e.Kind() != unix.S_IFIFO:
		f.Left, f.Rank = Special, budget.Never
	case old.folder != nil && old.Entry.Kind() == e.Kind() && *old.Class() == *f.Class() && tracked == (old.Index != nil) && !f.Companion() && !old.Companion():
		f.Rank = old.Rank
		if old.Left == Credential || old.Left == Excluded {
			f.Left = old.Left
		}
	case tracked && f.Class().Part().Root.Kind != snapshot.Home:
		f.Rank = budget.Repository
	default:
		if reason := f.Class().Forbids(f.Path(), tracked); reason != "" {
			f.Left, f.Rank = leftFor(reason), budget.Never
		} else {
			f.Rank = f.PlainRank()
		}
	}
}

// PlainRank returns the rank that a file has without asking Git, which may be [budget.Unranked].
func (f *File) PlainRank() budget.Rank {
	if f.Index != nil || f.sub != nil && f.sub.from.Index != nil || f.Companion() && f.folder.from.Index.File(database.Of(f.Entry.Name)) != nil {
		return budget.Repository
	}
	return f.Class().Rank(f.Path())
}

// RankedAs returns the path in the part that Git is asked about for the file's rank. A companion goes with its database.
func (f *File) RankedAs() string {
	if f.Companion() {
		return database.Of(f.Rel())
	}
	return f.Rel()
}

// applyHints gives a file the content that the journal or the index has for its present status.
func (s surveyor) applyHints(f *File) {
	if s.Memory == nil && s.IndexCheck == nil || !f.Entry.HasContent() {
		return
	}
	var row Row
	if len(s.Memory) > 0 {
		row = s.Memory[f.Path()]
	}
	f.Weight = row.Weight
	// The index does not notice a writer that the journal's last row could not be sure of.
	if f.Entry.Touches > 0 || f.logged() || row.Object != "" && row.Ctime == 0 {
		return
	}
	if row.Object != "" && f.Class().Secrets(f.Path(), f.Index != nil) == content.InGitConfig { // it may have been read as a plain file
		return
	}
	if version := row.Version(s.setting.Format); version.ID != "" && row.status() == f.Entry.Status {
		f.Content, f.Origin = version.Content, Recorded
	} else if pointer, holds := s.IndexCheck.Holds(f.Index, f.Entry.Status); holds {
		if f.ID = f.Index.ID; row.Object == "" {
			f.Origin = Recorded
		}
		if pointer != nil {
			f.Form, f.Details = content.InLFS, &content.Details{Pointer: *pointer}
		}
	}
}

// presume returns the entries that the journal and the index know of in a directory that has never been readable.
// Those cannot be read either, and so keep their last saved versions.
func (s surveyor) presume(last *Folder, path string, in Inputs) []layout.Entry {
	if last != nil {
		return last.entries
	}
	var rels []string
	for remembered := range s.Memory {
		if rel, inside := paths.Beneath(remembered, path); inside && rel != "" {
			rels = append(rels, rel)
		}
	}
	in.Index.Each(func(rel string, f *gitstate.File) {
		if f.Mode&unix.S_IFMT == unix.S_IFREG {
			rels = append(rels, rel)
		}
	})
	class := in.Disk.Class
	class.Top, class.Whole = false, false
	return entriesFor(rels, class)
}

func entriesFor(rels []string, class layout.Class) []layout.Entry {
	beneath := map[string][]string{}
	for _, rel := range rels {
		name, rest, deeper := strings.Cut(rel, "/")
		inner := beneath[name]
		if deeper {
			inner = append(inner, rest)
		}
		beneath[name] = inner
	}
	var entries []layout.Entry
	for name, rels := range beneath {
		e := layout.Entry{Name: name, Mode: unix.S_IFREG | 0o644, Touches: 1}
		if len(rels) > 0 {
			e.Mode, e.Dir = unix.S_IFDIR|0o755, &layout.Dir{Class: class, Entries: entriesFor(rels, class)}
		}
		entries = append(entries, e)
	}
	slices.SortFunc(entries, func(a, b layout.Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries
}
