package gitops

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// LFSStorage returns the directory in which lfs.storage has the repository keep its LFS content. It is empty if that
// is in the common directory, as it is by default.
func (r *Repo) LFSStorage() string {
	dir := r.Setting("lfs.storage")
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(r.CommonDir, dir)
	}
	if within(filepath.Clean(dir), r.CommonDir) {
		return ""
	}
	return dir
}

// InStorage returns the file that holds the content in a directory that lfs.storage names, or "" if there is none.
func (p Pointer) InStorage(storage string) string {
	path := filepath.Join(storage, strings.TrimPrefix(p.Path(), "lfs/"))
	if info, err := os.Stat(path); err != nil || info.Size() != p.Size {
		return ""
	}
	return path
}

// Pointers returns the LFS pointers among some objects, sorted and each once.
func (s *Scratch) Pointers(ctx context.Context, objects []Named) ([]Pointer, error) {
	names := make([]string, len(objects))
	for i, object := range objects {
		names[i] = object.ID.String()
	}
	infos, err := s.Inspect(ctx, names)
	infos = slices.DeleteFunc(infos, func(i Info) bool { return i.Type != Blob || i.Size < minPointer || i.Size > maxPointer })
	if len(infos) == 0 {
		return nil, err
	}
	reader, err := s.Reader(ctx)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	var pointers []Pointer
	for _, info := range infos {
		switch pointer, err := reader.Pointer(info.ID); {
		case err == nil:
			pointers = append(pointers, pointer)
		case !errors.Is(err, ErrUnexpected):
			return nil, err
		}
	}
	slices.SortFunc(pointers, func(a, b Pointer) int { return strings.Compare(a.OID, b.OID) })
	return slices.Compact(pointers), nil
}
