package rewind

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
)

// buildIndex returns the target's index, with the statuses that the present one has for the same blobs, so that Git
// need not read every file again.
func buildIndex(ctx context.Context, g gitDir) (*gitops.Index, error) {
	present := make(chan []gitops.IndexEntry, 1)
	go func() { present <- settledEntries(g) }()
	index, err := g.to.Index(ctx)
	old := <-present
	for i := range index.Entries {
		e := &index.Entries[i]
		for len(old) > 0 && old[0].Path < e.Path {
			old = old[1:]
		}
		if len(old) > 0 && old[0].Same(e) {
			e.Stat = old[0].Stat
		}
	}
	return index, err
}

// settledEntries returns the entries of the present index whose statuses can be trusted. Git doubts a file that is as
// new as the index, and would no longer under a newer one.
func settledEntries(g gitDir) []gitops.IndexEntry {
	info, err := os.Stat(filepath.Join(g.path, "index"))
	if err != nil {
		return nil
	}
	index, err := (&gitops.Repo{GitDir: g.path, CommonDir: gitops.CommonDir(g.path), Format: g.to.Repo.Format}).ReadIndex()
	if err != nil {
		return nil // Git then reads the files
	}
	written := info.ModTime().Unix()
	return slices.DeleteFunc(index.Entries, func(e gitops.IndexEntry) bool { return int64(e.Stat.MtimeSec) >= written })
}

// writeIndex follows the files. It notes the status of each that holds its entry's blob and has no fitting one yet,
// since commands such as `git merge --abort` take any other for an edit.
func (a *applier) writeIndex(ctx context.Context, g gitDir, index *gitops.Index) error {
	path := filepath.Join(g.path, "index")
	if len(index.Entries)+len(index.Undo) == 0 {
		_, err := a.remove(path)
		return err
	}
	for dir, p := range a.to.Placed {
		if p.GitDir != g.to.Key {
			continue
		}
		for _, c := range a.changes {
			if rel, err := filepath.Rel(dir, c.Path); err == nil && index.Find(rel) != nil {
				index.Find(rel).Stat = gitops.Stat{}
			}
		}
		for i := range index.Entries {
			if err := a.refresh(ctx, dir, &index.Entries[i]); err != nil {
				return err
			}
		}
	}
	return a.putBytes(path, fs.FileMode(0o666&^g.to.Umask), index.Encode(g.to.Repo.Format))
}

func (a *applier) refresh(ctx context.Context, worktree string, e *gitops.IndexEntry) error {
	if e.Stat != (gitops.Stat{}) || e.Stage != 0 || e.Flags&gitops.IntentToAdd != 0 {
		return nil
	}
	path := worktree + "/" + e.Path
	n, err := a.to.Find(ctx, path)
	var st unix.Stat_t
	if n == nil || n.IsDir() || n.ID != e.ID && !n.Converted || unix.Lstat(path, &st) != nil {
		return err
	}
	// A file that was kept, or has been written since the save, may hold anything.
	if !a.isKept(path) && (a.written[path] || st.Ctim.Nano() <= a.saved.UnixNano()) {
		e.Stat = gitops.StatOf(&st)
	}
	return nil
}

func (p *plan) isKept(path string) bool {
	return path != "/" && len(p.kept) > 0 && (p.kept[path] != "" || p.isKept(filepath.Dir(path)))
}
