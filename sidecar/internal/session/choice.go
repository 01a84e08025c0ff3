package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/restore/rewind"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// choice works out which turns a rewind takes back. Its caller has paused the session.
type choice struct {
	RewindOptions
	session  *Session
	catalog  *mirror.Catalog
	present  mirror.Snapshot
	timeline snapshot.Timeline
	// turns are oldest first. Open has the numbers of those whose agents are busy.
	turns   []snapshot.Turn
	open    map[int]bool
	restart []int
	options rewind.Options
}

func (s *Session) newChoice(ctx context.Context, o RewindOptions) (c *choice, err error) {
	c = &choice{RewindOptions: o, session: s, open: map[int]bool{}, options: rewind.Options{
		Places: s.mirrors.Places, Paths: api.Strings(o.Paths), Saved: o.Saved, Vault: s.dir.path(vaultDir), Spared: s.spared(""),
		OpenRoot: s.Disk.openAsAgent, DryRun: o.DryRun, LastTry: o.LastTry,
	}}
	if c.catalog, err = s.options.sessions().CatalogOf(ctx, s.options.Name, s.Publisher.Main()); err != nil {
		return nil, err
	}
	if c.present, err = c.catalog.Snapshot(ctx, o.Present); err != nil {
		return nil, err
	}
	c.timeline, err = s.Publisher.Timeline(ctx)
	labels := s.Publisher.Labels()
	c.turns = turnsIn(c.catalog, c.timeline, labels.Waiting, !s.Publisher.Owns())
	for _, agent := range o.Busy {
		c.open[labels.Open[agent]] = true
	}
	return c, err
}

// choose returns the turns to take back, oldest first, and the snapshot that the rewind leads toward.
func (c *choice) choose(ctx context.Context) (target mirror.Snapshot, turns []rewind.Turn, err error) {
	if err := c.checkBusy(ctx); err != nil {
		return target, nil, err
	}
	switch {
	case c.Snapshot != "":
		c.restart = slices.DeleteFunc(slices.Collect(maps.Keys(c.open)), func(number int) bool { return number == 0 })
		target, err = c.catalog.Snapshot(ctx, c.Snapshot)
		return target, nil, err
	case c.Turn > 0:
		turns, err = c.named(ctx)
	default:
		turns, err = c.newest(ctx)
	}
	if err != nil {
		return target, nil, err
	}
	for _, turn := range turns {
		if err := c.checkClear(ctx, turn, turns); err != nil && !c.Force {
			return target, nil, err
		}
		if c.open[turn.Number] && len(c.Paths) == 0 && !slices.Contains(c.restart, turn.Number) {
			c.restart = append(c.restart, turn.Number)
		}
	}
	// Where turns overlap, the one that ended last is taken back first.
	target = turns[0].Start
	slices.SortStableFunc(turns, func(a, b rewind.Turn) int { return a.End.Time.Compare(b.End.Time) })
	return target, turns, nil
}

// checkBusy refuses a rewind under an agent that has changed something. One that has not may have been asked to undo.
func (c *choice) checkBusy(ctx context.Context) error {
	for _, agent := range c.Busy {
		changed := true
		if i, err := findTurn(c.turns, c.session.Publisher.Labels().Open[agent]); err == nil {
			if _, changed, err = c.load(ctx, i); err != nil {
				return err
			}
			if !changed {
				c.restart = append(c.restart, c.turns[i].Number)
			}
		}
		if changed && !c.Force && !c.DryRun {
			return BusyError(agent)
		}
	}
	return nil
}

// BusyError refuses a rewind under an agent that is at work.
func BusyError(agent string) error {
	who := "an agent"
	if agent != "" {
		who = fmt.Sprintf("the agent %q", agent)
	}
	return api.Errorf(api.CodeAgentBusy, "%s is busy, and would go on from files that are no longer there", who).
		WithHint("wait for the turn to end; if it was interrupted, or to rewind anyway, add --force")
}

var errNothingLeft = errors.New("no turn that changed something is left to take back")

