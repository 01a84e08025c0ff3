package sleeper

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/publish"
	"github.com/tuck/tuck/sidecar/internal/scan/track"
	"github.com/tuck/tuck/sidecar/internal/session"
)

// This file plays the session's part in a world. The tests in e2e run the sleeper on the real one.

func (s *stored) shown() api.Shown {
	shown := api.Shown{Snapshot: api.Snapshot{ID: s.id, Complete: !s.disk.huge, RecoveryPoint: !s.disk.huge}}
	skip := func(path api.Path, tier api.Tier) {
		shown.Skipped.Totals = append(shown.Skipped.Totals, api.SkipTotal{Tier: tier, Reason: api.ReasonTooLarge, Count: 1})
		shown.Skipped.Entries = append(shown.Skipped.Entries, api.Skip{Path: path, Tier: tier, Reason: api.ReasonTooLarge})
	}
	if s.disk.huge {
		skip("huge.bin", api.TierRepository)
	}
	if s.disk.optional {
		skip("ignored.bin", api.TierOptional)
	}
	return shown
}

func (w *world) upToDate() bool {
	return len(w.snapshots) > 0 && w.snapshots[0].disk == w.disk
}

func (w *world) find(id string) *stored {
	return w.snapshots[slices.IndexFunc(w.snapshots, func(s *stored) bool { return s.id == id })]
}

func (p *process) Changes() (status track.Status) {
	p.w.do(func() { status.NeedsCheckpoint, status.LastWrite = !p.w.upToDate(), p.w.lastWrite })
	return status
}

func (p *process) Status() (status publish.Status) {
	p.w.do(func() {
		if p.w.config.Warm.Caches && len(p.w.snapshots) > 0 {
			status.Last = &api.Snapshot{ID: p.w.snapshots[0].id}
		}
	})
	return status
}

func (p *process) Changed() <-chan struct{}      { return p.changed }
func (p *process) Barrier(context.Context) error { return nil }
func (p *process) SetTranscript(string)          {}

func (p *process) Work(context.Context) (work string, _ error) {
	p.w.do(func() { work = p.w.disk.work() })
	return work, nil
}

func (p *process) Contents(context.Context) (contents string, _ error) {
	p.w.do(func() { contents = fmt.Sprint(p.w.disk) })
	return contents, nil
}

func (p *process) CaptureTurn(context.Context, []publish.Label) (func(context.Context) (session.Saved, error), error) {
	return nil, errors.ErrUnsupported
}

func (p *process) LastSave() (saved api.Saved, err error) {
	p.w.do(func() { saved, err = p.last, p.lastErr })
	return saved, err
}

func (p *process) SaveEnded() (ended <-chan struct{}) {
	p.w.do(func() { ended = p.saveEnded })
	return ended
}

func (p *process) Save(ctx context.Context, o session.SaveOptions) (session.Saved, error) {
	saved, err := p.save(ctx, o)
	if err == nil || ctx.Err() == nil {
		p.w.do(func() {
			close(p.saveEnded)
			p.last, p.lastErr, p.saveEnded = saved.Saved, err, make(chan struct{})
		})
	}
	return saved, err
}

func (p *process) save(ctx context.Context, o session.SaveOptions) (session.Saved, error) {
	w := p.w
	var next *stored
	var unchanged, side bool
	err := p.local(func() error {
		if w.saves++; o.Kind == session.Final || o.Kind == session.FinalAtShutdown {
			w.tries++
			w.note("try", nil, api.Event{})
		} else {
			w.note("checkpoint", nil, api.Event{})
		}
		next, side = &stored{id: fmt.Sprint("s", w.saves), disk: w.disk}, w.fenced
		if unchanged = w.upToDate() && !w.snapshots[0].damaged; unchanged {
			next = w.snapshots[0]
		}
		return nil
	})
	if err == nil && !unchanged {
		err = p.request(ctx, true, func() error {
			if !side {
				w.snapshots = slices.Insert(w.snapshots, 0, next)
			}
			return nil
		})
	}
	if err != nil {
		return session.Saved{}, err
	}
	shown := next.shown()
	shown.Side = side
	return session.Saved{Saved: api.Saved{Snapshot: shown.Snapshot, Skipped: shown.Skipped, Unchanged: unchanged}, Work: next.disk.work()}, nil
}

func (p *process) Snapshots(ctx context.Context) (list []api.Snapshot, err error) {
	err = p.request(ctx, false, func() error {
		for _, s := range p.w.snapshots {
			list = append(list, s.shown().Snapshot)
		}
		return nil
	})
	return list, err
}

func (p *process) Verify(ctx context.Context, id string) (verified api.Verified, err error) {
	err = p.request(ctx, false, func() error {
		s := p.w.find(id)
		switch {
		case p.w.fenced:
			return errFenced
		case s.damaged:
			return api.Errorf(api.CodePayloadMissing, "a payload is missing")
		}
		p.w.note("verified", s, api.Event{})
		verified.Shown = s.shown()
		return nil
	})
	return verified, err
}

func (p *process) Lost(_ context.Context, id string) (paths []api.Path, _ int, _ error) {
	p.w.do(func() {
		if p.w.find(id).disk != p.w.disk {
			paths = []api.Path{"edited.go"}
		}
	})
	return paths, len(paths), nil
}

func (p *process) SetRelease(ctx context.Context, r *publish.Release) error {
	return p.request(ctx, true, func() error {
		if p.w.fenced {
			return errFenced
		}
		p.w.released = r
		return nil
	})
}

func (p *process) WrittenSince(context.Context, time.Time) (string, error) { return "", nil }
