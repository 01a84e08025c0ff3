package gitops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Stashes returns the entries of the stash, newest first, each with its message.
func (r *Repo) Stashes(ctx context.Context) (stashes []LogEntry, err error) {
	out, err := r.git("log", "--walk-reflogs", "--no-show-signature", "--ignore-missing", "--format=%H %gs", StashRef, "--").output(ctx)
	for _, line := range records(out, "\n") {
		name, message, _ := strings.Cut(line, " ")
		if id, err := ParseID(name); err == nil {
			stashes = append(stashes, LogEntry{id, message})
		}
	}
	return stashes, err
}

// StashRef is the ref whose log is the stash.
const StashRef = "refs/stash"

// EditStash puts entries on top of the stash, unless it has them, and then drops others. Only a rewind may call it.
func (r *Repo) EditStash(ctx context.Context, add, drop []LogEntry) error {
	have, err := r.Stashes(ctx)
	is := func(a LogEntry) func(LogEntry) bool { return func(b LogEntry) bool { return a.ID == b.ID } }
	for _, stash := range slices.Backward(add) {
		if err == nil && !slices.ContainsFunc(have, is(stash)) {
			err = r.git("update-ref", "--create-reflog", "-m", cmp.Or(stash.Subject, "stash"), StashRef, stash.ID.String()).run(ctx)
			have = slices.Insert(have, 0, stash)
		}
	}
	left := len(have)
	for i, stash := range slices.Backward(have) {
		if err != nil || !slices.ContainsFunc(drop, is(stash)) {
			continue
		}
		if left--; left == 0 {
			return r.SetRefs(ctx, []Ref{{Name: StashRef}})
		}
		err = r.git("reflog", "delete", "--updateref", "--rewrite", fmt.Sprintf("%s@{%d}", StashRef, i)).run(ctx)
	}
	return err
}

// StashesIn reads the stash from copies of the files that hold it, which it writes in the empty directory dir.
func (s *Scratch) StashesIn(ctx context.Context, dir string, files map[string][]byte, reftable bool) ([]LogEntry, error) {
	view, err := NewScratch(dir, s.Format)
	if err == nil {
		err = view.Borrow(&Repo{CommonDir: s.Dir})
	}
	for name, data := range files {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600))
	}
	if err == nil && reftable {
		err = Configure(ctx, filepath.Join(dir, "config"), Setting{"extensions.refStorage", "reftable"})
	}
	if err != nil {
		return nil, err
	}
	return (&Repo{GitDir: dir}).Stashes(ctx)
}
