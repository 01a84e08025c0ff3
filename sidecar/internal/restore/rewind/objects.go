package rewind

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/restore/write"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// lacking is what a repository needs before the target's refs can stand in it: Git may have pruned it, or a wake
// brought only the later state.
type lacking struct {
	gitDir
	// packs are files in the mirror, each index after its pack.
	packs []string
	// gone are objects that the target could do without, and that the mirror lacks too.
	gone []gitops.ID
}

// findLacking packs what a main Git directory lacks. It writes only in the mirror.
func findLacking(ctx context.Context, g gitDir) (l lacking, err error) {
	l.gitDir = g
	target, scratch := g.to.Repo, g.to.Repo.Scratch
	var had []gitops.ID
	if g.from != nil {
		had = tipsOf(g.from.Repo)
	}
	known := gitops.NewIDSet(had)
	tips, gone, err := scratch.Partition(ctx, slices.DeleteFunc(tipsOf(target), known.Has))
	l.gone = gone
	if err != nil || len(tips) == 0 {
		return l, err
	}
	objects, _, err := scratch.Objects(ctx, gitops.Reach{Tips: tips, Sent: had})
	if err != nil {
		return l, mirror.Damaged(ctx, err)
	}
	objects = slices.DeleteFunc(objects, func(o gitops.Named) bool { return o.ID == target.Staged })
	if g.from != nil {
		if objects, err = absentFrom(ctx, g.path, scratch, objects); err != nil {
			return l, err
		}
	}
	l.packs, err = scratch.PackApart(ctx, objects)
	return l, err
}

// tipsOf returns the objects from which all of a repository's can be reached.
func tipsOf(r *mirror.Repository) []gitops.ID {
	tips := []gitops.ID{r.Staged}
	for _, p := range r.Parts {
		if p.Kind != snapshot.Worktree {
			tips = append(tips, p.Commit)
		}
		for _, ref := range p.Refs {
			tips = append(tips, ref.ID)
		}
	}
	return gitops.Distinct(r.Needs, r.Wants, tips)
}

// absentFrom returns the objects that the repository at commonDir does not have.
func absentFrom(ctx context.Context, commonDir string, beside *gitops.Scratch, objects []gitops.Named) ([]gitops.Named, error) {
	ids := make([]gitops.ID, len(objects))
	for i, o := range objects {
		ids[i] = o.ID
	}
	present, err := (&gitops.Repo{CommonDir: commonDir, Format: beside.Format}).Present(ctx, filepath.Join(beside.Dir, "probe"), ids)
	there := gitops.NewIDSet(present)
	return slices.DeleteFunc(objects, func(o gitops.Named) bool { return there.Has(o.ID) }), err
}

// install copies the packs into the repository, and flushes them, since refs are about to rely on them.
func (l lacking) install(d *disk) error {
	dir := filepath.Join(l.path, "objects", "pack")
	if err := errors.Join(d.makeDir(filepath.Dir(dir)), d.makeDir(dir)); err != nil {
		return err
	}
	for _, file := range l.packs {
		path := filepath.Join(dir, filepath.Base(file))
		if stem, isPack := strings.CutSuffix(path, ".pack"); isPack && len(l.to.Repo.Remotes) > 0 && l.to.Repo.Remotes[0].Filter != "" {
			// What these objects name may have been left on the remote.
			if err := d.putBytes(stem+".promisor", 0o644, nil); err != nil {
				return err
			}
		}
		if err := d.at(path, func(root *os.Root, name string) error { return write.Object(root, name, file) }); err != nil {
			return err
		}
	}
	return nil
}
