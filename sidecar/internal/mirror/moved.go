package mirror

import (
	"context"
	"strings"
	"time"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
)

// RemoteMove says how the default branch of the workspace's remote has moved since a snapshot was saved.
type RemoteMove struct {
	Known    bool
	Branch   api.Path
	Was, Now string
	// Ahead counts the new commits, and is -1 if they could not be counted.
	Ahead     int
	Rewritten bool
}

// RemoteMove finds out how the workspace's remote has moved. What it cannot find out within a second, it leaves unsaid.
func (m *Mirror) RemoteMove(ctx context.Context) RemoteMove {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	top, _ := m.Top()
	r := m.Find(top.Key)
	if r == nil || len(r.Remotes) == 0 || r.Remotes[0].Tip == "" {
		return RemoteMove{}
	}
	answer, err := r.ask(ctx, 0)
	if err != nil || answer.Tip == "" {
		return RemoteMove{}
	}
	was, now := r.Remotes[0].Tip, answer.Tip
	move := RemoteMove{Known: true, Branch: api.Path(strings.TrimPrefix(answer.Branch, "refs/heads/")), Was: was.String(), Now: now.String()}
	if was == now {
		return move
	}
	move.Ahead = -1
	present, _, err := r.Scratch.Partition(ctx, []gitops.ID{was})
	if err == nil && (len(present) > 0 || r.Depth == 0) && r.Scratch.Fetch(ctx, r.remote(ctx, 0), []gitops.ID{now}, 0) == nil {
		if ahead, rewritten, err := r.Scratch.Moved(ctx, was, now); err == nil {
			move.Ahead, move.Rewritten = ahead, rewritten
		} else {
			move.Rewritten = ctx.Err() == nil && gitops.Refused(err) // the new history does not have the old tip
		}
	}
	return move
}
