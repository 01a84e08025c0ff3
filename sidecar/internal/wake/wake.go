// Package wake works out what a machine needs before it may save, and brings that from the store.
//
// [Decide] is the whole decision, as a pure function from observed facts to a plan. [Waker.Plan] gathers the facts. The
// other methods of a Waker carry plans out:
//
//	Restore  puts a whole snapshot on the disk, and takes the session over.
//	Refill   puts back the roots that this machine has lost.
//	Fill     puts back the parts that an earlier restore had to leave out.
package wake

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/publish"
	"github.com/tuck/tuck/sidecar/internal/restore"
	"github.com/tuck/tuck/sidecar/internal/scan/kept"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/warm"
)

// Waker restores one session to this machine. The caller of a method holds the publisher's lock.
type Waker struct {
	Session   string
	Sessions  mirror.Sessions
	Publisher *publish.Publisher
	// Target says where the snapshot goes. Only Restore uses its warm objects.
	Target restore.Options
	// Mirrors is for verifying other snapshots, when one is damaged.
	Mirrors *mirror.Cache
	Kept    *kept.Paths
	// StageDir holds what a fill or a refill downloads, and the plan of one that was cut off.
	StageDir string
	// DerivedName means that the session is named after the workspace's path.
	DerivedName bool
}

// refillStage is beneath [Waker.StageDir]. A fill's stage is named after its snapshot.
const refillStage = "roots"

// parts returns a restorer of some parts.
func (w *Waker) parts(s restore.Selection, force bool) *restore.Restorer {
	options := w.Target
	options.Force, options.Warm, s.Stage = force, warm.Machine{}, filepath.Join(w.StageDir, s.Stage)
	return restore.Parts(options, s)
}

// Refill restores some roots other than the workspace from the newest snapshot, and leaves the rest as they are.
func (w *Waker) Refill(ctx context.Context, dirs []string) (warnings []string, err error) {
	if err := w.Publisher.RefreshOwned(ctx); err != nil {
		return nil, err
	}
	source, err := w.Sessions.Listed(w.Session, w.Publisher.Main()).Snapshot(ctx, "")
	if err != nil {
		return nil, err
	}
	selection := restore.Selection{Stage: refillStage}
	for i, root := range source.Roots {
		if slices.Contains(dirs, w.Target.Of(root)) {
			selection.Parts = append(selection.Parts, source.PartsIn(i)...)
		}
	}
	r := w.parts(selection, true)
	defer r.Close()
	if _, err := r.Prepare(ctx, source); err != nil {
		return nil, err
	}
	result, err := r.Apply(ctx)
	if err == nil {
		err = w.Publisher.ChangePins(pinsOf(w.Session, result.Gaps), nil)
	}
	if err != nil {
		return nil, err
	}
	_ = w.Target.Journal.Record(journal.Update{Files: result.Learned.Files}) // without it, the next save reads them again
	for _, gap := range result.Gaps {
		result.Warnings = append(result.Warnings, string(gap.Path)+" is missing: "+gap.Why)
	}
	return append(result.Warnings, fmt.Sprintf("%q had been replaced, and was filled again from the newest snapshot", dirs)), r.Finish()
}

func pinsOf(session string, gaps []restore.Gap) (pins []publish.Pin) {
	for _, gap := range gaps {
		if len(gap.Parts) > 0 {
			pins = append(pins, publish.Pin{Session: session, Snapshot: gap.Snapshot, Parts: gap.Parts})
		}
	}
	return pins
}

// RefuseOtherProject keeps a session that is named after its path from turning another project at that path into its own.
func (w *Waker) RefuseOtherProject(ctx context.Context, m *snapshot.Manifest) error {
	workspace := w.Target.Workspace
	gitDir, isRepository := gitops.GitDirOf(workspace)
	urls, commits := m.Landmarks()
	if !w.DerivedName || !isRepository || len(commits) == 0 || paths.Exists(filepath.Join(workspace, snapshot.Unfinished)) {
		return nil
	}
	repo, err := gitops.Open(ctx, gitDir, workspace)
	if err != nil || len(repo.Remotes()) == 0 {
		return nil //nolint:nilerr // it is no clone, and the usual guards protect its work
	}
	for _, remote := range repo.Remotes() {
		if slices.ContainsFunc(urls, func(url string) bool { return mirror.Anonymous(url) == mirror.Anonymous(remote.URL) }) {
			return nil
		}
	}
	if present, err := repo.Present(ctx, filepath.Join(w.Mirrors.Dir, "probe"), commits); err != nil || len(present) > 0 {
		return err
	}
	return api.Errorf(api.CodeTargetHasWork, "%q holds another project than snapshot %s does: they share no remote and no commit", workspace, m.ID).
		WithHint(fmt.Sprintf("restore the snapshot somewhere else, with `tuck restore --session %s --workspace DIR`, or pass --force to replace this project", w.Session))
}
