// Package metrics shows the sidecar to Prometheus. No label holds text of the user's.
//
// It writes the text format itself. Prometheus's client would add a millisecond to the start of every tuck command,
// and an agent's hooks run one for each tool call.
package metrics

import (
	"bytes"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/tuck/tuck/sidecar/api"
)

// bounds are the upper limits of the duration histogram's buckets, in seconds.
var bounds = [...]float64{0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120, 600}

// Metrics counts saves. All else is read from the status at each scrape.
type Metrics struct {
	mu    sync.Mutex
	saves map[string]float64
	// within counts the saves that stored a snapshot in no more than each bound.
	within            [len(bounds)]float64
	seconds, uploaded float64
}

// New returns metrics with no save counted.
func New() *Metrics { return &Metrics{saves: map[string]float64{}} }

// Observe counts one save.
func (m *Metrics) Observe(saved api.Saved, took time.Duration, err error) {
	result := "partial"
	switch {
	case err != nil:
		result = "failed"
	case saved.Unchanged:
		result = "unchanged"
	case saved.Complete:
		result = "complete"
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.saves[result]++
	if err != nil || saved.Unchanged {
		return
	}
	m.seconds += took.Seconds()
	m.uploaded += float64(saved.UploadedBytes)
	for i, bound := range bounds {
		m.within[i] += oneIf(took.Seconds() <= bound)
	}
}

// Handler serves the metrics.
func (m *Metrics) Handler(status func() api.Status) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		var p page
		m.writeSaves(&p)
		writeStatus(&p, status())
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		_, _ = p.WriteTo(w) // fails only if the scraper has gone
	})
}

func (m *Metrics) writeSaves(p *page) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p.family(counter, "tuck_saves_total", "Saves, by result.")
	for _, result := range []string{"complete", "partial", "unchanged", "failed"} {
		p.sample(fmt.Sprintf("{result=%q}", result), m.saves[result])
	}
	p.single(counter, "tuck_capture_bytes_total", "Bytes that saves uploaded.", m.uploaded)

	stored := m.saves["complete"] + m.saves["partial"]
	p.family(histogram, "tuck_capture_duration_seconds", "Time taken by the saves that stored a snapshot.")
	for i, bound := range bounds {
		p.sample(fmt.Sprintf(`_bucket{le="%g"}`, bound), m.within[i])
	}
	p.sample(`_bucket{le="+Inf"}`, stored)
	p.sample("_sum", m.seconds)
	p.sample("_count", stored)
}

func writeStatus(p *page, status api.Status) {
	var lastSaved float64
	if status.Last != nil {
		lastSaved = float64(status.Last.Time.Unix())
	}
	p.single(gauge, "tuck_unsaved_age_seconds", "Age of the oldest unsaved change; 0 if there is none.", status.UnsavedSeconds)
	p.single(gauge, "tuck_dirty_paths", "Changed paths that are not saved yet.", float64(status.DirtyPaths))
	p.single(gauge, "tuck_last_snapshot_timestamp_seconds", "When the newest snapshot was saved; 0 until the sidecar's first save.", lastSaved)
	p.single(counter, "tuck_sweeps_total", "Scans of the whole tree.", float64(status.Sweeps))
	p.single(gauge, "tuck_watches", "Directories watched with inotify.", float64(status.Watches))
	p.single(gauge, "tuck_polled_directories", "Directories polled because they could not be watched.", float64(status.PolledDirs))
	p.single(gauge, "tuck_fenced", "1 if this VM does not own the session.", oneIf(status.Fenced))
	p.single(gauge, "tuck_sleep_attempts", "Tries spent of the sleep budget.", float64(status.Attempts))
	p.single(gauge, "tuck_outbox_depth", "Events that the manager has not accepted yet.", float64(status.Outbox.Pending))
	p.single(gauge, "tuck_outbox_rejected", "Recent events that the manager refused for good.", float64(len(status.Outbox.Rejected)))

	p.family(gauge, "tuck_state", "1 for the sleep policy's state, 0 for the others.")
	for _, state := range []api.SleepState{
		api.StateActive, api.StateSaving, api.StateFallingBack, api.StateAnnouncing, api.StateReleasing, api.StateReleased, api.StateBlocked,
	} {
		p.sample(fmt.Sprintf("{state=%q}", state), oneIf(status.State == state))
	}
}

const counter, gauge, histogram = "counter", "gauge", "histogram"

// A page is the answer to one scrape.
type page struct {
	bytes.Buffer
	name string
}

// family starts a metric, to which the samples that follow belong.
func (p *page) family(kind, name, help string) {
	p.name = name
	fmt.Fprintf(p, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, kind)
}

func (p *page) sample(suffix string, value float64) {
	fmt.Fprintf(p, "%s%s %g\n", p.name, suffix, value)
}

func (p *page) single(kind, name, help string, value float64) {
	p.family(kind, name, help)
	p.sample("", value)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