// newest finds the newest turn that changed something and has not been taken back.
func (c *choice) newest(ctx context.Context) ([]rewind.Turn, error) {
	if c.session.Publisher.LastStartLost() {
		return nil, api.Errorf(api.CodeUnknownTurn, "the start of the last turn could not be saved").
			WithHint("`tuck turns` and `tuck list` show what was; name one with --turn or --snapshot")
	}
	if _, err := findTurn(c.turns, 0); len(c.turns) == 0 {
		return nil, err
	}
	for i, recorded := range slices.Backward(c.turns) {
		if recorded.TakenBack && !recorded.Partly {
			continue
		}
		turn, changed, err := c.load(ctx, i)
		if err != nil {
			return nil, err
		}
		if changed && (!recorded.TakenBack || c.canFinish(ctx, turn)) {
			return c.withContinued(ctx, i, turn)
		}
	}
	return nil, errNothingLeft
}

// withContinued returns a turn after those that it continues.
func (c *choice) withContinued(ctx context.Context, i int, turn rewind.Turn) ([]rewind.Turn, error) {
	earlier, err := findTurn(c.turns, c.turns[i].Continues)
	if err != nil || earlier >= i || c.turns[earlier].TakenBack {
		return []rewind.Turn{turn}, nil
	}
	continued, err := c.turn(ctx, earlier)
	if err != nil {
		return nil, err
	}
	turns, err := c.withContinued(ctx, earlier, continued)
	return append(turns, turn), err
}

// canFinish reports whether more can now be taken back of a turn that was taken back in part.
func (c *choice) canFinish(ctx context.Context, turn rewind.Turn) bool {
	o := c.options
	o.Turns, o.DryRun = []rewind.Turn{turn}, true
	planned, err := rewind.Rewind(ctx, &c.session.mirrors, c.present, turn.Start, o)
	return err == nil && len(planned.Files) > 0 || len(c.Paths) > 0 && len(planned.Kept) > 0
}

// named finds the turn that was asked for and, unless it is wanted alone, the later ones that have not been taken back.
func (c *choice) named(ctx context.Context) (turns []rewind.Turn, err error) {
	first, err := findTurn(c.turns, c.Turn)
	for i := first; err == nil && i < len(c.turns); i++ {
		recorded := c.turns[i]
		if i == first || (!recorded.TakenBack || recorded.Partly) && (!c.Only || recorded.Continues == turns[len(turns)-1].Number) {
			var turn rewind.Turn
			if turn, err = c.turn(ctx, i); recorded.TakenBack && !recorded.Partly && len(c.Paths) == 0 {
				turn.End = turn.Start // there is nothing left of it
			}
			turns = append(turns, turn)
		}
	}
	return turns, err
}

// span returns when a turn began and ended, and the snapshot of its end. One that was never ended lasted until the next began.
func (c *choice) span(i int) (started, ended time.Time, end string) {
	switch turn := c.turns[i]; {
	case turn.End != "" && !c.open[turn.Number]:
		return turn.Started, turn.Ended, turn.End
	case !c.open[turn.Number] && i+1 < len(c.turns):
		return turn.Started, c.turns[i+1].Started, c.turns[i+1].Start
	default:
		return turn.Started, time.Now(), c.Present
	}
}

// overlapping returns the other turns that ran beside one.
func (c *choice) overlapping(i int) (others []int) {
	started, ended, _ := c.span(i)
	for j, other := range c.turns {
		// An agent's next turn starts as its last one ends. Turns from an earlier release have no agent, and no exact times.
		if from, until, _ := c.span(j); other.Agent != c.turns[i].Agent && from.Before(ended) && started.Before(until) {
			others = append(others, j)
		}
	}
	return others
}

// worktree returns the innermost worktree of a snapshot, or of the present, that holds the directory in which a turn's agent worked.
func (c *choice) worktree(i int, in mirror.Snapshot) string {
	places := c.options.Places
	dir, found := filepath.Join(places.Workspace, string(c.turns[i].Dir)), ""
	for _, m := range []*snapshot.Manifest{in.Manifest, c.present.Manifest} {
		for _, r := range m.Repositories {
			for _, p := range r.Parts {
				if path := places.Path(m, p.At); p.GitDir != "" && paths.Within(dir, path) && len(path) > len(found) {
					found = path
				}
			}
		}
	}
	return cmp.Or(found, places.Workspace)
}

