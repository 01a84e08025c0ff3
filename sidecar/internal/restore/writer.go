package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	"github.com/tuck/tuck/sidecar/internal/fault"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/restore/write"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// writer carries out changes.
type writer struct {
	advance func(int64)
	// spared are the absolute paths that no removal may take along.
	spared []string

	mu sync.Mutex
	// links has the first name written of each file that has several.
	links map[linkKey]string
}

type linkKey struct {
	root *openRoot
	link uint64
	id   gitops.ID
}

// clear removes whatever is at a name.
func (w *writer) clear(root *openRoot, name string) error {
	path := filepath.Join(root.Name(), name)
	for _, spared := range w.spared {
		if spared == path || strings.HasPrefix(spared, path+"/") {
			return snapshot.Unsafe("it would replace %q, which holds %q", path, spared)
		}
	}
	err := root.RemoveAll(name)
	if errors.Is(err, fs.ErrPermission) {
		unlock(root, name)
		err = root.RemoveAll(name)
	}
	return err
}

// unlock lets the owner change the directories at and beneath a name. A failure shows in what comes next.
func unlock(root *openRoot, name string) {
	if info, err := root.Lstat(name); err != nil || !info.IsDir() {
		return
	}
	_ = root.Chmod(name, 0o700)
	if dir, err := root.Open(name); err == nil {
		names, _ := dir.Readdirnames(-1)
		_ = dir.Close()
		for _, child := range names {
			unlock(root, filepath.Join(name, child))
		}
	}
}

// makeDir makes sure that a name, whose parent is a real directory, is one that its owner can write in.
func (w *writer) makeDir(root *openRoot, name string) error {
	err := root.Mkdir(name, 0o755)
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	info, err := root.Lstat(name)
	switch {
	case err != nil || info.IsDir() && info.Mode()&0o700 == 0o700:
		return err
	case info.IsDir():
		return root.Chmod(name, info.Mode()|0o700)
	}
	if err := w.clear(root, name); err != nil {
		return err
	}
	return root.Mkdir(name, 0o755)
}

// makeDirs is makeDir for each step of a path, so that none is a link.
func (w *writer) makeDirs(root *openRoot, path string) error {
	if path == "." {
		return nil
	}
	if err := w.makeDirs(root, filepath.Dir(path)); err != nil {
		return err
	}
	return w.makeDir(root, path)
}

// write makes a change's directories, and the files in each as soon as it is there.
func (w *writer) write(ctx context.Context, p *change) error {
	if err := w.makeDirs(p.root, p.inRoot("")); err != nil {
		return err
	}
	const mostWriters, jobsPerWriter = 8, 16
	group, ctx := errgroup.WithContext(ctx)
	ready := make(chan *job, len(p.jobs))
	group.Go(func() error {
		defer close(ready)
		for _, j := range p.jobs {
			if err := w.makeDir(p.root, p.inRoot(j.rel)); err != nil {
				return err
			}
			ready <- j
		}
		return nil
	})
	busy := slices.DeleteFunc(slices.Clone(p.jobs), func(j *job) bool { return len(j.write) == 0 })
	for range min((len(busy)+jobsPerWriter-1)/jobsPerWriter, runtime.GOMAXPROCS(0)+1, mostWriters) {
		group.Go(func() error {
			objects, err := p.Part.Repo.Scratch.Reader(ctx)
			if err != nil {
				return err
			}
			defer objects.Close()
			for j := range ready {
				if err := w.writeJob(objects, p, j); err != nil {
					return mirror.Damaged(ctx, err)
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func (w *writer) writeJob(objects *gitops.Reader, p *change, j *job) error {
	if len(j.write) == 0 {
		return nil
	}
	dir, err := p.root.OpenRoot(p.inRoot(j.rel))
	if err != nil {
		return err
	}
	defer dir.Close()
	j.written = make([]gitops.Seen, len(j.write))
	for i, e := range j.write {
		if !j.fresh {
			if err := w.clear(p.root, p.inRoot(paths.Join(j.rel, e.Name))); err != nil {
				return err
			}
		}
		if err := w.writeEntry(objects, p, dir, paths.Join(j.rel, e.Name), e, &j.written[i]); err != nil {
			return fmt.Errorf("write %q: %w", p.path(paths.Join(j.rel, e.Name)), err)
		}
		fault.Point("restore.file")
		w.advance(1)
	}
	return nil
}

func (w *writer) writeEntry(objects *gitops.Reader, p *change, dir *os.Root, rel string, e *mirror.Entry, written *gitops.Seen) error {
	switch {
	case e.Kind != 0:
		return write.LinkOrPipe(objects, dir, e.Name, e)
	case e.Link != 0:
		w.mu.Lock()
		defer w.mu.Unlock()
		key := linkKey{p.root, e.Link, e.ID}
		// Where the file system refuses a link, a copy has the same bytes.
		if first, found := w.links[key]; found && p.root.Link(first, p.inRoot(rel)) == nil {
			return nil
		}
		w.links[key] = p.inRoot(rel)
	}
	return p.writeFile(objects, dir, rel, e, written)
}

func (p *change) writeFile(objects *gitops.Reader, dir *os.Root, rel string, e *mirror.Entry, written *gitops.Seen) error {
	st, err := write.File(dir, e.Name, e, func(w io.Writer) error { return p.Copy(objects, e, w) })
	if *written = gitops.SeenOf(&st); err != nil || e.Mtime == nil {
		return err
	}
	written.Mtime = 0 // the file system may round it
	return write.Mtime(dir, e.Name, cmp.Or(p.renewed[rel], *e.Mtime))
}

// check looks at each file that was written, as it is now that all are.
func (p *change) check() error {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, j := range p.jobs {
		if len(j.write) > 0 {
			group.Go(func() error { return p.checkJob(j) })
		}
	}
	return group.Wait()
}

func (p *change) checkJob(j *job) error {
	dir, err := unix.Open(p.path(j.rel), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return mirror.Mismatch("%q was written, and is gone: %w", p.path(j.rel), err)
	}
	defer unix.Close(dir)
	for i, e := range j.write {
		var st unix.Stat_t
		rel, was := paths.Join(j.rel, e.Name), j.written[i]
		if err := unix.Fstatat(dir, e.Name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return mirror.Mismatch("%q was written, and is gone: %w", p.path(rel), err)
		}
		changed := was.Ino != 0 && (st.Ino != was.Ino || st.Size != was.Size || was.Mtime != 0 && st.Mtim.Nano() != was.Mtime)
		if changed || kindOf(&st) != e.Kind || e.Kind != fs.ModeSymlink && st.Mode&0o777 != e.Perm&0o777 {
			return mirror.Mismatch("%q is not as it was written", p.path(rel))
		}
		p.settle(rel, e, &st)
	}
	return nil
}

// lock gives the directories their modes, which may forbid further writes.
func (p *change) lock() error {
	for _, j := range slices.Backward(p.jobs) {
		write.Owner(p.root.Root, p.inRoot(j.rel), j.dir)
		if info, err := os.Lstat(p.path(j.rel)); err == nil && info.Mode() == fs.ModeDir|snapshot.FileMode(j.dir.Perm) {
			continue // most have it already, and a look is far cheaper than a change through the root
		}
		err := p.root.Chmod(p.inRoot(j.rel), snapshot.FileMode(j.dir.Perm))
		// A root may be someone else's mount point, and Git removes a directory along with its last ref.
		if err != nil && p.inRoot(j.rel) != "." && (p.Part.Kind == snapshot.Worktree || !errors.Is(err, fs.ErrNotExist)) {
			return err
		}
	}
	return nil
}
