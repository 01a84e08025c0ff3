package sleeper

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/warm"
)

func (p *process) KeepCaches(ctx context.Context, _ string, _ time.Time) (warm.Kept, error) {
	var takes time.Duration
	p.w.do(func() { p.w.cachesBegun, takes = p.w.cachesBegun+1, p.w.cachesTake })
	if pause(ctx, takes); ctx.Err() != nil {
		return warm.Kept{}, ctx.Err()
	}
	p.w.do(func() { p.w.cachesKept++ })
	return warm.Kept{}, nil
}

func cachesTake(d time.Duration) func(*world) {
	return func(w *world) {
		w.cachesTake, w.config.Warm.Caches, w.config.Warm.Timeout.Duration = d, true, 2*time.Minute
	}
}

func TestCachesGoUpOnceInEachIdleSpell(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		require := func(when string, begun, kept int) {
			t.Helper()
			if w.count(&w.cachesBegun) != begun || w.count(&w.cachesKept) != kept {
				t.Fatalf("%s: %d uploads began and %d ended; want %d and %d", when, w.cachesBegun, w.cachesKept, begun, kept)
			}
		}
		w.report(api.ActivityBusy)
		w.write(edit)
		w.pass(10 * time.Minute)
		require("during a turn", 0, 0)
		w.report(api.ActivityIdle)
		w.pass(5 * time.Second)
		w.report(api.ActivityBusy)
		w.pass(time.Minute)
		require("after a turn that cut in", 1, 0)
		w.report(api.ActivityIdle)
		w.pass(10 * time.Minute)
		require("while idle", 2, 1)
		w.sleep(api.DecisionSleep, api.SleepRequest{})
		w.pass(time.Hour)
		require("after the release", 3, 2)
	}, cachesTake(10*time.Second))
}

func TestStalledCachesCostAReleaseOnlyTheirLimit(t *testing.T) {
	for window, limit := range map[time.Duration]time.Duration{15 * time.Minute: 2 * time.Minute, 20 * time.Second: 10 * time.Second} {
		inWorld(t, func(t *testing.T, w *world) {
			w.write(edit)
			start := time.Now()
			decided := w.sleep(api.DecisionSleep, api.SleepRequest{})
			if time.Since(start) > limit+time.Second || w.count(&w.cachesBegun) != 1 || !strings.Contains(strings.Join(decided.Warnings, ""), "warm.timeout") {
				t.Errorf("with a window of %v, after %v: %+v", window, time.Since(start), decided)
			}
		}, cachesTake(time.Hour), func(w *world) { w.config.Sleep.Window.Duration = window })
	}
}
