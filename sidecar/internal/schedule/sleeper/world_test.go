package sleeper

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing/synctest"
	"time"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/publish"
	"github.com/tuck/tuck/sidecar/internal/schedule/checkpoint"
)

// latency is how long the store and the hook take over a request.
const latency = 20 * time.Millisecond

type tester interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
}

// A disk is the workspace, in versions of its tracked and of its other files.
type disk struct {
	tracked, other int
	// huge is a file that makes a snapshot partial, and optional one that is left out of a complete snapshot.
	huge, optional bool
}

func (d disk) work() string { return fmt.Sprint("work ", d.tracked) }

type stored struct {
	id      string
	disk    disk
	damaged bool
}

// A world is all that surrounds a sidecar and outlives it. It runs in a synctest bubble.
type world struct {
	t      tester
	config *config.Config
	noHook bool
	*Sleeper
	checkpoints *checkpoint.Checkpoints
	stop        func()

	mu        sync.Mutex
	process   *process
	boot      int
	bootedAt  time.Time
	disk      disk
	lastWrite time.Time
	records   map[string][]byte
	messages  []journal.Message
	snapshots []*stored // newest first
	released  *publish.Release

	// What is going wrong.
	writesRefused, readsRefused, stalled, fenced bool
	hookDown, hookLosesReplies, diskFull         bool
	hookRejects                                  api.EventType

	cachesTake time.Duration

	// What has happened.
	cachesBegun, cachesKept int
	saves, tries, requests  int
	heard                   []api.Event
	// observe, if set, hears of each step under the lock.
	observe func(step string, snapshot *stored, e api.Event)
}

func testConfig() *config.Config {
	of := func(d time.Duration) config.Duration { return config.Duration{Duration: d} }
	return &config.Config{
		Session: "test", Runtime: "vm",
		Capture: config.Capture{Interval: of(30 * time.Second)},
		Hook:    config.Hook{Timeout: of(30 * time.Second)},
		Sleep: config.Sleep{
			IdleAfter: of(15 * time.Minute), Attempts: 3, Window: of(15 * time.Minute), RetryDelay: of(30 * time.Second),
			BusyFor: of(2 * time.Hour), Fallback: "always", VerifyTimeout: of(5 * time.Minute),
		},
	}
}

func newWorld(t tester, adjust ...func(*world)) *world {
	w := &world{t: t, config: testConfig(), records: map[string][]byte{}, bootedAt: time.Now()}
	for _, f := range adjust {
		f(w)
	}
	w.start()
	t.Cleanup(w.kill)
	return w
}

func (w *world) start() {
	p := &process{w: w, changed: make(chan struct{}, 1), saveEnded: make(chan struct{})}
	w.do(func() { w.process, w.lastWrite = p, time.Time{} })
	o := Options{Config: w.config, Hook: p, Log: slog.New(slog.DiscardHandler)}
	if w.noHook {
		o.Hook = nil
	}
	l, err := loadState(p, o, fmt.Sprint("boot ", w.boot), time.Since(w.bootedAt))
	if err != nil {
		w.t.Fatalf("%v", err)
	}
	s := assemble(l, p, p, p)
	checkpoints := checkpoint.New(p, s.Gate(), w.config.Capture.Interval.Duration, func() time.Duration { return 0 })
	w.checkpoints = checkpoints
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { s.Run(ctx, checkpoints.Run) })
	w.Sleeper, w.stop = s, func() { cancel(); running.Wait() }
	synctest.Wait()
}

// kill is kill -9: nothing that the process does from now on has any effect.
func (w *world) kill() {
	w.do(func() { w.process = nil })
	w.stop()
}

func (w *world) restart() {
	w.kill()
	w.start()
}

func (w *world) do(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

// write changes the workspace under the watcher's eyes.
func (w *world) write(change func(*disk)) {
	w.pass(time.Millisecond)
	w.do(func() {
		change(&w.disk)
		w.lastWrite = time.Now()
		select {
		case w.process.changed <- struct{}{}:
		default:
		}
	})
	synctest.Wait()
}

func edit(d *disk)  { d.tracked++ }
func churn(d *disk) { d.other++ }

func (w *world) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (w *world) note(step string, snapshot *stored, e api.Event) {
	if w.observe != nil {
		w.observe(step, snapshot, e)
	}
}

// A process is one sidecar's view of the world: its session, its database and its hook.
type process struct {
	w                  *world
	changed, saveEnded chan struct{}
	last               api.Saved
	lastErr            error
}

var (
	errKilled  = errors.New("killed")
	errRefused = api.Errorf(api.CodeStoreDenied, "access denied")
	errFenced  = api.Errorf(api.CodeFenced, "fenced")
)

func (p *process) local(act func() error) error {
	p.w.mu.Lock()
	defer p.w.mu.Unlock()
	if p.w.process != p {
		return errKilled
	}
	return act()
}

// request is a round trip to the store.
func (p *process) request(ctx context.Context, write bool, act func() error) error {
	wait := latency
	p.w.do(func() {
		if p.w.requests++; p.w.stalled && write {
			wait = time.Hour
		}
	})
	if pause(ctx, wait); ctx.Err() != nil {
		return ctx.Err()
	}
	return p.local(func() error {
		if wait > latency || write && p.w.writesRefused || p.w.readsRefused {
			return errRefused
		}
		return act()
	})
}

func (p *process) Get(key string, into any) (found bool, err error) {
	data, found := p.w.records[key]
	if !found {
		return false, nil
	}
	return true, json.Unmarshal(data, into)
}

func (p *process) Outbox() ([]journal.Message, error) { return p.w.messages, nil }

func (p *process) PutWithOutbox(key string, value any, outbox []journal.Message) error {
	return p.local(func() (err error) {
		if p.w.diskFull {
			return errors.New("database or disk is full")
		}
		for _, m := range outbox {
			var e api.Event
			err = errors.Join(err, json.Unmarshal(m.Body, &e))
			p.w.note("queued", nil, e)
		}
		data, encodeErr := json.Marshal(value)
		p.w.records[key], p.w.messages = data, slices.Clone(outbox)
		return errors.Join(err, encodeErr)
	})
}

func (p *process) Send(ctx context.Context, body []byte) error {
	defer pause(ctx, latency)
	return p.local(func() error {
		var e api.Event
		switch err := json.Unmarshal(body, &e); {
		case err != nil || p.w.hookDown:
			return api.Errorf(api.CodeHookFailed, "connection refused")
		case e.Type == p.w.hookRejects:
			p.w.note("rejected", nil, e)
			return api.Errorf(api.CodeHookRejected, "bad request")
		}
		p.w.note("heard", nil, e)
		if p.w.heard = append(p.w.heard, e); p.w.hookLosesReplies {
			return api.Errorf(api.CodeHookFailed, "connection reset")
		}
		return nil
	})
}