func (c *choice) turn(ctx context.Context, i int) (turn rewind.Turn, err error) {
	var end string
	turn.Number = c.turns[i].Number
	turn.Started, turn.Ended, end = c.span(i)
	if turn.Start, err = c.catalog.Snapshot(ctx, c.turns[i].Start); err != nil {
		return turn, err
	}
	if turn.End = c.present; end != c.Present {
		if turn.End, err = c.catalog.Snapshot(ctx, end); err != nil {
			return turn, err
		}
	}
	turn.Worktree = c.worktree(i, turn.End)
	for _, j := range c.overlapping(i) {
		if other := c.worktree(j, turn.End); other != turn.Worktree {
			turn.Others = append(turn.Others, other)
		}
	}
	return turn, nil
}

// load also reports whether the turn changed anything.
func (c *choice) load(ctx context.Context, i int) (turn rewind.Turn, changed bool, err error) {
	if turn, err = c.turn(ctx, i); err == nil {
		changed, err = rewind.Changed(ctx, &c.session.mirrors, turn, c.options)
	}
	return turn, changed || c.turns[i].Late, err
}

// checkClear fails if what changed between a turn's snapshots may not all be its own work.
func (c *choice) checkClear(ctx context.Context, turn rewind.Turn, chosen []rewind.Turn) error {
	i, _ := findTurn(c.turns, turn.Number)
	hint := fmt.Sprintf("`tuck diff --turn %d` shows all that counts as its work; to take that back, add --force", turn.Number)
	if c.turns[i].Late && !c.DryRun {
		return api.Errorf(api.CodeTurnUnclear, "turn %d cannot be taken back whole: the agent was at work before its start was saved", turn.Number).
			WithHint(hint + ", or name an earlier snapshot from `tuck list` with --snapshot")
	}
	if turn.Start.ID == turn.End.ID || c.DryRun {
		return nil
	}
	// The end of a turn that removed the workspace cannot be saved. Nothing is then there to be anyone else's.
	if left, _ := os.ReadDir(c.options.Places.Workspace); len(left) > 0 && c.turns[i].End == "" && !c.open[turn.Number] {
		return api.Errorf(api.CodeTurnUnclear, "the end of turn %d was never saved, so its work cannot be told from what was done after it", turn.Number).WithHint(hint)
	}
	for _, j := range c.overlapping(i) {
		other := c.turns[j]
		if other.TakenBack || c.worktree(j, turn.End) != turn.Worktree || slices.ContainsFunc(chosen, func(t rewind.Turn) bool { return t.Number == other.Number }) {
			continue
		}
		if _, changed, err := c.load(ctx, j); changed || err != nil {
			return api.Errorf(api.CodeTurnUnclear, "turns %d and %d overlapped in %q, so their work cannot be told apart", turn.Number, other.Number, turn.Worktree).WithHint(hint)
		}
	}
	return nil
}

// afterwards returns the timeline once a whole rewind is done.
func (c *choice) afterwards(target mirror.Snapshot, done Rewound) snapshot.Timeline {
	t, before := c.timeline, snapshot.Rewind{Undo: c.Present}
	for _, turn := range c.turns {
		if turn.TakenBack {
			before.TakenBack = append(before.TakenBack, turn.Number)
		}
	}
	// A snapshot has the turns taken back that were so when it was made. The first rewind after it recorded those.
	snapshots := target.Line.Head.Snapshots
	age := func(id string) int {
		return slices.IndexFunc(snapshots, func(e snapshot.Entry) bool { return e.ID == id })
	}
	notBefore := func(id string) bool { return age(id) >= 0 && age(id) <= age(target.ID) }
	then := before
	if i := slices.IndexFunc(t.Rewinds, func(r snapshot.Rewind) bool { return notBefore(r.Undo) }); i >= 0 {
		then = t.Rewinds[i]
	}
	for _, turn := range c.turns {
		chosen := slices.ContainsFunc(done.Turns, func(other api.Turn) bool { return other.Number == turn.Number })
		switch {
		case slices.Contains(c.restart, turn.Number):
		case c.Snapshot != "":
			turn.TakenBack, turn.Partly = slices.Contains(then.TakenBack, turn.Number) || notBefore(turn.Start) && turn.End != target.ID, false
		case chosen:
			// Work that was not there to take back may only have been stashed.
			turn.TakenBack, turn.Partly = true, len(done.Kept) > 0 || len(done.Files) == 0 && !done.Git && (turn.Partly || !turn.TakenBack)
		}
		t = t.Edit(turn.Number, func(recorded *snapshot.Turn) { *recorded = turn })
	}
	if len(done.Files) > 0 || done.Git {
		t.Rewinds = append(slices.Clip(t.Rewinds), before)
	}
	return t
}
