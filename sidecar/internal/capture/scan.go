package capture

import (
	"context"
	"errors"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// scan is one pass that brings nodes up to date with the disk. It reads no content.
type scan struct {
	*Model
	ctx   context.Context //nolint:containedctx // a scan is one call
	group errgroup.Group
	// distrust has files read again if their status cannot be relied on. Without it, marks stand for that.
	distrust bool
	// report adds what changed to Model.found.
	report bool
}

func (m *Model) newScan(ctx context.Context) *scan {
	m.round++
	s := &scan{Model: m, ctx: ctx}
	s.group.SetLimit(2 * runtime.GOMAXPROCS(0))
	return s
}

// wait returns when the directories that the scan has reached are listed.
func (s *scan) wait() error {
	_ = s.group.Wait()
	return context.Cause(s.ctx)
}

func gone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// scanRoot updates a root's top.
func (s *scan) scanRoot(r *root, deep bool) {
	var st unix.Stat_t
	if err := unix.Stat(r.path, &st); err != nil || st.Mode&unix.S_IFMT != unix.S_IFDIR {
		s.remove(r.top, r.path)
		r.top = nil
		return
	}
	r.top = s.updateDir(nil, r.top, r.path, r.path, &st, deep)
}

// scanEntry updates one name in a directory.
func (s *scan) scanEntry(parent *node, name string, deep bool) {
	path := parent.path() + "/" + name
	i, known := parent.dir.search(name)
	var old *node
	if known {
		old = parent.dir.children[i]
	}
	var st unix.Stat_t
	n := s.update(parent, old, name, path, &st, unix.Lstat(path, &st), deep)
	_ = s.wait()
	switch {
	case n == nil && known:
		parent.dir.children = slices.Delete(parent.dir.children, i, i+1)
	case n != nil && known:
		parent.dir.children[i] = n
	case n != nil:
		parent.dir.children = slices.Insert(parent.dir.children, i, n)
	}
}

// scanNode updates a node that is in the model.
func (s *scan) scanNode(n *node, deep bool) {
	if n.parent == nil {
		s.scanRoot(n.dir.part.root, deep)
		_ = s.wait()
	} else {
		s.scanEntry(n.parent, n.name, deep)
	}
}

// list brings a directory's children up to date, and with deep set all beneath them.
func (s *scan) list(n *node, path string, deep bool) {
	if s.ctx.Err() != nil {
		return
	}
	s.Journal.UnmarkCache(path)
	s.Watcher.Add(path, n.seen.Ino)
	var names []string
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err == nil {
		defer dir.Close()
		names, err = dir.Readdirnames(-1)
	}
	if err != nil && !gone(err) {
		s.cannotRead(n) // its children stay as they were last seen
		return
	}
	if n.skip == unreadable {
		n.leaveOut(included)
	}
	if n.isTop() && n.dir.part.kind != snapshot.Worktree {
		s.noteIndex(n.dir.part)
	}
	slices.Sort(names)
	old, children := n.dir.children, make([]*node, 0, len(names))
	for _, name := range slices.Compact(names) {
		for ; len(old) > 0 && old[0].name < name; old = old[1:] {
			s.remove(old[0], path+"/"+old[0].name)
		}
		var child *node
		if len(old) > 0 && old[0].name == name {
			child, old = old[0], old[1:]
		}
		var st unix.Stat_t
		err := unix.Fstatat(int(dir.Fd()), name, &st, unix.AT_SYMLINK_NOFOLLOW)
		if child = s.update(n, child, name, path+"/"+name, &st, err, deep); child != nil {
			children = append(children, child)
		}
	}
	for _, child := range old {
		s.remove(child, path+"/"+child.name)
	}
	n.dir.children = children
}

func (m *Model) cannotRead(n *node) {
	n.leaveOut(unreadable)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unsettled[n] = true
}

// update returns the node for a name whose status is st, or nil if it has none. Old is the node that it had.
func (s *scan) update(parent, old *node, name, path string, st *unix.Stat_t, statErr error, deep bool) *node {
	switch {
	case gone(statErr) || !s.wanted(parent, path, st):
		s.remove(old, path)
		return nil
	case statErr != nil:
		s.cannotRead(parent)
		return old
	}
	if name == ".git" {
		s.mu.Lock()
		s.dotGits[strings.TrimSuffix(path, "/.git")] = true
		s.mu.Unlock()
	}
	if old != nil && old.kind() != st.Mode&unix.S_IFMT {
		s.remove(old, path)
		old = nil
	}
	if st.Mode&unix.S_IFMT == unix.S_IFDIR {
		return s.updateDir(parent, old, name, path, st, deep)
	}
	n := old
	if n == nil {
		n = &node{name: name, parent: parent}
	}
	seen := gitops.SeenOf(st)
	if n.skip == elsewhere && databaseOf(name) != "" {
		seen.Ctime = n.seen.Ctime // copying the database touches its log
	}
	switch {
	case old == nil || n.seen != seen || n.mode != st.Mode:
		s.noteChange(n, path, st.Nlink > 1)
		n.seen, n.mode = seen, st.Mode
		n.set(manyLinks, st.Nlink > 1)
		n.forget()
	case s.distrust && n.is(unsure):
		n.set(suspect, true)
		n.forget()
	}
	return n
}

// wanted reports whether a path belongs in the model.
func (s *scan) wanted(parent *node, path string, st *unix.Stat_t) bool {
	p := parent.dir.part
	rel, _ := beneath(path, p.path)
	switch {
	case s.foreign(path):
		return false
	case p.kind != snapshot.Worktree && p.root.host != "" && st.Mode&unix.S_IFMT == unix.S_IFDIR:
		return !gitops.Transient(rel) && s.belongsToHost(p, path)
	case p.kind != snapshot.Worktree:
		return !gitops.Transient(rel)
	case parent.dir.narrow:
		_, kept := s.Rules.Kept(p.root.place(path))
		return kept || p.tracks(rel)
	}
	// An empty file system's own directory is root's, and a restore's is never work.
	return parent.parent != nil || rel != snapshot.Unfinished && (rel != "lost+found" || st.Uid != 0 || st.Mode&0o777 != 0o700)
}

func (s *scan) updateDir(parent, n *node, name, path string, st *unix.Stat_t, deep bool) *node {
	want := s.classify(parent, path)
	if n != nil && !want.fits(n) {
		s.remove(n, path)
		n = nil
	}
	if n == nil {
		n, deep = s.newDir(parent, name, path, want), true
	}
	if n.mode != st.Mode || n.dir.rebuild != want.rebuild {
		s.noteChange(n, path, false)
		n.mode, n.dir.rebuild = st.Mode, want.rebuild
		if n.changed(); parent != nil {
			parent.changed()
		}
		deep = true // it may have become readable
	}
	if deep = deep || n.seen.Ino != st.Ino || n.skip == unreadable; !deep || n.dir.round == s.round {
		return n
	}
	n.seen.Ino, n.dir.round = st.Ino, s.round
	if want.skip.never() && !s.mustEnter(n, path) {
		s.close(n, path)
	} else if !s.group.TryGo(func() error { s.list(n, path, true); return nil }) {
		s.list(n, path, true)
	}
	return n
}

func (s *scan) newDir(parent *node, name, path string, want class) *node {
	n := &node{name: name, parent: parent, skip: want.skip, dir: &directory{narrow: want.narrow}}
	s.mu.Lock()
	defer s.mu.Unlock()
	if want.kind == "" {
		if n.dir.part = parent.dir.part; want.skip.never() {
			n.dir.part.closed[n] = true
		}
		return n
	}
	n.dir.part = &part{
		kind: want.kind, path: path, gitDir: want.gitDir, root: s.rootOf(path), top: n, fresh: true,
		closed: map[*node]bool{}, pinned: map[*node][]byte{}, pointers: map[*node]gitops.Pointer{}, kept: map[*node]version{},
		copied: map[*node]int64{}, sources: map[string]bool{},
	}
	s.parts[path] = n.dir.part
	return n
}

// mustEnter reports whether a directory that is left out holds something that is not.
func (s *scan) mustEnter(n *node, path string) bool {
	p := n.dir.part
	rel, _ := beneath(path, p.path)
	_, kept := s.Rules.Kept(p.root.place(path))
	return n.skip != credential && (kept || p.tracks(rel))
}

// close stops following a directory that is left out.
func (s *scan) close(n *node, path string) {
	for _, child := range n.dir.children {
		s.remove(child, path+"/"+child.name)
	}
	n.dir.children = nil
	s.Watcher.Drop(path)
	s.Journal.MarkCache(path, n.dir.rebuild)
}

// noteChange records what follows from a change to a node, whose old status it still has.
func (s *scan) noteChange(n *node, path string, linked bool) {
	p := n.part()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.report && !p.fresh && (n.dir == nil || !n.dir.part.fresh) {
		s.found = append(s.found, path)
	}
	p.touched = true
	p.ignoresChanged = p.ignoresChanged || n.name == ".gitignore"
	if n.is(manyLinks) {
		s.linked[n.seen.Ino] = true
	}
	if linked && !p.fresh {
		s.relink = append(s.relink, n)
	}
	if p.root.Kind == snapshot.Home && n.parent != nil && n.dir == nil {
		s.databaseChanged(n)
	}
}

// remove takes a node, which may be nil, and all beneath it out of the model. The caller unlinks it from its parent.
func (s *scan) remove(n *node, path string) {
	if n == nil {
		return
	}
	s.noteChange(n, path, false)
	if n.parent != nil {
		n.parent.changed()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removed = append(s.removed, path)
	n.walk(func(n *node) {
		p := n.part()
		n.set(detached, true)
		delete(s.unsettled, n)
		delete(s.learned, n)
		delete(p.closed, n)
		delete(p.pinned, n)
		delete(p.pointers, n)
		delete(p.kept, n)
		delete(p.copied, n)
		p.removed.Delete(n)
		if n.is(manyLinks) {
			s.linked[n.seen.Ino] = true
		}
		if n.isTop() && s.parts[n.dir.part.path] == n.dir.part {
			delete(s.parts, n.dir.part.path)
		}
	})
}

// noteIndex notes the status of a Git directory's index, which has no node.
func (s *scan) noteIndex(p *part) {
	var st unix.Stat_t
	if unix.Stat(p.path+"/index", &st) != nil {
		st = unix.Stat_t{}
	}
	p.indexOnDisk = gitops.SeenOf(&st)
}
