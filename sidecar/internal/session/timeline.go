package session

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// turnsIn returns the turns, oldest first, that a timeline and a catalog have. The main line's labels say which those are,
// unless this machine is fenced: then they are another machine's.
func turnsIn(c *mirror.Catalog, t snapshot.Timeline, waiting map[string][]snapshot.Label, fenced bool) []snapshot.Turn {
	if fenced {
		return slices.DeleteFunc(slices.Clone(t.Turns), func(turn snapshot.Turn) bool {
			_, _, err := c.Resolve(turn.Start)
			return turn.Start == "" || err != nil
		})
	}
	return t.In(c.Lines[0].Head.Relabelled(waiting, math.MaxInt)) // a reader need not have the writer's settings
}

func (o Options) turns(ctx context.Context, c *mirror.Catalog) ([]snapshot.Turn, error) {
	timeline := o.own.Timeline
	if !o.own.Joined && !o.fenced {
		stored, err := c.Lines[0].ReadTimeline(ctx)
		if err != nil {
			return nil, err
		}
		timeline = stored.Followed(timeline)
	}
	return turnsIn(c, timeline, nil, o.fenced), nil
}

// findTurn returns the place of a turn among some.
func findTurn(turns []snapshot.Turn, number int) (int, error) {
	switch i := slices.IndexFunc(turns, func(t snapshot.Turn) bool { return t.Number == number }); {
	case i >= 0:
		return i, nil
	case len(turns) == 0:
		return 0, api.Errorf(api.CodeUnknownTurn, "the session has no turns").
			WithHint("turns come from `tuck activity`, which `tuck agent install` sets up; `tuck list` shows the other snapshots")
	case number > turns[len(turns)-1].Number:
		return 0, api.Errorf(api.CodeUnknownTurn, "there is no turn %d: the last is %d", number, turns[len(turns)-1].Number).WithHint("`tuck turns` shows the turns")
	}
	return 0, api.Errorf(api.CodeUnknownTurn, "the start of turn %d is no longer kept", number).
		WithHint("`tuck turns` shows the turns that are, and retention.turns says how many")
}

// Turns lists the session's turns, newest first. Like Diff, it takes no lock.
func Turns(ctx context.Context, o Options) ([]api.Turn, error) {
	return withMirrors(ctx, o, func(c *mirror.Catalog, mirrors *mirror.Cache) ([]api.Turn, error) {
		turns, err := o.turns(ctx, c)
		listed := []api.Turn{}
		for _, turn := range slices.Backward(turns) {
			if turn.Work == nil && turn.End != "" {
				turn.Work = workOf(ctx, c, mirrors, turn, math.MaxInt64)
			}
			listed = append(listed, turn.Turn)
		}
		return listed, cmp.Or(err, ctx.Err())
	})
}

// workOf sums up a turn that has ended. It returns nil if its snapshots cannot be read, or take more than so many bytes.
func workOf(ctx context.Context, c *mirror.Catalog, mirrors *mirror.Cache, turn snapshot.Turn, most int64) *api.Work {
	if turn.Start == turn.End {
		return &api.Work{}
	}
	start, startErr := c.Snapshot(ctx, turn.Start)
	end, endErr := c.Snapshot(ctx, turn.End)
	if startErr != nil || endErr != nil || max(snapshot.StoredBytes(start.Payloads), snapshot.StoredBytes(end.Payloads)) > most {
		return nil
	}
	mirrors.Keep(start, end)
	work, _ := mirrors.Work(ctx, start, end) // a diff of the turn gives the cause
	return work
}

// storeTimeline sums up the turns that have just ended, and stores the timeline. After a failure the next save tries again.
// The caller has the publisher's lock.
func (s *Session) storeTimeline(ctx context.Context) {
	// A sum takes reading the snapshots back. That of large ones is left for whoever lists the turns.
	const most, patience = 32 << 20, 2 * time.Second
	timeline, err := s.Publisher.Timeline(ctx)
	if err != nil {
		return
	}
	brief, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	line, _, _ := s.Publisher.Base()
	tried := map[string]bool{}
	for _, turn := range slices.Backward(timeline.Turns) {
		if turn.Work != nil || turn.Start == "" || turn.End == "" {
			continue
		}
		if tried[turn.End] = s.summed[turn.End]; !tried[turn.End] && brief.Err() == nil {
			tried[turn.End] = true
			work := workOf(brief, s.options.sessions().Listed(s.options.Name, line), &s.mirrors, turn, most)
			timeline = timeline.Edit(turn.Number, func(t *snapshot.Turn) { t.Work = work })
		}
	}
	s.summed = tried
	s.Publisher.SetTimeline(timeline)
	_ = s.Publisher.StoreTimeline(ctx)
}
