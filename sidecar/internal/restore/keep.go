package restore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// backup copies files to their absolute paths beneath a directory.
type backup struct {
	dir    string
	spared []string
	// journal may be nil. Spare lists the files that it shows to be in a snapshot, each ended by a NUL.
	journal *journal.Journal
	spare   []byte
	// notable counts the files that someone may want back.
	notable int
}

// keepReplaced copies all that a plan overwrites or deletes, but for clean files of the occupants, which Git still has.
// It returns a warning, unless that was only the bookkeeping of a clone.
func keepReplaced(ctx context.Context, t *target, planned *plan) (warnings []string, err error) {
	if t.Replaced == "" {
		return nil, nil
	}
	k := &backup{dir: filepath.Join(t.Replaced, time.Now().UTC().Format("20060102T150405.000Z")), spared: t.spared, journal: t.Journal}
	for _, c := range planned.changes {
		if c.blocker != "" && filepath.Base(c.blocker) != ".git" {
			err = errors.Join(err, k.keep(c.blocker, func(string) bool { return true }))
		}
		// What stays in place may yet be changed there, so a link would be no copy.
		for _, rel := range c.databases {
			err = errors.Join(err, k.keep(c.path(rel), func(string) bool { return false }))
		}
		if c.Part.Kind == snapshot.CommonDir && !c.guarded && t.earlier == nil && holdsWork(ctx, c.path("")) {
			err = errors.Join(err, k.keep(c.path(""), func(path string) bool { return strings.Contains(path[len(c.path("")):], "/objects/") }))
		}
		for _, rel := range c.endangered(t.earlier != nil) {
			before := k.notable
			err = errors.Join(err, k.keep(c.path(rel), func(string) bool { return true }))
			if c.Part.Kind != snapshot.Worktree && (!paths.WithinAny(rel, "hooks", "modules", "worktrees") || strings.HasSuffix(rel, ".sample")) {
				k.notable = before
			}
		}
	}
	if err == nil && len(k.spare) > 0 {
		err = os.WriteFile(k.dir+spareSuffix, k.spare, 0o600)
	}
	trimReplaced(t.Replaced)
	if err == nil && k.notable > 0 { // the copies must be on disk before the originals go
		err = syncFileSystem(k.dir)
	}
	if err != nil {
		return nil, fmt.Errorf("keep a copy of what the restore replaces: %w", err)
	}
	if k.notable == 0 {
		return nil, nil
	}
	return []string{fmt.Sprintf("the restore replaced %s; copies are in %q", english.Plural(k.notable, "file", ""), k.dir)}, nil
}

// spareSuffix ends the name of the list, beside one restore's copies, of those that a snapshot held too.
const spareSuffix = ".spare"

// trimReplaced removes the copies that were never the only ones, that is, those of saved files, but for the
// last restore's. What it fails to remove only takes room.
func trimReplaced(dir string) {
	entries, _ := os.ReadDir(dir)
	var lists []string
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), spareSuffix) {
			lists = append(lists, filepath.Join(dir, e.Name()))
		}
	}
	for _, list := range lists[:max(0, len(lists)-1)] {
		data, _ := os.ReadFile(list)
		for file := range strings.SplitSeq(string(data), "\x00") {
			for file = filepath.Join(strings.TrimSuffix(list, spareSuffix), file); file != dir && os.Remove(file) == nil; {
				file = filepath.Dir(file)
			}
		}
		_ = os.Remove(list)
	}
}

// endangered returns the paths that a change destroys and Git cannot bring back. In a rerun, Git's word is not taken.
func (c *change) endangered(rerun bool) []string {
	uncommitted := c.uncommitted()
	return slices.DeleteFunc(sorted(c.obstacles, c.outdated, c.leftovers), func(rel string) bool {
		if _, obstacle := slices.BinarySearch(c.obstacles, rel); obstacle || rerun || !c.occupant.tracksAll(c.path(""), rel) {
			return false
		}
		if isRealDir(c.path(rel)) {
			return !slices.ContainsFunc(c.occupant.uncommitted, func(path string) bool { return paths.Within(path, rel) })
		}
		return !uncommitted[rel]
	})
}

// holdsWork reports whether a Git directory has commits or staged changes that may exist nowhere else.
func holdsWork(ctx context.Context, dir string) bool {
	if !gitops.IsGitDir(dir) {
		return false
	}
	repo, err := gitops.Open(ctx, dir, "")
	if err != nil {
		return true
	}
	commit, err := repo.Unpushed(ctx, nil)
	return err != nil || commit != "" || repo.HasStaged(ctx)
}

// keep copies the files and links at and beneath a path. Those that mayLink selects can share their content with the copy.
func (k *backup) keep(top string, mayLink func(path string) bool) error {
	if !isRealDir(filepath.Dir(top)) { // what a link leads to is not replaced
		return nil
	}
	return filepath.WalkDir(top, func(path string, d fs.DirEntry, err error) error {
		kept := filepath.Join(k.dir, path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil:
			return err
		case d.IsDir() && slices.Contains(k.spared, path):
			return fs.SkipDir
		case d.IsDir():
			return os.MkdirAll(kept, 0o700)
		case paths.Exists(kept) || d.Type()&^fs.ModeSymlink != 0: // pipes and sockets hold nothing
			return nil
		}
		k.notable++
		if k.saved(path) {
			k.spare = append(append(k.spare, path...), 0)
		}
		if err := os.MkdirAll(filepath.Dir(kept), 0o700); err != nil {
			return err
		}
		if mayLink(path) && os.Link(path, kept) == nil {
			return nil
		}
		return duplicate(path, kept)
	})
}

// saved reports whether the last snapshot holds the file at a path as it is now.
func (k *backup) saved(path string) bool {
	if k.journal == nil {
		return false
	}
	row, _ := k.journal.File(path) // without it, the file counts as unsaved
	var st unix.Stat_t
	return unix.Lstat(path, &st) == nil && row.Ctime == st.Ctim.Nano() && row.Size == st.Size && row.Inode == int64(st.Ino)
}

// duplicate copies a file, with its mode and time, or a link.
func duplicate(from, to string) error {
	info, err := os.Lstat(from)
	if err != nil {
		return err
	}
	if info.Mode().Type() == fs.ModeSymlink {
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return os.Symlink(target, to)
	}
	f, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
	if err != nil {
		return err
	}
	return errors.Join(mirror.CopyFile(f, from), f.Close(), os.Chtimes(to, time.Time{}, info.ModTime()))
}
