package session

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/restore"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// RestoreOptions says which snapshot to restore. By default it is the newest.
type RestoreOptions struct {
	Snapshot string
	// Release is the snapshot that a release event names. The newest one that inherited its release is restored.
	Release string
	// IfStanding means that Release counts only while the store still holds that release.
	IfStanding bool
	// From is another session to read, which is left as it is.
	From  string
	Force bool
	// Image means that the workspace comes from a machine image, so that what Git ignores there is no one's work.
	Image bool
	// Surviving are the roots, other than the workspace, that this VM still has. They are left as they are.
	Surviving []string
	// Brief, if not nil, gets the result while the restore still counts as unfinished, so that a crash cannot skip it.
	Brief func(Restored)
}

// RemoteMove says how the default branch of the workspace's remote has moved since a snapshot was saved.
type RemoteMove = mirror.RemoteMove

// Restored is the result of a restore.
type Restored struct {
	api.Shown
	// Slept means that the VM was released on this snapshot, with nothing missing, and that nothing came after.
	Slept bool
	// Fallback means that the head records a fallback.
	Fallback bool
	// Newer are the snapshots that were made after this one, on any line.
	Newer []api.Snapshot
	// Undos are the states from before the rewinds that no turn has followed.
	Undos []api.Snapshot
	// Truncated names the repositories that lack their index and newest commits. RecoveryPoint is then the newest
	// earlier snapshot that lacks none, or "".
	Truncated     []api.Path
	RecoveryPoint string
	Remote        RemoteMove
	Transcript    string
	// Roots are the snapshot's, and Places says where they are here. FormerUser saved it, if that is not this user.
	Roots      []snapshot.Root
	Kept       []snapshot.Location
	Places     mirror.Places
	FormerUser string
	// Missing is what this wake, or an earlier one, could not bring back. Filled is what an earlier one could not, and
	// this one did.
	Missing []api.Missing
	Filled  []api.Path
	// These are as in [restore.Result].
	Caches      []api.WarmCache
	Removed     []restore.Setting
	Incomplete  []api.Path
	DroppedRefs []restore.DroppedRef
	Holds       func(path string) bool

	Warnings []string
}

// NeedsRestore reports whether the session has a snapshot, and this VM has neither restored nor saved it.
func (s *Session) NeedsRestore(ctx context.Context) (bool, error) {
	return atStore(ctx, s, func() (bool, error) {
		_, err := os.Lstat(filepath.Join(s.options.Workspace, snapshot.Unfinished))
		if unfinished := err == nil; s.claim.Writer != "" && !unfinished {
			return false, nil
		}
		err = s.main.Refresh(ctx)
		return s.main.Head.Newest() != "", err
	})
}

// SleptElsewhere reports whether another VM owns the session, and was released on a snapshot.
func (p *publisher) SleptElsewhere(ctx context.Context, released string) (bool, error) {
	return atStore(ctx, p, func() (bool, error) {
		err := p.main.Refresh(ctx)
		return p.main.Head.SleepsOn(released) && !p.claim.owns(&p.main.Head), err
	})
}

// errMoved means that a newer snapshot appeared during a restore of the newest.
var errMoved = errors.New("the session was saved again during the restore")

// Restore puts a snapshot on disk, and takes the session over. It must come before Watch.
func (s *Session) Restore(ctx context.Context, o RestoreOptions) error {
	_, err := atStore(ctx, s, func() (struct{}, error) {
		return struct{}{}, (&restoration{Session: s, RestoreOptions: o, next: claim{Writer: snapshot.NewID()}}).run(ctx)
	})
	return err
}

// restoration is a restore that is under way.
type restoration struct {
	*Session
	RestoreOptions
	catalog *catalog
	source  mirror.Source
	// next is the claim that the restore ends with, and restored what it has to tell so far.
	next     claim
	restored Restored
	// moves counts the times that the old VM was ahead. Refusal is why the session could not be taken over.
	moves   int
	refusal error
}

