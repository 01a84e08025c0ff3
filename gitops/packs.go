package gitops

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// WritePacks writes the history of tip, less that of the commits in had, to dir as packs with their indexes. They hold
// no other object, and need none to be read.
func (s *Scratch) WritePacks(ctx context.Context, dir string, tip ID, had []ID) error {
	c := s.git("pack-objects", "-q", "--revs", "--non-empty", "--delta-base-offset", "--index-version=2", "--window-memory=64m", filepath.Join(dir, "pack"))
	c.stdin = strings.NewReader(tip.String() + "\n" + idLines("^", had, ""))
	c.settings = append([]Setting{{"pack.writeReverseIndex", "false"}}, frugal...)
	return c.run(ctx)
}

var packName = pattern(`^pack-[0-9a-f]{40,64}\.(pack|idx)$`)

// AdoptPacks moves in what WritePacks wrote to dir, as if tip had been fetched, and returns the files' new paths.
func (s *Scratch) AdoptPacks(dir string, tip ID) (files []string, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if !entry.Type().IsRegular() || !packName().MatchString(entry.Name()) {
			return nil, fmt.Errorf("%.100q is neither a pack nor an index", entry.Name())
		}
	}
	for _, entry := range entries {
		path := filepath.Join(s.Dir, "objects", "pack", entry.Name())
		if err := os.Rename(filepath.Join(dir, entry.Name()), path); err != nil {
			return files, err
		}
		files = append(files, path)
	}
	return files, s.noteFetched([]ID{tip})
}

// Borrows reports whether a user's objects are readable here.
func (s *Scratch) Borrows() bool {
	_, err := os.Lstat(filepath.Join(s.Dir, "objects", "info", "alternates"))
	return err == nil
}
