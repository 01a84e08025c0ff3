package service

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/progress"
)

// lastProgress remembers the latest report of long work, for the status.
type lastProgress struct {
	latest atomic.Pointer[timedProgress]
}

type timedProgress struct {
	api.Progress
	at time.Time
}

func (p *lastProgress) follow(ctx context.Context) context.Context {
	return progress.With(ctx, func(report api.Progress) { p.latest.Store(&timedProgress{report, time.Now()}) })
}

func (p *lastProgress) clear() { p.latest.Store(nil) }

// current lets a report lapse, because not all work says when it has ended.
func (p *lastProgress) current() *api.Progress {
	latest := p.latest.Load()
	if latest == nil || time.Since(latest.at) > 2*time.Second || 0 < latest.Total && latest.Total <= latest.Done {
		return nil
	}
	return &latest.Progress
}