func (r *restoration) run(ctx context.Context) error {
	err := r.choose(ctx)
	if err != nil && !r.catchUpWith(ctx, err) {
		return r.withAlternative(ctx, err)
	}
	if err := r.refuseOtherProject(ctx, r.source.Manifest, r.Force); err != nil {
		return err
	}
	options := r.restoreOptions()
	options.Force, options.Image, options.Surviving, options.Warm = r.Force, r.Image, r.Surviving, r.options.machine()
	options.Instead = func(ctx context.Context, err error) (mirror.Source, bool) {
		retry := r.catchUpWith(ctx, err)
		return r.source, retry
	}
	options.Done = func(result restore.Result) error { return r.conclude(ctx, result) }
	if r.From == "" {
		options.Begin = r.begin
	}
	result, err := restore.Restore(ctx, r.source, options)
	if err != nil {
		return withRescue(r.withAlternative(ctx, err), r.source.Manifest)
	}
	r.sent, r.side, r.last = nil, nil, last{}
	_ = r.journal.Record(result.Learned) // without it, the next save uploads all
	// The release stood until now, so that a second try would find it too.
	if r.From == "" && r.next.From == "" && r.main.Head.Release != nil {
		_ = r.writeClaim(ctx) // or else the first save does
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.newest = &r.restored.Snapshot
	return nil
}

func (s *Session) restoreOptions() restore.Options {
	return restore.Options{Places: s.options.places(), Private: s.options.Private, Rules: s.options.Rules, Replaced: s.path(replacedDir), Saved: s.savedAsItIs()}
}

// choose reads the store, and finds the snapshot to restore.
func (r *restoration) choose(ctx context.Context) error {
	c, err := r.catalogFor(ctx, r.RestoreOptions)
	if err != nil {
		return err
	}
	line, id, err := c.resolve(c.selected(r.RestoreOptions))
	if err != nil {
		return err
	}
	r.catalog, r.next.Restored = c, id
	m, _, err := line.Manifest(ctx, id)
	if err != nil {
		return err
	}
	r.source = mirror.Source{Line: line, Manifest: m}
	r.restored = c.describeRestore(r.source)
	return nil
}

// catchUpWith chooses again if a failure came from the old VM saving meanwhile, and reports whether to try again. It
// fences that VM first, or a slow restore might never catch up.
func (r *restoration) catchUpWith(ctx context.Context, failure error) bool {
	const mostMoves = 5
	for ; failure != nil && r.moves < mostMoves; r.moves++ {
		if !errors.Is(failure, errMoved) {
			// A snapshot that the old VM has just pruned is not damaged.
			if !snapshot.Damage(failure) || r.catalog == nil || r.catalog.lines[0].Refresh(ctx) != nil || !r.overtaken() {
				return false
			}
			if r.From == "" && r.takeOver(ctx, nil) != nil {
				return false
			}
		}
		failure = r.choose(ctx)
	}
	return failure == nil
}

// overtaken reports whether the head, as it was last read, leads to another snapshot than the chosen one.
func (r *restoration) overtaken() bool {
	_, id, err := r.catalog.resolve(r.catalog.selected(r.RestoreOptions))
	return err == nil && id != r.next.Restored
}

// begin takes the session over, once nothing but the disk can fail the restore.
func (r *restoration) begin(ctx context.Context, gaps []restore.Gap) error {
	if err := r.takeOver(ctx, pinsOf(r.options.Name, gaps)); err != nil {
		return err
	}
	if r.overtaken() {
		return errMoved
	}
	r.restored = r.catalog.describeRestore(r.source)
	return nil
}

// conclude fills in what earlier wakes left out, and then records and tells all.
func (r *restoration) conclude(ctx context.Context, result restore.Result) error {
	told, name := &r.restored, r.catalog.options.Name
	told.Places, told.Remote, told.Holds, told.Caches = r.options.places(), result.Remote, result.Holds, result.Caches
	told.Removed, told.Incomplete, told.DroppedRefs = result.Removed, result.Incomplete, result.DroppedRefs
	told.Warnings = append(told.Warnings, result.Warnings...)
	for _, gap := range result.Gaps {
		told.Missing = append(told.Missing, gap.Missing)
	}
	book := pinBook{Open: pinsOf(name, result.Gaps), Closed: []pin{{Session: name, Snapshot: r.source.ID, Parts: result.Restored}}}
	for i, root := range told.Roots {
		if told.Places.Of(root) == "" {
			told.Warnings = append(told.Warnings, fmt.Sprintf("the snapshot also holds %q, which was not restored: it is not set as home or in "+
				"capture.extra_roots. It is kept for a machine where it is", root.Path))
			book.Open = append(book.Open, pin{Session: name, Snapshot: r.source.ID, Parts: r.source.PartsIn(i)})
		}
	}
	if len(book.Open) > 0 && r.From != "" {
		told.Warnings = append(told.Warnings, fmt.Sprintf("what is missing is in session %q alone, whose saves may prune it", name))
	}
	if r.refusal != nil {
		told.Warnings = append(told.Warnings, "the session could not be taken over yet, which the first save will do: "+r.refusal.Error())
	}
	earlier := slices.DeleteFunc(pinsIn(name, r.catalog.lines[0].Head), func(p pin) bool {
		return p.Snapshot == r.source.ID || slices.ContainsFunc(told.Newer, func(newer api.Snapshot) bool { return newer.ID == p.Snapshot })
	})
	f := filler{Session: r.Session, onlyVacant: true, present: r.source.Roots}
	if err := f.fill(ctx, earlier); err != nil {
		return err
	}
	told.Roots, told.Home = append(slices.Clip(told.Roots), f.roots...), told.Home || slices.ContainsFunc(f.roots, snapshot.Root.InHome)
	told.Holds = func(path string) bool { return result.Holds(path) || f.holds(path) }
	told.Missing, told.Filled = append(told.Missing, f.result.Missing...), f.result.Filled
	told.Removed, told.Warnings = append(told.Removed, f.removed...), append(told.Warnings, f.result.Warnings...)
	book.Open = append(book.Open, earlier...)
	if err := errors.Join(r.setPins(book.closing(f.closed)), r.setClaim(r.next)); err != nil {
		return err
	}
	r.kept.restored(r.source.Manifest, result.Restored)
	if r.Brief != nil {
		r.Brief(*told)
	}
	return nil
}

func (p *publisher) catalogFor(ctx context.Context, o RestoreOptions) (*catalog, error) {
	c, err := readCatalog(ctx, p.options, p.main)
	if err != nil || o.From == "" {
		return c, err
	}
	if p.main.Head.Newest() != "" {
		return nil, api.Errorf(api.CodeSessionExists, "session %q already has snapshots, so it cannot start as a fork", p.options.Name).
			WithHint("choose a new name for the fork")
	}
	if err := p.refuseClear(ctx, p.main); err != nil {
		return nil, err
	}
	parent := p.options
	parent.Name = o.From
	return readCatalog(ctx, parent, parent.line())
}

func (c *catalog) selected(o RestoreOptions) string {
	if o.Snapshot != "" || o.Release == "" {
		return o.Snapshot
	}
	if o.IfStanding && !c.lines[0].Head.SleepsOn(o.Release) {
		return ""
	}
	for _, e := range c.lines[0].Head.Snapshots {
		if e.Heir == o.Release {
			return e.ID
		}
	}
	return o.Release
}

func (c *catalog) describeRestore(source mirror.Source) Restored {
	restored := Restored{Shown: source.Shown(), Transcript: source.Transcript, Roots: source.Roots, Kept: source.Kept}
	if source.OtherUser() {
		restored.FormerUser = source.User
	}
	for _, line := range c.lines {
		var newer []api.Snapshot
		for _, e := range line.Head.Snapshots {
			if e.ID == source.ID || line != source.Line && !e.Time.After(source.Time) {
				break
			}
			newer = append(newer, brief(line, e))
		}
		restored.Newer = interleave(restored.Newer, newer)
	}
	for i := range source.Repositories {
		if r := &source.Repositories[i]; r.Truncated {
			restored.Truncated = append(restored.Truncated, source.NameOf(r))
		}
	}
	snapshots := source.Line.Head.Snapshots
	if i := slices.IndexFunc(snapshots, func(e snapshot.Entry) bool { return e.RecoveryPoint && e.Time.Before(source.Time) }); i >= 0 {
		restored.RecoveryPoint = snapshots[i].ID
	}
	for _, e := range source.Line.Head.RewoundBefore(source.ID) {
		restored.Undos = append(restored.Undos, brief(source.Line, e))
	}
	if release := c.lines[0].Head.Release; release != nil {
		restored.Fallback = release.Fallback
		restored.Slept = release.Snapshot == source.ID && !release.Fallback && !release.Unsaved && len(restored.Newer) == 0
	}
	if source.Line.Rebuilt {
		restored.Warnings = append(restored.Warnings, "the session's head was missing or damaged, and was rebuilt from the manifests")
	}
	return restored
}

// takeOver fences the session's last writer, and pins what will be missing. If the store refuses the write, the first
// save tries again.
func (r *restoration) takeOver(ctx context.Context, pins []pin) error {
	const races = tries // the old VM may be saving as fast as it can
	for range races {
		head := pinBook{Open: pins}.applied(r.options.Name, r.main.Head, false)
		r.next.From, r.next.Known, head.Writer = head.Writer, []string{head.Newest()}, r.next.Writer
		r.refusal = r.main.Swap(ctx, head)
		if r.refusal == nil {
			r.next.From = ""
		}
		if !errors.Is(r.refusal, store.ErrConflict) {
			break
		}
		if err := r.main.Refresh(ctx); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// withAlternative adds to the error of a damaged snapshot the newest one that verifies.
func (r *restoration) withAlternative(ctx context.Context, failure error) error {
	if !snapshot.Damage(failure) || r.catalog == nil {
		return failure
	}
	for _, e := range slices.Clone(r.catalog.lines[0].Head.Snapshots) {
		if source, err := r.catalog.source(ctx, e.ID); err == nil && e.ID != r.next.Restored {
			if _, err := r.shelf.Verify(ctx, source); err == nil {
				return api.Errorf(api.CodeOf(failure), "%w; the newest snapshot that verifies is %s", failure, e.ID).
					WithHint(fmt.Sprintf("run `tuck restore --snapshot %s`", e.ID))
			}
		}
	}
	return api.Errorf(api.CodeOf(failure), "%w; no other snapshot verifies", failure).WithHint("run `tuck list` to look for side snapshots")
}
