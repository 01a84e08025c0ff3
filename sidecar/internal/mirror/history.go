package mirror

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
)

// ownTips returns the objects that the restored repository gets from the payloads. Some of those that are merely
// wanted may be there too, from before they were pushed.
func (r *Repository) ownTips() []gitops.ID {
	return gitops.Distinct(r.Needs, slices.DeleteFunc(slices.Clone(r.Wants), func(id gitops.ID) bool { return !r.inPayloads(id) }))
}

// reach selects what some tips need besides the prerequisites. A restore keeps all that it has fetched, so it need not know
// which commit a blob came with.
func (r *Repository) reach(tips []gitops.ID) gitops.Reach {
	return gitops.Reach{Tips: tips, Prerequisites: r.Prerequisites, Beyond: r.inPayloads, Fetched: r.restoring}
}

// DropPayloads leaves the scratch repository with just what the restored repository has, and checks that this is whole.
func (r *Repository) DropPayloads(ctx context.Context) error {
	if err := r.Scratch.KeepPacks(func(string) bool { return false }); err != nil {
		return err
	}
	_, missing, err := r.Scratch.Objects(ctx, r.reach(r.ownTips()))
	if err == nil && len(missing) > 0 && !r.partial() {
		return Mismatch("the restored repository lacks object %s", missing[0])
	}
	return err
}

// packHistory copies the repository's own objects out of the payloads, and leaves behind those that only tuck made.
func (r *Repository) packHistory(ctx context.Context) error {
	objects, _, err := r.Scratch.Objects(ctx, r.reach(gitops.Distinct(r.ownTips(), []gitops.ID{r.Staged})))
	if err != nil {
		return Damaged(ctx, err)
	}
	err = r.Scratch.Repack(ctx, slices.DeleteFunc(objects, func(o gitops.Named) bool { return o.ID == r.Staged || !r.inPayloads(o.ID) }))
	if err != nil || !r.partial() {
		return err
	}
	return r.promise()
}

// promise marks the packs as those of a partial clone. Git forgives a missing object only if such a pack leads to it,
// and the commits that came in the payloads lead to some that are still on the remote.
func (r *Repository) promise() error {
	files, err := r.Scratch.Packs()
	for _, file := range files {
		if name, isPack := strings.CutSuffix(file, ".pack"); isPack && !slices.Contains(files, name+".promisor") {
			err = errors.Join(err, os.WriteFile(name+".promisor", nil, 0o644))
		}
	}
	return err
}
