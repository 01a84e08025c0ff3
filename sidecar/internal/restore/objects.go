package restore

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/restore/write"
)

// installObjects gives a main Git directory the mirror's packs and LFS content.
func (w *writer) installObjects(p *placement) error {
	scratch := p.Part.Repo.Scratch
	files, err := scratch.Packs()
	if err != nil {
		return err
	}
	for _, dir := range []string{"objects/pack", "objects/info"} {
		if err := w.makeDirs(p.root, p.inRoot(dir)); err != nil {
			return err
		}
	}
	lfs, _ := filepath.Glob(filepath.Join(globQuoter.Replace(scratch.Dir), gitops.LFSObjects, "*", "*", "*"))
	for _, file := range append(files, lfs...) {
		to := p.inRoot(file[len(scratch.Dir)+1:])
		if err := errors.Join(w.makeDirs(p.root, filepath.Dir(to)), write.Object(p.root.Root, to, file)); err != nil {
			return err
		}
	}
	return nil
}

var globQuoter = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// fillLFSStorage puts the content that was saved from under lfs.storage where git-lfs looks for it. A restore writes
// only in its roots, so if that place is outside them, the repository is told to look in its Git directory.
func (g *gitDir) fillLFSStorage(ctx context.Context, t *target) (warnings []string, err error) {
	pointers := g.Part.Repo.StoredLFS
	if len(pointers) == 0 {
		return nil, nil
	}
	repo, err := gitops.Open(ctx, g.path(""), "")
	if err != nil {
		return nil, err
	}
	storage := repo.LFSStorage()
	if storage == "" || !slices.ContainsFunc(pointers, func(p gitops.Pointer) bool { return p.InStorage(storage) == "" }) {
		return nil, nil
	}
	storage = filepath.Clean(storage)
	i := slices.IndexFunc(t.roots, func(root *openRoot) bool {
		return root != nil && paths.Within(storage, root.Name()) && !t.foreign(storage, root.Name())
	})
	if i < 0 {
		warning := fmt.Sprintf("lfs.storage was %q, which is outside the saved directories; the LFS content of %q is now in its Git directory",
			storage, t.manifest.NameOf(g.Part.Repo.Repository))
		return []string{warning}, gitops.Configure(ctx, g.path("config"), gitops.Setting{Key: "lfs.storage", Value: "lfs"})
	}
	root := t.roots[i]
	for _, pointer := range pointers {
		to := filepath.Join(".", storage[len(root.Name()):], strings.TrimPrefix(pointer.Path(), "lfs/"))
		err = errors.Join(err, root.MkdirAll(filepath.Dir(to), 0o755), write.Object(root.Root, to, g.path(pointer.Path())))
	}
	return nil, err
}
