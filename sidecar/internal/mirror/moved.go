package mirror

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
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

// remoteTime is how long a wake waits for the remote, which it does not need.
const remoteTime = time.Second

// withTip returns the workspace's repository if the snapshot records the tip of its remote, and else nil.
func (m *Mirror) withTip() *Repository {
	top, _ := m.Top()
	if r := m.Find(top.Key); r != nil && len(r.Remotes) > 0 && r.Remotes[0].Tip != "" {
		return r
	}
	return nil
}

// AskAhead puts the question of [Mirror.RemoteMove] now, so that the answer costs no wait later. It works in a directory of its
// own beneath temp, since the scratch repository may move meanwhile. Stop ends that.
func (m *Mirror) AskAhead(ctx context.Context, temp string) (stop func()) {
	r := m.withTip()
	if r == nil {
		return func() {}
	}
	twin := Repository{Repository: r.Repository, routes: slices.Clone(r.routes)}
	ctx, cancel := context.WithCancel(ctx)
	due := time.Now().Add(remoteTime)
	// After a refusal the question is put again, since the restore may bring the settings that lead to the remote.
	settled := sync.OnceValue(func() bool {
		dir := filepath.Join(temp, snapshot.NewID())
		defer os.RemoveAll(dir)
		var err error
		if twin.Scratch, err = r.Scratch.Twin(dir); err == nil {
			_, err = twin.ask(ctx, 0)
		}
		return err == nil || twin.routes[0].failure != nil && ctx.Err() != nil
	})
	go settled()
	m.takeAnswer = func() {
		defer time.AfterFunc(time.Until(due), cancel).Stop()
		if settled() {
			r.routes[0] = twin.routes[0]
		}
	}
	return func() {
		cancel()
		settled()
	}
}

// RemoteMove finds out how the workspace's remote has moved. What it cannot find out within a second, it leaves unsaid.
func (m *Mirror) RemoteMove(ctx context.Context) RemoteMove {
	ctx, cancel := context.WithTimeout(ctx, remoteTime)
	defer cancel()
	r := m.withTip()
	if r == nil {
		return RemoteMove{}
	}
	if m.takeAnswer != nil && r.routes[0].answer == nil {
		m.takeAnswer()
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
