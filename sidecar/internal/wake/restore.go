package wake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/publish"
	"github.com/tuck/tuck/sidecar/internal/restore"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// Request says which snapshot to restore. By default it is the newest.
type Request struct {
	Snapshot string
	// Release is the manager's release event, or zero. The newest snapshot that inherited its release is restored.
	Release api.Event
	// From is another session to read, which is left as it is.
	From string
	// Turn, if not 0, chooses the start of that turn.
	Turn  int
	Force bool
	// Boot means that the service is starting. The workspace then comes from a machine image, so what Git ignores there is no
	// one's work. And the event may be an earlier boot's, so a release that the store recorded counts only while it stands.
	Boot bool
	// Surviving are the roots, other than the workspace, that this machine still has. They are left as they are.
	Surviving []string
}

// Result is all that a restore has to tell the agent and the manager.
type Result struct {
	restore.Result
	// Shown and Manifest describe the snapshot. The manifest's roots include those that were filled in from earlier snapshots.
	Shown    api.Shown
	Manifest snapshot.Manifest
	Places   mirror.Places
	// Release is the request's.
	Release api.Event
	// Slept means that the old machine was released on this snapshot, with nothing missing, and that nothing came after.
	// Fallback means that the head records a fallback.
	Slept, Fallback bool
	// Newer are the snapshots that were made after this one, on any line. Undos are the states from before the rewinds that
	// no turn has followed.
	Newer, Undos []api.Snapshot
	// RecoveryPoint is the newest earlier snapshot that lacks nothing of the repository, or "".
	RecoveryPoint string
	// Missing is what this restore, or an earlier one, could not bring back. Filled is what an earlier one could not, and
	// this one did.
	Missing []api.Missing
	Filled  []api.Path
}

// errMoved means that a newer snapshot appeared during a restore of the newest.
var errMoved = errors.New("the session was saved again during the restore")

// restoration is a restore that is under way.
type restoration struct {
	*Waker
	Request
	takeover *publish.Takeover
	catalog  *mirror.Catalog
	// chosen is the ID of the snapshot to restore. Source is set once its manifest has been read.
	chosen string
	source mirror.Snapshot
	// inUse means that the machine which had the session was never released.
	inUse bool
	// probe begins to try the store out, which the first write to it would wait for.
	probe func()
	// moves counts the times that the old machine was ahead.
	moves int
}

// Restore puts a snapshot on the disk, and takes the session over. It calls brief while the restore still counts as
// unfinished, so that no crash leaves a workspace without its prompt.
func (w *Waker) Restore(ctx context.Context, request Request, brief func(Result)) error {
	r := &restoration{Waker: w, Request: request, takeover: w.Publisher.Takeover()}
	var probing sync.WaitGroup
	defer probing.Wait()
	r.probe = sync.OnceFunc(func() { probing.Go(func() { _ = store.Supported(ctx, w.Sessions.Store) }) }) // that write hears the outcome
	if err := r.choose(ctx); err != nil && !r.catchUpWith(ctx, err) {
		return r.withAlternative(ctx, err)
	}
	warning := r.passOverEmptied(ctx)
	r.inUse = r.From == "" && w.Publisher.Main().Head.Release == nil && !w.Publisher.Owns() && !w.DerivedName
	if !r.Force {
		if err := w.RefuseOtherProject(ctx, r.source.Manifest); err != nil {
			return err
		}
	}
	options := w.Target
	options.Force, options.Image, options.Surviving = r.Force, r.Boot, r.Surviving
	options.Warm.Session = r.catalog.Session
	restorer := restore.Whole(options)
	defer restorer.Close()
	result, err := r.write(ctx, restorer)
	for err != nil && (restorer.DropWarm(ctx, err) || r.catchUpWith(ctx, err)) {
		result, err = r.write(ctx, restorer)
	}
	if err != nil {
		restorer.Close()
		return mirror.WithRescue(r.withAlternative(ctx, err), r.source.Manifest)
	}
	if result.Warnings = append(result.Warnings, warning...); r.From != "" {
		if err := r.storeFork(ctx, &result); err != nil {
			return err
		}
	}
	if err := r.conclude(ctx, &result); err != nil {
		return err
	}
	brief(result)
	if err := restorer.Finish(); err != nil {
		return err
	}
	_ = w.Target.Journal.Record(result.Learned) // without it, the next save uploads all
	r.takeover.Finish(ctx, result.Shown.Snapshot)
	return nil
}

