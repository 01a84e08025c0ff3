package sleeper

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/policy/sleep"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/fault"
	"github.com/tuck/tuck/sidecar/internal/hook"
	"github.com/tuck/tuck/sidecar/internal/publish"
)

// database is what the sleeper needs of a journal.State.
type database interface {
	Get(key string, into any) (found bool, err error)
	Outbox() ([]journal.Message, error)
	PutWithOutbox(key string, value any, outbox []journal.Message) error
}

// publisher is what the sleeper needs of a [publish.Publisher].
type publisher interface {
	Status() publish.Status
	SetTranscript(location string)
}

// state is the policy's state and the outbox, which all the sleeper's parts share. They wait for it to change, and
// change it through update.
type state struct {
	opts      Options
	rules     sleep.Rules
	db        database
	publisher publisher
	clock     clock

	mu     sync.Mutex
	record record
	outbox hook.Outbox
	// pulse is closed and replaced whenever something that a loop may wait for has changed.
	pulse       chan struct{}
	subscribers map[chan api.Event]struct{}
	// queued counts the events since the start.
	queued   int
	storeErr error
}

func loadState(db database, o Options, boot string, uptime time.Duration) (*state, error) {
	if o.OnChecked == nil {
		o.OnChecked = func() {}
	}
	l := &state{
		opts: o, rules: rulesOf(o.Config), db: db, record: record{Policy: sleep.State{Phase: sleep.Active}},
		pulse: make(chan struct{}), subscribers: map[chan api.Event]struct{}{},
	}
	if _, err := db.Get(recordKey, &l.record); err != nil {
		return nil, fmt.Errorf("read the state of the sleep policy: %w", err)
	}
	session := o.Config.Store + "/" + o.Config.Session
	if l.record.Session != "" && l.record.Session != session { // the state directory has been given to another
		l.record = record{Policy: sleep.State{Phase: sleep.Active}}
	}
	l.record.Session = session
	var err error
	if l.outbox, err = db.Outbox(); err != nil {
		return nil, err
	}
	l.clock = clock{origin: l.record.Clock.Later(boot, uptime), since: time.Now(), rebooted: boot != l.record.Clock.Boot}
	return l, nil
}

// await waits until ready, which runs under the lock, returns true. It returns false if ctx ends first.
func (l *state) await(ctx context.Context, ready func() bool) bool {
	for ctx.Err() == nil {
		l.mu.Lock()
		done, pulse := ready(), l.pulse
		l.mu.Unlock()
		if done {
			return true
		}
		select {
		case <-pulse:
		case <-ctx.Done():
		}
	}
	return false
}

// check evaluates a condition under the lock.
func (l *state) check(condition func() bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return condition()
}

// awaitFor is await with a limit.
func (l *state) awaitFor(ctx context.Context, limit time.Duration, ready func() bool) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	l.await(ctx, ready)
}

// set changes fields that are not stored, and wakes the loops.
func (l *state) set(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	l.broadcast()
}

func (l *state) broadcast() {
	close(l.pulse)
	l.pulse = make(chan struct{})
}

func (l *state) policy() sleep.State {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.record.Policy
}

func (l *state) apply(f sleep.Fact) {
	_ = l.update(func(c *change) { c.apply(f) }) // update has dealt with a failure
}

// update makes a change, and stores it. An error means that it is not on the disk.
func (l *state) update(edit func(*change)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.updateLocked(edit)
}

func (l *state) updateLocked(edit func(*change)) error {
	c := &change{record: l.record, outbox: l.outbox, state: l}
	edit(c)
	if l.storeErr == nil && reflect.DeepEqual(c.record, l.record) && reflect.DeepEqual(c.outbox, l.outbox) {
		return nil
	}
	err := l.store(c)
	if phase := c.Policy.Phase; err != nil && phase != sleep.Active && phase != sleep.Blocked {
		outbox := c.outbox
		for _, e := range c.events {
			outbox = outbox.Remove(e.ID)
		}
		c = &change{record: l.record, outbox: outbox, state: l}
		c.apply(sleep.Stuck{Cause: causeOf(err)})
	}
	l.adopt(c)
	return err
}

func (l *state) store(c *change) error {
	if len(c.events) > 0 {
		fault.Point("outbox.before-queue")
	}
	c.Clock = l.clock.read()
	err := l.db.PutWithOutbox(recordKey, c.record, c.outbox)
	if err != nil {
		err = api.Errorf(api.CodeStateUnwritable, "write the state of the sleep policy: %w", err).
			WithHint("make room on the disk that holds tuck's state directory")
		if l.storeErr == nil {
			l.opts.Log.Error("the state cannot be stored", "error", err)
		}
	}
	l.storeErr = err
	if len(c.events) > 0 {
		fault.Point("outbox.queued")
	}
	return err
}

func (l *state) adopt(c *change) {
	if p := c.Policy; p.Phase != l.record.Policy.Phase || p.Attempts != l.record.Policy.Attempts {
		l.opts.Log.Info("sleep", "state", p.Phase, "attempts", p.Attempts, "cause", p.Cause.Message)
	}
	l.record, l.outbox = c.record, c.outbox
	l.queued += len(c.events)
	for _, e := range c.events {
		l.publish(e)
	}
	l.broadcast()
}

// retryStore stores what a full disk kept in memory.
func (l *state) retryStore(ctx context.Context) {
	for l.await(ctx, func() bool { return l.storeErr != nil }) {
		pause(ctx, 5*time.Second)
		_ = l.update(func(*change) {})
	}
}

// void ends the evidence of a step, unless the policy has moved on.
func (l *state) void(step int, why string) {
	_ = l.update(func(c *change) {
		if c.Policy.Step == step {
			c.apply(sleep.Voided{Why: why})
		}
	})
}

func (l *state) publish(e api.Event) {
	for events := range l.subscribers {
		select {
		case events <- e:
		default:
			delete(l.subscribers, events)
			close(events)
		}
	}
}
