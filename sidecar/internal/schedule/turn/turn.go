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
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// patience is how long a report waits for its state to be captured. The capture goes on after that.
const patience = 20 * time.Second

// policy is what turns need of the sleep policy.
type policy interface {
	InTurn(agent string) (open, lapsed bool)
	Report(api.ActivityReport) error
}

// saver saves a turn's start or end, and calls captured once the disk may change again.
type saver interface {
	SaveTurn(ctx context.Context, labels []publish.Label, captured func())
}

// Recorder serves one session. It is safe for concurrent use.
type Recorder struct {
	policy policy
	saver  saver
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
}

// New returns a recorder, which must be stopped. Unless saving is set it makes no snapshots.
func New(p policy, s saver, saving bool, log *slog.Logger) *Recorder {
	k := &Recorder{policy: p, saver: s, saving: saving, log: log, quiet: make(chan struct{})}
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

// Report takes the runtime's word on an agent, and returns once the agent may change the workspace.
func (k *Recorder) Report(ctx context.Context, r api.ActivityReport) error {
	quiet, err := k.report(r)
	if err != nil {
		return err
	}
	select {
	case <-quiet:
	case <-ctx.Done():
	case <-time.After(patience):
		k.log.Warn("the agent goes on before its turn's snapshot is captured, so that may hold some of its work", "agent", r.Agent)
	}
	return nil
}

func (k *Recorder) report(r api.ActivityReport) (quiet <-chan struct{}, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	open, lapsed := k.policy.InTurn(r.Agent)
	if err := k.policy.Report(r); err != nil {
		return nil, err
	}
	labels := labelsOf(r, open, lapsed)
	if slices.ContainsFunc(labels, func(l publish.Label) bool { return l.Kind == snapshot.TurnStart }) {
		k.starts.Add(1)
	}
	if len(labels) > 0 && k.saving && k.lifetime.Err() == nil {
		earlier, captured := k.enqueue()
		k.saves.Go(func() {
			<-earlier
			k.saver.SaveTurn(k.lifetime, labels, captured)
		})
	}
	return k.quiet, nil
}

// labelsOf says which turns a report ends and starts. A repeated "busy" only renews its turn.
func labelsOf(r api.ActivityReport, open, lapsed bool) (labels []publish.Label) {
	starts := r.State == api.ActivityBusy && (!open || lapsed || r.NewTurn)
	if open && (starts || r.State == api.ActivityIdle) {
		labels = append(labels, publish.Label{Kind: snapshot.TurnEnd, Agent: r.Agent})
	}
	if starts {
		labels = append(labels, publish.Label{Kind: snapshot.TurnStart, Agent: r.Agent, Prompt: api.FirstLine(r.Prompt), Dir: r.Directory})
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
