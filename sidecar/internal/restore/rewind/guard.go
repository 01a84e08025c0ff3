package rewind

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/save/database"
	"github.com/tuck/tuck/sidecar/internal/scan/writers"
)

// ErrChanged means that the workspace changed between its save and the rewind's first change. Nothing has been changed, and the
// rewind can be tried again from a new save.
var ErrChanged = errors.New("the workspace changed while it was being saved")

// changedSince reports whether something was written at a path after a time. A time in the future is a clock that has jumped.
func changedSince(path string, since time.Time) bool {
	var st unix.Stat_t
	return unix.Lstat(path, &st) == nil && st.Ctim.Nano() > since.UnixNano() && st.Ctim.Nano() <= time.Now().UnixNano()
}

// checkUnchanged comes just before the first change. Git's files only work together, so none may be newer than the save.
func (r *rewinding) checkUnchanged() error {
	var watched []string
	for _, c := range r.plan.changes {
		if c.From.IsGitDir() && !c.To.IsDir() {
			_ = filepath.WalkDir(c.Path, func(path string, e fs.DirEntry, _ error) error {
				if e != nil && e.Name() == "objects" {
					return fs.SkipDir
				}
				if e != nil && !e.IsDir() {
					watched = append(watched, path)
				}
				return nil
			})
		} else if c.git && !c.From.IsDir() && !c.To.IsDir() {
			watched = append(watched, c.Path)
		}
	}
	for _, g := range r.gitDirs {
		c := r.commandsFor(g)
		if c == nil && r.indexes[g.path] == nil && !slices.ContainsFunc(watched, func(path string) bool { return paths.Within(path, g.path) }) {
			continue
		}
		for _, rel := range slices.AppendSeq([]string{"HEAD", "index", "logs/HEAD", packedRefs, "reftable/tables.list"}, maps.Keys(cmp.Or(c, &commands{}).refs)) {
			watched = append(watched, g.path+"/"+rel)
		}
	}
	for path, why := range r.plan.kept {
		if why == reasonChanged && !r.LastTry && !r.inUse(path) {
			watched = append(watched, path)
		}
	}
	if slices.ContainsFunc(watched, func(path string) bool { return changedSince(path, r.Saved) }) {
		return ErrChanged
	}
	return nil
}

// inUse reports whether a process has a file open for writing, at or beneath a path.
func (r *rewinding) inUse(path string) bool {
	return slices.ContainsFunc(r.openFiles(), func(file writers.File) bool { return paths.Within(file.Path, path) || database.Of(file.Path) == path })
}

// undoable reports whether the snapshot of the present, whose save began at a time, holds what a change replaces.
// Something may have written there since, or in a way that no watcher sees.
func undoable(c change, saved time.Time) bool {
	info, err := os.Lstat(c.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return true
	case err != nil:
		return false
	case c.From == nil:
		return info.IsDir() && c.To.IsDir()
	case info.Mode().Type() != c.From.Kind:
		return false
	case c.git || c.From.Kind != 0: // Git's files only work together, and a config keeps its secrets
		return true
	case c.From.Form == "" && !isDatabase(c.Path): // a database is saved as a consistent copy, which has other bytes
		return holds(c.Path, info.Size(), c.From)
	}
	return !changedSince(c.Path, saved)
}

func holds(path string, size int64, n *mirror.Node) bool {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer f.Close()
	sum := n.Part.Repo.Format.Hasher(gitops.Blob, size)
	_, err = io.Copy(sum, f)
	return err == nil && gitops.ID(sum.Sum(nil)) == n.ID
}

func isDatabase(path string) bool {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return false
	}
	defer f.Close()
	header := make([]byte, database.HeaderSize)
	_, err = io.ReadFull(f, header)
	return err == nil && database.Is(header)
}
