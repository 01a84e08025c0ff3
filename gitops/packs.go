package gitops

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
)

// WritePacks writes the history of tip, less that of the commits in had, to dir as packs with their indexes. They hold
// no other object, and need none to be read. The commits and the trees come first, so that reading them takes little of a pack.
func (s *Scratch) WritePacks(ctx context.Context, dir string, tip ID, had []ID) error {
	// Git sorts objects by their types only from the first tagged one on.
	const tag = "refs/tags/packed"
	if err := errors.Join(os.MkdirAll(filepath.Join(s.Dir, "refs", "tags"), 0o777), s.write(tag, tip.String()+"\n")); err != nil {
		return err
	}
	c := s.git("pack-objects", "-q", "--revs", "--non-empty", "--delta-base-offset", "--index-version=2", "--window-memory=64m", filepath.Join(dir, "pack"))
	c.stdin = strings.NewReader(tip.String() + "\n" + idLines("^", had, ""))
	c.settings = append([]Setting{{"pack.writeReverseIndex", "false"}}, frugal...)
	return c.run(ctx)
}

var packName = pattern(`^pack-[0-9a-f]{40,64}\.(pack|idx)$`)

// IsPackName reports whether a file has a name that WritePacks gives.
func IsPackName(name string) bool { return packName().MatchString(name) }

// AdoptPacks moves in some files that WritePacks wrote, as if their tips had been fetched, and returns the files' new paths.
func (s *Scratch) AdoptPacks(dir string, names []string, tips []ID) ([]string, error) {
	return s.addPacks(names, tips, func(name, path string) error { return os.Rename(filepath.Join(dir, name), path) })
}

// LinkPacks is AdoptPacks for files that stay where they are. A later call may say that they have moved.
func (s *Scratch) LinkPacks(dir string, names []string, tips []ID) ([]string, error) {
	s.linked = true
	return s.addPacks(names, tips, func(name, path string) error {
		return errors.Join(os.RemoveAll(path), os.Symlink(filepath.Join(dir, name), path))
	})
}

func (s *Scratch) addPacks(names []string, tips []ID, add func(name, path string) error) (files []string, err error) {
	for _, name := range names {
		path := filepath.Join(s.Dir, "objects", "pack", name)
		if err := add(name, path); err != nil {
			return files, err
		}
		files = append(files, path)
	}
	return files, s.noteFetched(tips)
}

// TreeOffsets returns where a commit and its trees lie in a pack that WritePacks wrote, as far as they do.
func (s *Scratch) TreeOffsets(ctx context.Context, pack string, commit ID) (offsets []int64, err error) {
	objects, err := s.revList(ctx, commit.String()+"\n", "--no-walk", "--objects", "--no-object-names", "--filter=blob:none")
	if err != nil {
		return nil, err
	}
	ids, err := parseIDs(objects)
	var p indexedPack
	defer p.close()
	if err != nil || !p.open(strings.TrimSuffix(pack, ".pack")) {
		return nil, err
	}
	buffer := make([]byte, atOnce*SHA256.Size())
	for _, id := range ids {
		if offset := p.offset(id, buffer); offset != 0 {
			offsets = append(offsets, offset)
		}
	}
	return offsets, nil
}

// Borrows reports whether a user's objects are readable here.
func (s *Scratch) Borrows() bool {
	_, err := os.Lstat(filepath.Join(s.Dir, "objects", "info", "alternates"))
	return err == nil
}
