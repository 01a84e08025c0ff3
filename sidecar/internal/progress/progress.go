// Package progress carries reports on long work, through a context, to whoever started it.
package progress

import (
	"context"
	"sync"
	"time"

	"github.com/tuck/tuck/sidecar/api"
)

type key struct{}

// With returns a context whose steps are reported to report.
func With(ctx context.Context, report func(api.Progress)) context.Context {
	return context.WithValue(ctx, key{}, report)
}

// Step starts a step, and returns the function that advances it, which is safe for concurrent use.
func Step(ctx context.Context, step api.Progress) (advance func(int64)) {
	report, _ := ctx.Value(key{}).(func(api.Progress))
	if report == nil {
		return func(int64) {}
	}
	var mu sync.Mutex
	last := time.Now()
	report(step)
	return func(n int64) {
		mu.Lock()
		defer mu.Unlock()
		step.Done += n
		if step.Done == step.Total || time.Since(last) > 100*time.Millisecond {
			last = time.Now()
			report(step)
		}
	}
}
