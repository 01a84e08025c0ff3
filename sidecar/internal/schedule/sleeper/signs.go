package sleeper

import (
	"context"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/tuck/tuck/policy/sleep"
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/scan/usage"
)

// processWatcher tells the policy when the workspace's processes are in use.
type processWatcher struct {
	*state
	looking sync.Mutex
	meter   usage.Meter
}

func newProcessWatcher(l *state, c *config.Config) *processWatcher {
	w := &processWatcher{state: l, meter: usage.Meter{Roots: append([]string{c.Workspace}, c.Capture.ExtraRoots...)}}
	for _, address := range []string{c.S3.Endpoint, c.Hook.URL} {
		if parsed, err := url.Parse(address); err == nil {
			port, _ := strconv.ParseUint(parsed.Port(), 10, 16)
			w.meter.OwnPorts = append(w.meter.OwnPorts, uint16(port))
		}
	}
	return w
}

// watch looks only while a sign could put a final save off. The kernel remembers a closed connection for a minute.
func (w *processWatcher) watch(ctx context.Context) {
	wanted := func() bool {
		p, now := w.record.Policy, w.clock.now()
		return p.Phase == sleep.Active && now < p.SignsUntil && !p.Busy(now)
	}
	for interval := max(time.Second, min(w.rules.IdleAfter/4, 45*time.Second)); ctx.Err() == nil; {
		if !w.check(wanted) {
			w.looking.Lock()
			w.meter.Forget()
			w.looking.Unlock()
			// A hold or a report can lapse with no change of the state.
			limit := time.Duration(1<<63 - 1)
			if p := w.policy(); p.Busy(w.clock.now()) {
				limit = p.AwakeUntil() - w.clock.now()
			}
			w.awaitFor(ctx, limit, wanted)
			continue
		}
		w.look()
		pause(ctx, interval)
	}
}

func (w *processWatcher) look() {
	w.looking.Lock()
	defer w.looking.Unlock()
	if w.clock.now() >= w.policy().SignsUntil {
		return
	}
	if sign := w.meter.Look(); sign != "" {
		w.apply(sleep.Sign{What: sign})
	}
}
