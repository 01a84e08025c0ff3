package session

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/tuck/tuck/sidecar/internal/wake"
)

// This runs the watcher, the scans and the saves side by side in one process, where the race detector sees them.
func TestSavesBesideAWriterEndWithAllOfItsWork(t *testing.T) {
	dir := t.TempDir()
	o := optionsIn(t, dir)
	sh(t, dir, `git init -q workspace; mkdir home; cd workspace; echo a >a; git add a; git commit -qm a`)
	s := open(t, o)
	must(t, s.Disk.Watch(t.Context(), nil))
	var writers sync.WaitGroup
	for _, root := range []string{o.Workspace, o.Home} {
		writers.Go(func() {
			for i := range 300 {
				sub := filepath.Join(root, fmt.Sprint("d", i%7), fmt.Sprint("e", i%5))
				_ = os.MkdirAll(sub, 0o755)
				_ = os.WriteFile(filepath.Join(sub, fmt.Sprint(i)), fmt.Append(nil, i), 0o644)
				_ = os.Link(filepath.Join(sub, fmt.Sprint(i)), filepath.Join(root, fmt.Sprint("link", i%3)))
				if i%11 == 0 {
					_ = os.Rename(filepath.Dir(sub), filepath.Join(root, fmt.Sprint("moved", i)))
					s.Disk.Changes()
				}
			}
		})
	}
	for i := range 6 {
		_, err := s.Save(t.Context(), SaveOptions{Kind: []Kind{Final, Requested, Requested}[i%3]})
		must(t, err)
	}
	writers.Wait()
	saved, err := s.Save(t.Context(), SaveOptions{})
	must(t, err)
	_, err = s.Verify(t.Context(), saved.ID)
	must(t, err)

	fresh := optionsIn(t, t.TempDir())
	fresh.Store = o.Store
	err = open(t, fresh).Restore(t.Context(), wake.Request{}, func(wake.Result) {})
	must(t, err)
	sh(t, dir, fmt.Sprintf("diff -r -x .git workspace %q >&2; diff -r home %q >&2", fresh.Workspace, fresh.Home))
}

func TestLostNamesGitStateAsWellAsFiles(t *testing.T) {
	dir := t.TempDir()
	sh(t, dir, `git init -q -b main workspace; cd workspace; echo a | tee a >b; git add .; git commit -qm a`)
	s := open(t, optionsIn(t, dir))
	saved, err := s.Save(t.Context(), SaveOptions{})
	must(t, err)
	sh(t, dir, `cd workspace; git switch -qc side; git commit -q --allow-empty -m side; git switch -q main
		echo more >>a; git stash -q; git rm -q b`)
	lost, total, err := s.Lost(t.Context(), saved.ID)
	if got := fmt.Sprint(lost, total, err); got != "[.git/index .git/refs/heads/side .git/refs/stash b] 4 <nil>" {
		t.Errorf("lost %s", got)
	}
}
