package wake

import (
	"context"
	"os"
	"slices"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// fork starts this session with a copy of the other one's snapshot, and leaves an ordinary restore of that to do. A fork that
// has saved nothing of its own can be made again.
func (r *restoration) fork(ctx context.Context) error {
	main := r.Publisher.Main()
	if err := main.Refresh(ctx); err != nil {
		return err
	}
	if r.Boot && main.Head.Newest() != "" && !main.Rebuilt { // it has been a session of its own since its first boot
		r.Turn = 0
		return nil
	}
	parent, err := r.Sessions.Catalog(ctx, r.From)
	if err != nil {
		return err
	}
	// A copy that was cut off has no head of its own, and only the parent's snapshots.
	if r.From == r.Session || main.Head.Newest() != main.Head.ForkedAt && slices.ContainsFunc(main.Head.Snapshots, func(e snapshot.Entry) bool {
		_, _, err := parent.Resolve(e.ID)
		return err != nil
	}) {
		return api.Errorf(api.CodeSessionExists, "session %q already has snapshots, so it cannot start as a fork", r.Session).
			WithHint("choose a new name for the fork")
	}
	if err := r.Publisher.RefuseClear(ctx, main); err != nil {
		return err
	}
	if err := r.chooseIn(ctx, parent); err != nil {
		return err
	}
	r.forked = new(r.describe())
	if r.Turn > 0 { // the conversation goes back with the files
		r.forked.Newer, r.forked.Slept, r.forked.Fallback = nil, true, false
	}
	if err := os.MkdirAll(r.Mirrors.Dir, 0o700); err != nil {
		return err
	}
	r.Snapshot, r.Turn = r.chosen, 0
	return main.Fork(ctx, r.source.Line, r.From, r.chosen, r.Target.Warm.Caches, r.Mirrors.Dir)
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