// write is one try. It takes the session over once nothing but the disk can fail the restore.
func (r *restoration) write(ctx context.Context, restorer *restore.Restorer) (result Result, err error) {
	gaps, err := restorer.Prepare(ctx, r.source)
	if err != nil {
		return result, err
	}
	fence := sync.OnceValue(func() (err error) {
		if r.From == "" {
			if err = r.takeover.Fence(ctx, pinsOf(r.Session, gaps)); err == nil && r.overtaken() {
				err = errMoved
			}
		}
		return err
	})
	go fence() //nolint:errcheck // both calls below hear the outcome
	restored, err := restorer.ApplyIf(ctx, fence)
	if err = cmp.Or(fence(), err); err != nil {
		return result, err
	}
	result = r.describe()
	result.Result = restored
	return result, nil
}

// choose reads the store, and finds the snapshot to restore.
func (r *restoration) choose(ctx context.Context) error {
	main := r.Publisher.Main()
	c, err := r.Sessions.CatalogOf(ctx, r.Session, main)
	if r.Boot && main.Head.Newest() != "" && !main.Rebuilt { // a fork is a session of its own after its first boot
		r.From, r.Turn = "", 0
	}
	if err == nil && r.From != "" {
		c, err = r.parentCatalog(ctx)
	}
	if err != nil {
		return err
	}
	if r.Turn > 0 {
		if r.Snapshot, err = startOfTurn(c, r.Turn); err != nil {
			return err
		}
	}
	_, id, err := c.Resolve(r.wanted(c.Lines[0].Head))
	if err != nil {
		return err
	}
	r.catalog, r.chosen = c, id
	r.probe()
	source, err := c.Snapshot(ctx, id)
	if err == nil {
		r.source = source
	}
	return err
}

// passOverEmptied chooses the last snapshot with anything in its workspace, if no snapshot was named. On a person's own machine,
// a sidecar goes on saving when they empty the workspace in order to restore it.
func (r *restoration) passOverEmptied(ctx context.Context) (warnings []string) {
	emptied := func(source mirror.Snapshot) bool {
		_, top := source.Top()
		return top.Entries == 0 && top.GitDir == ""
	}
	if !r.DerivedName || r.Snapshot != "" || r.Release.Snapshot != "" || !emptied(r.source) {
		return nil
	}
	for _, e := range r.source.Line.Head.Snapshots {
		if source, err := r.catalog.Snapshot(ctx, e.ID); err == nil && !emptied(source) {
			warnings = []string{fmt.Sprintf("the workspace is empty in the newest snapshot, %s, so an earlier one was restored", r.chosen)}
			r.Snapshot, r.chosen, r.source = e.ID, e.ID, source
			break
		}
	}
	return warnings
}

// wanted returns the start of the ID that the request leads to, or "" for the newest snapshot.
func (r Request) wanted(head snapshot.Head) string {
	released := r.Release.Snapshot
	if r.Snapshot != "" || released == "" || r.Boot && r.Release.Recorded && !head.SleepsOn(released) {
		return r.Snapshot
	}
	if i := slices.IndexFunc(head.Snapshots, func(e snapshot.Entry) bool { return e.Heir == released }); i >= 0 {
		return head.Snapshots[i].ID
	}
	return released
}

// catchUpWith chooses again if a failure came from the old machine saving meanwhile, and reports whether to try again. It
// fences that machine first, or a slow restore might never catch up.
func (r *restoration) catchUpWith(ctx context.Context, failure error) bool {
	const mostMoves = 5
	for ; failure != nil && r.moves < mostMoves; r.moves++ {
		if !errors.Is(failure, errMoved) {
			// A snapshot that the old machine has just pruned is not damaged.
			if !snapshot.Damage(failure) || r.catalog == nil || r.catalog.Lines[0].Refresh(ctx) != nil || !r.overtaken() {
				return false
			}
			if r.From == "" && r.takeover.Fence(ctx, nil) != nil {
				return false
			}
		}
		failure = r.choose(ctx)
	}
	return failure == nil
}

