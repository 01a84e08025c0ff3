// Package turn saves the state at the start and the end of each agent's turn.
//
// A report takes effect on the sleep policy whatever becomes of its snapshot: a failed or slow capture never fails an
// agent, and holds it up only for so long. Snapshots are captured in the order of the reports.
package turn

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/publish"
	"github.com/tuck/tuck/sidecar/internal/scan/track"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// patience is how long a report with no deadline waits for its state to be captured. The capture goes on after that.
const patience = 20 * time.Second

// policy is what turns need of the sleep policy.
type policy interface {
	InTurn(agent string) (open, lapsed bool)
	Report(api.ActivityReport) error
}

// saver saves a turn's start or end, and calls captured once the disk may change again.
type saver interface {
	SaveTurn(ctx context.Context, labels []publish.Label, captured func(error))
}

type disk interface {
	Changes() track.Status
	Barrier(ctx context.Context) error
}

// Recorder serves one session. It is safe for concurrent use.
type Recorder struct {
	policy policy
	saver  saver
	disk   disk
	saving bool
	log    *slog.Logger
	// lifetime outlasts a report, as its snapshot must.
	lifetime context.Context
	stop     context.CancelFunc
	saves    sync.WaitGroup

	mu sync.Mutex
	// quiet is closed once all the captures so far have ended, and nothing else has the workspace to itself.
	quiet chan struct{}
	// starts counts the turns that have started.
	starts atomic.Int64
	// watches has the function that stops watching for the end of each agent's turn.
	watches map[string]context.CancelFunc
	// ended is the last write before the newest turn ended. Only whoever is first in line uses it.
	ended *time.Time
}

// New returns a recorder, which must be stopped. Unless saving is set it makes no snapshots.
func New(p policy, s saver, d disk, saving bool, log *slog.Logger) *Recorder {
	k := &Recorder{policy: p, saver: s, disk: d, watches: map[string]context.CancelFunc{}, saving: saving, log: log, quiet: make(chan struct{})}
	k.lifetime, k.stop = context.WithCancel(context.Background())
	close(k.quiet)
	return k
}

// Stop cuts the saves in flight short, and waits for them. Later reports make no snapshots.
func (k *Recorder) Stop() {
	k.mu.Lock()
	k.stop()
	k.mu.Unlock()
	k.saves.Wait()
}

// Report takes the runtime's word on an agent, and returns once the agent may change the workspace. If that starts a turn which
// cannot be taken back, it says why.
func (k *Recorder) Report(ctx context.Context, r api.ActivityReport) (unprotected string, err error) {
	if r.Deadline.IsZero() {
		r.Deadline = time.Now().Add(patience)
	}
	ctx, cancel := context.WithDeadline(ctx, r.Deadline)
	defer cancel()
	failure := make(chan error, 1)
	k.mu.Lock()
	quiet, err := k.report(ctx, r, failure)
	k.mu.Unlock()
	if err != nil {
		return "", err
	}
	select {
	case <-quiet:
	case <-ctx.Done():
		k.log.Warn("the agent goes on before its turn's snapshot is captured, so that may hold some of its work", "agent", r.Agent)
		return "the workspace is still being read", nil
	}
	select {
	case err := <-failure:
		return err.Error(), nil
	default:
		return "", nil
	}
}

// report needs the lock. The agent waits for as long as waiting lasts. If a start cannot be captured, failure gets the cause.
func (k *Recorder) report(waiting context.Context, r api.ActivityReport, failure chan<- error) (quiet <-chan struct{}, err error) {
	open, lapsed := k.policy.InTurn(r.Agent)
	if err := k.policy.Report(r); err != nil {
		return nil, err
	}
	k.watch(r)
	labels := labelsOf(r, open, lapsed)
	starts := slices.ContainsFunc(labels, func(l publish.Label) bool { return l.Kind == snapshot.TurnStart })
	if starts {
		k.starts.Add(1)
	}
	if len(labels) == 0 || !k.saving || k.lifetime.Err() != nil {
		return k.quiet, nil
	}
	// A report that comes after its deadline has lain unread, and so may the agent's writes.
	var untouchedBefore time.Time
	if time.Now().Before(r.Deadline) {
		untouchedBefore = time.Now()
	}
	earlier, done := k.enqueue()
	k.saves.Go(func() {
		<-earlier
		k.noteWrites(labels)
		k.saver.SaveTurn(k.lifetime, labels, func(err error) {
			switch {
			case starts && err != nil:
				failure <- err
			case starts && waiting.Err() != nil && !k.lastWrite().Before(untouchedBefore):
				k.saves.Go(func() {
					k.saver.SaveTurn(k.lifetime, []publish.Label{{Agent: r.Agent, Late: true}}, func(error) { done() })
				})
				return
			}
			done()
		})
	})
	return k.quiet, nil
}

// noteWrites lets a turn go on as the same one if nothing has been written since it ended.
func (k *Recorder) noteWrites(labels []publish.Label) {
	last := &labels[len(labels)-1]
	ended := k.ended
	if k.ended = nil; last.Kind == snapshot.TurnEnd {
		k.ended = new(k.lastWrite())
	} else if last.Continues && ended != nil {
		last.Undisturbed = ended.Equal(k.lastWrite())
	}
}

func (k *Recorder) lastWrite() time.Time {
	if k.disk.Barrier(k.lifetime) != nil {
		return time.Now()
	}
	return k.disk.Changes().LastWrite
}

// labelsOf says which turns a report ends and starts. A repeated "busy" only renews its turn.
func labelsOf(r api.ActivityReport, open, lapsed bool) (labels []publish.Label) {
	starts := r.State == api.ActivityBusy && (!open || lapsed || r.NewTurn)
	if open && (starts || r.State == api.ActivityIdle) {
		labels = append(labels, publish.Label{Kind: snapshot.TurnEnd, Agent: r.Agent})
	}
	if starts {
		labels = append(labels, publish.Label{Kind: snapshot.TurnStart, Agent: r.Agent, Prompt: api.FirstLine(r.Prompt), Dir: r.Directory, Continues: r.Continues && !r.NewTurn})
	}
	return labels
}

// enqueue takes the next place in line. The caller holds the lock, waits for earlier, and must then call done.
func (k *Recorder) enqueue() (earlier <-chan struct{}, done func()) {
	earlier, own := k.quiet, make(chan struct{})
	k.quiet = own
	return earlier, func() { close(own) }
}

// Between does work after the captures that are due, and before any later one. An agent waits only so long for its turn's
// start, so work can ask whether a turn has been reported to start meanwhile.
func (k *Recorder) Between(work func(turnStarted func() bool) error) error {
	k.mu.Lock()
	earlier, done := k.enqueue()
	starts := k.starts.Load()
	k.mu.Unlock()
	<-earlier
	defer done()
	return work(func() bool { return k.starts.Load() != starts })
}
