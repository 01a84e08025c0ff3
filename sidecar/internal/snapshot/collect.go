package snapshot

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// Collect deletes what the line does not need and that was written before a time, and adds it to the report. It first
// rewrites the head, so that a save whose upload it takes fails its own swap and starts again.
func (l *Line) Collect(ctx context.Context, before time.Time, report *api.Collected) error {
	const tries = 10
	for try := 1; ; try++ {
		names := l.litter(nil)
		for name := range l.objects {
			if strings.HasPrefix(name, store.ProbeDir) {
				names = append(names, name)
			}
		}
		names = slices.DeleteFunc(names, func(name string) bool { return l.objects[name].Modified.After(before) })
		var err error
		if len(names) > 0 && !report.DryRun {
			head := l.Head
			head.Carrying = ""
			if err = l.Swap(ctx, head); err == nil {
				err = l.remove(ctx, names)
			}
		}
		if err == nil {
			for _, name := range names {
				report.Objects, report.Bytes = append(report.Objects, l.prefix+name), report.Bytes+l.objects[name].Size
			}
		}
		if !errors.Is(err, store.ErrConflict) || try == tries {
			return err
		}
		if err := l.Refresh(ctx); err != nil {
			return err
		}
	}
}

// Retire cuts a side line down to its newest snapshot, which may be the only copy of a VM's work, if that is from before
// a time. With discard set it gives that snapshot up too. What the line then no longer needs is left for Collect.
func (l *Line) Retire(ctx context.Context, before time.Time, discard, dryRun bool) error {
	keep := 1
	if discard {
		keep = 0
	}
	if !l.side || len(l.Head.Snapshots) <= keep || l.objects[headKey].Modified.After(before) {
		return nil
	}
	head := l.Head
	head.Snapshots = head.Snapshots[:keep]
	if dryRun {
		l.Head = head
		return nil
	}
	if err := l.Swap(ctx, head); !errors.Is(err, store.ErrConflict) {
		return err
	}
	return l.Refresh(ctx) // its VM is still saving
}
