package sleeper

import (
	"cmp"
	"crypto/rand"
	"slices"
	"time"

	"github.com/tuck/tuck/policy/brief"
	"github.com/tuck/tuck/policy/sleep"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/hook"
)

const (
	recordKey = "sleep"
	// maxStanding is how many events a new subscriber is told again.
	maxStanding = 8
)

// record is what outlives the process. Nothing that it points to is changed in place.
type record struct {
	// Session is the store and the session that it is about. The first release did not say.
	Session    string
	Policy     sleep.State
	Clock      sleep.Reading
	Transcript string

	Plan plan
	// PlanNotice is the id of the last notice of a plan.
	PlanNotice string
	// Release is the event of the release that stands.
	Release *api.Event
	// InStore means that the store may hold a release.
	InStore bool
	// Standing holds the events since the last activity.
	Standing []api.Event
}

// plan is what the events of a planned release will say.
type plan struct {
	Notice    string
	Lost      []api.Path
	LostTotal int
	// Unsaved means that known changes are missing from the snapshot.
	Unsaved bool
	// Recorded means that the store took note of the release.
	Recorded bool
}

// change is a record and an outbox on their way to the database.
type change struct {
	record
	outbox hook.Outbox
	events []api.Event
	state  *state
}

// apply moves the policy on, and queues what it says.
func (c *change) apply(f sleep.Fact) {
	before := c.Policy
	var said []sleep.Say
	c.Policy, said = sleep.Next(c.state.rules, before, c.state.clock.now(), f)
	if c.Policy.Phase == sleep.Active && (before.Phase != sleep.Active || c.Policy.InTurn) {
		c.Standing = nil
	}
	for _, say := range said {
		c.say(say)
	}
}

func (c *change) say(say sleep.Say) {
	p := c.Policy
	switch say {
	case sleep.SayPlan:
		c.PlanNotice = c.queue(api.Event{Type: api.EventNotice, Snapshot: p.Plan.Snapshot, Notice: c.Plan.Notice}).ID
	case sleep.SayRelease:
		release := c.queue(api.Event{
			Type: api.EventRelease, Snapshot: p.Release.Snapshot, Decision: decisionOf(p), Error: errorOf(p.Cause),
			Recorded: c.Plan.Recorded, Lost: c.Plan.Lost, LostTotal: c.Plan.LostTotal, Transcript: c.Transcript,
		})
		c.Release = &release
	case sleep.SayWithdrawn:
		reason := p.LastActivity
		if p.Phase != sleep.Active {
			reason = cmp.Or(p.Cause.Message, "a new final save replaces it")
		}
		c.queue(api.Event{Type: api.EventReleaseWithdrawn, Snapshot: c.Release.Snapshot, Withdraws: c.Release.ID, Reason: reason})
		c.Release, c.Standing = nil, nil
	case sleep.SayCause:
		c.queue(api.Event{Type: api.EventNotice, Notice: c.state.blockNotice(p)})
	case sleep.SayBlocked:
		c.queue(api.Event{Type: api.EventBlocked, Error: errorOf(blockCause(p)), Reason: c.state.obstacle(p)})
	}
}

// queue completes an event, and hands it to the outbox and the subscribers.
func (c *change) queue(e api.Event) api.Event {
	e.ID, e.Time, e.Session = rand.Text(), time.Now().UTC(), c.state.opts.Config.Session
	e = hook.Fit(e)
	switch {
	case c.state.opts.Hook == nil:
	case e.Type == api.EventReleaseWithdrawn:
		c.outbox = c.outbox.Withdraw(e)
	default:
		c.outbox = c.outbox.Add(e)
	}
	c.events = append(c.events, e)
	c.Standing = append(slices.Clip(c.Standing[max(0, len(c.Standing)+1-maxStanding):]), e)
	return e
}

// blockCause is the failed save, unless all that keeps the VM awake is an undelivered notice.
func blockCause(p sleep.State) sleep.Cause {
	if !noticeUndelivered(p) {
		return cmp.Or(p.Cause, p.Obstacle)
	}
	cause := p.Obstacle
	if p.Cause.Code != "" {
		cause.Message += "; the final save had failed: " + p.Cause.Message
	}
	return cause
}

func noticeUndelivered(p sleep.State) bool {
	return p.Obstacle.Code == string(api.CodeNoticeUndelivered)
}

func (l *state) obstacle(p sleep.State) string {
	return cmp.Or(p.Obstacle.Message, noFallback(l.opts.Config), keepsUnread)
}

func (l *state) blockNotice(p sleep.State) string {
	const fenced = string(api.CodeFenced)
	cause := cmp.Or(p.Cause, p.Obstacle)
	block := brief.Block{Cause: cause.Message, Hint: cause.Hint, Obstacle: l.obstacle(p), Fenced: cause.Code == fenced || p.Obstacle.Code == fenced}
	block.LocalStore = cause.Code == string(api.CodeStoreLocal)
	if noticeUndelivered(p) {
		block.Cause, block.Hint, block.HookHint = p.Cause.Message, p.Cause.Hint, p.Obstacle.Hint
	}
	return block.Notice()
}