// overtaken reports whether the head, as it was last read, leads to another snapshot than the chosen one.
func (r *restoration) overtaken() bool {
	_, id, err := r.catalog.Resolve(r.wanted(r.catalog.Lines[0].Head))
	return err == nil && id != r.chosen
}

// describe returns what the store says of the chosen snapshot.
func (r *restoration) describe() Result {
	source, head := r.source, r.source.Line.Head
	result := Result{Shown: source.Shown(), Manifest: *source.Manifest, Places: r.Target.Places, Release: r.Release, Newer: r.catalog.Newer(source)}
	if i := slices.IndexFunc(head.Snapshots, func(e snapshot.Entry) bool { return e.RecoveryPoint && e.Time.Before(source.Time) }); i >= 0 {
		result.RecoveryPoint = head.Snapshots[i].ID
	}
	for _, e := range head.RewoundBefore(source.ID) {
		result.Undos = append(result.Undos, source.Line.DescribeEntry(e))
	}
	if release := r.catalog.Lines[0].Head.Release; release != nil {
		result.Fallback = release.Fallback
		result.Slept = release.Snapshot == source.ID && !release.Fallback && !release.Unsaved && len(result.Newer) == 0
	}
	return result
}

// conclude fills in what earlier restores left out, and records on this machine what is still missing.
func (r *restoration) conclude(ctx context.Context, result *Result) error {
	name := r.catalog.Session
	warn := func(format string, args ...any) {
		result.Warnings = append(result.Warnings, fmt.Sprintf(format, args...))
	}
	for _, gap := range result.Gaps {
		result.Missing = append(result.Missing, gap.Missing)
	}
	open := pinsOf(name, result.Gaps)
	for i, root := range r.source.Roots {
		if r.Target.Of(root) == "" {
			warn("the snapshot also holds %q, which was not restored: it is not set as home or in capture.extra_roots. It is kept for a machine where it is", root.Path)
			open = append(open, publish.Pin{Session: name, Snapshot: r.source.ID, Parts: r.source.PartsIn(i)})
		}
	}
	if len(open) > 0 && r.From != "" {
		warn("what is missing is in session %q alone, whose saves may prune it", name)
	}
	if r.inUse {
		warn("this took the session from a machine that was never released; if that still runs, its saves now go to a side line. " +
			"To only look at a session, use `tuck restore --fork` or `git fetch`")
	}
	if r.takeover.Refusal != nil {
		warn("the session could not be taken over yet, which the first save will do: %v", r.takeover.Refusal)
	}
	if r.source.Line.Rebuilt {
		warn("the session's head was missing or damaged, and was rebuilt from the manifests")
	}
	earlier := slices.DeleteFunc(publish.PinsIn(name, r.catalog.Lines[0].Head), func(p publish.Pin) bool {
		return p.Snapshot == r.source.ID || slices.ContainsFunc(result.Newer, func(newer api.Snapshot) bool { return newer.ID == p.Snapshot })
	})
	f := filler{Waker: r.Waker, present: r.source.Roots}
	if err := f.fill(ctx, earlier); err != nil {
		return err
	}
	f.addTo(result)
	r.Kept.Restored(r.source.Manifest, result.Restored)
	closed := append(f.closed, publish.Pin{Session: name, Snapshot: r.source.ID, Parts: result.Restored})
	return r.takeover.Commit(r.source.ID, r.Release.Snapshot, append(open, earlier...), closed)
}

// withAlternative adds to the error of a damaged snapshot the newest one that verifies.
func (r *restoration) withAlternative(ctx context.Context, failure error) error {
	if !snapshot.Damage(failure) || r.catalog == nil {
		return failure
	}
	for _, e := range slices.Clone(r.catalog.Lines[0].Head.Snapshots) {
		if source, err := r.catalog.Snapshot(ctx, e.ID); err == nil && e.ID != r.chosen {
			if _, err := r.Mirrors.Verify(ctx, source); err == nil {
				return api.Errorf(api.CodeOf(failure), "%w; the newest snapshot that verifies is %s", failure, e.ID).
					WithHint(fmt.Sprintf("run `tuck restore --snapshot %s`", e.ID))
			}
		}
	}
	return api.Errorf(api.CodeOf(failure), "%w; no other snapshot verifies", failure).WithHint("run `tuck list` to look for side snapshots")
}
