package restore

import (
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/restore/write"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// difference is how a directory on disk differs from a placement. Its paths are relative to the directory, and sorted.
type difference struct {
	jobs []*job
	// outdated hold something other than their entry, and only what the occupant's index tracks. Obstacles hold anything
	// else. Extras have no entry.
	outdated, obstacles, extras []string
}

// comparison is a difference in the making.
type comparison struct {
	*placement
	// occupant may be nil.
	occupant *occupant
	mu       sync.Mutex
	difference
}

// job is the work in one directory.
type job struct {
	rel   string
	dir   *mirror.Entry
	fresh bool
	write []*mirror.Entry
	// written has the status of each of those just after it was written.
	written []gitops.Seen
}

func kindOf(st *unix.Stat_t) fs.FileMode {
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return 0
	case unix.S_IFDIR:
		return fs.ModeDir
	case unix.S_IFLNK:
		return fs.ModeSymlink
	case unix.S_IFIFO:
		return fs.ModeNamedPipe
	}
	return fs.ModeIrregular
}

// compare holds a placement against the disk, and writes nothing. The occupant, which may be nil, spares it some reading.
func compare(ctx context.Context, p *placement, o *occupant) (difference, error) {
	c := &comparison{placement: p, occupant: o}
	var group errgroup.Group
	group.SetLimit(2 * runtime.GOMAXPROCS(0))
	var visit func(j *job)
	visit = func(j *job) {
		for _, sub := range c.compareDir(j) {
			descend := func() error { visit(sub); return nil }
			if ctx.Err() == nil && !group.TryGo(descend) {
				_ = descend()
			}
		}
	}
	visit(&job{dir: p.top, fresh: !isRealDir(p.path(""))})
	_ = group.Wait()
	slices.SortFunc(c.jobs, func(a, b *job) int { return strings.Compare(a.rel, b.rel) })
	slices.Sort(c.outdated)
	slices.Sort(c.obstacles)
	slices.Sort(c.extras)
	return c.difference, context.Cause(ctx)
}

// isRealDir reports whether path leads to a directory through no link.
func isRealDir(path string) bool {
	real, err := filepath.EvalSymlinks(path)
	info, statErr := os.Lstat(path)
	return err == nil && real == path && statErr == nil && info.IsDir()
}

// compareDir fills in a job, and returns those of the subdirectories.
func (c *comparison) compareDir(j *job) (subs []*job) {
	var d difference
	var st unix.Stat_t
	fd := -1
	if !j.fresh {
		fd, _ = unix.Open(c.path(j.rel), unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		defer unix.Close(fd)
		d.extras = c.extrasIn(j)
	}
	needed := j.fresh || unix.Fstat(fd, &st) != nil || st.Mode&0o7777 != j.dir.Perm || j.dir.Perm&0o700 != 0o700 || !write.HasAttributes(&st, j.dir)
	for _, e := range j.dir.Children {
		rel := paths.Join(j.rel, e.Name)
		if c.leave(rel) {
			continue
		}
		there := !j.fresh && unix.Fstatat(fd, e.Name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil
		same := there && kindOf(&st) == e.Kind && c.holds(rel, e, &st)
		switch {
		case !there || same:
		case c.occupant.tracksAll(c.path(""), rel):
			d.outdated = append(d.outdated, rel)
		default:
			d.obstacles = append(d.obstacles, rel)
		}
		switch {
		case e.IsDir():
			subs, needed = append(subs, &job{rel: rel, dir: e, fresh: !same}), needed || !same
		case same && e.Link == 0 && write.HasAttributes(&st, e) && (e.Kind == fs.ModeSymlink || st.Mode&0o7777 == e.Perm) && (e.Mtime == nil || *e.Mtime == st.Mtim.Nano()):
			c.settle(rel, e, &st)
		default:
			j.write = append(j.write, e)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outdated, c.obstacles, c.extras = append(c.outdated, d.outdated...), append(c.obstacles, d.obstacles...), append(c.extras, d.extras...)
	if needed || len(j.write) > 0 {
		c.jobs = append(c.jobs, j)
	}
	return subs
}

// extrasIn lists what a job's directory holds besides its entries. What cannot be listed stays.
func (c *comparison) extrasIn(j *job) (extras []string) {
	dir, err := os.Open(c.path(j.rel))
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	for _, name := range names {
		if j.dir.Child(name) == nil && !c.leave(paths.Join(j.rel, name)) {
			extras = append(extras, paths.Join(j.rel, name))
		}
	}
	return extras
}

// tracksAll reports whether the index of the occupant of top has every file at or beneath a path. A nil one has none.
func (o *occupant) tracksAll(top, rel string) bool {
	return o != nil && filepath.WalkDir(filepath.Join(top, rel), func(path string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() && o.index.Find(path[len(top)+1:]) == nil {
			return fs.ErrExist
		}
		return err
	}) == nil
}

// holds reports whether what is at a path, and is of the entry's kind, has the entry's content.
func (c *comparison) holds(rel string, e *mirror.Entry, st *unix.Stat_t) bool {
	if e.ID == "" || e.IsDir() {
		return true
	}
	if c.occupant != nil && c.occupant.vouched != nil {
		if id, pointer := c.occupant.vouched.Lookup(rel, gitops.SeenOf(st)); id != "" {
			return id == e.ID && (pointer != nil) == (e.Form == snapshot.LFS)
		}
	}
	if e.Form != "" {
		return false
	}
	sum := c.Part.Repo.Format.Hasher(gitops.Blob, st.Size)
	var err error
	if e.Kind == fs.ModeSymlink {
		var target string
		target, err = os.Readlink(c.path(rel))
		_, _ = io.WriteString(sum, target)
	} else {
		err = mirror.CopyFile(sum, c.path(rel))
	}
	return err == nil && gitops.ID(sum.Sum(nil)) == e.ID
}
