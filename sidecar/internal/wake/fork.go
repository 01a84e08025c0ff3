package wake

import (
	"context"
	"os"
	"slices"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// parentCatalog returns the catalog of the session to fork from. A fork that has saved nothing of its own can be made again.
func (r *restoration) parentCatalog(ctx context.Context) (*mirror.Catalog, error) {
	main := r.Publisher.Main()
	parent, err := r.Sessions.Catalog(ctx, r.From)
	if err != nil {
		return nil, err
	}
	// A copy that was cut off has no head of its own, and only the parent's snapshots.
	if r.From == r.Session || main.Head.Newest() != main.Head.ForkedAt && slices.ContainsFunc(main.Head.Snapshots, func(e snapshot.Entry) bool {
		_, _, err := parent.Resolve(e.ID)
		return err != nil
	}) {
		return nil, api.Errorf(api.CodeSessionExists, "session %q already has snapshots, so it cannot start as a fork", r.Session).
			WithHint("choose a new name for the fork")
	}
	return parent, r.Publisher.RefuseClear(ctx, main)
}

// storeFork follows the restore of a fork. It copies what the new session starts with, and makes this machine its owner. If the
// store refuses, the workspace is there all the same, and the first save starts the session.
func (r *restoration) storeFork(ctx context.Context, result *Result) error {
	main := r.Publisher.Main()
	if r.Turn > 0 { // the conversation goes back with the files
		result.Newer, result.Slept, result.Fallback = nil, true, false
	}
	err := os.MkdirAll(r.Mirrors.Dir, 0o700)
	if err == nil {
		err = main.Fork(ctx, r.source.Line, r.From, r.chosen, r.Target.Warm.Caches, r.Mirrors.Dir)
	}
	if err != nil {
		result.Warnings = append(result.Warnings, "the fork is not in the store until its first save, and lacks its parent's turns: "+err.Error())
		if main.Refresh(ctx) != nil || main.Head.Newest() == "" {
			return ctx.Err()
		}
		return r.takeover.Fence(ctx, nil)
	}
	r.catalog, r.From = r.Sessions.Listed(r.Session, main), ""
	return r.takeover.Fence(ctx, pinsOf(r.Session, result.Gaps))
}

// startOfTurn returns the snapshot of a turn's start.
func startOfTurn(c *mirror.Catalog, number int) (string, error) {
	head := c.Lines[0].Head
	if id := head.Labelled(snapshot.Label{Kind: snapshot.TurnStart, Number: number}); id != "" {
		return id, nil
	}
	if _, _, err := c.Resolve(""); err != nil {
		return "", err
	}
	return "", api.Errorf(api.CodeUnknownTurn, "session %q does not have the start of turn %d", c.Session, number).WithHint("`tuck turns --session " + c.Session + "` shows its turns")
}
