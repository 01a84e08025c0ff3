package metrics

import (
	"errors"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/tuck/tuck/sidecar/api"
)

func TestPrometheusReadsAScrape(t *testing.T) {
	m := New()
	m.Observe(api.Saved{Snapshot: api.Snapshot{Complete: true}, UploadedBytes: 3 << 30}, 50*time.Millisecond, nil)
	m.Observe(api.Saved{UploadedBytes: 1}, time.Hour, nil)
	m.Observe(api.Saved{Unchanged: true}, time.Second, nil)
	m.Observe(api.Saved{}, time.Second, errors.New("refused"))
	var status api.Status
	status.State, status.DirtyPaths = api.StateBlocked, 7
	reply := httptest.NewRecorder()
	m.Handler(func() api.Status { return status }).ServeHTTP(reply, nil)

	text, parser := reply.Body.String(), expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(reply.Body)
	if err != nil || expfmt.ResponseFormat(reply.Header()).FormatType() != expfmt.TypeTextPlain {
		t.Fatalf("%v, with %v:\n%s", err, reply.Header(), text)
	}
	durations := families["tuck_capture_duration_seconds"].GetMetric()[0].GetHistogram()
	buckets := durations.GetBucket()
	if durations.GetSampleCount() != 2 || durations.GetSampleSum() != 3600.05 ||
		buckets[1].GetCumulativeCount() != 0 || buckets[2].GetCumulativeCount() != 1 || buckets[len(bounds)].GetCumulativeCount() != 2 {
		t.Errorf("the durations are %v", durations)
	}
	if got := families["tuck_capture_bytes_total"].GetMetric()[0].GetCounter().GetValue(); got != 3<<30+1 {
		t.Errorf("counted %v bytes", got)
	}
	for _, line := range []string{`tuck_saves_total{result="failed"} 1`, `tuck_state{state="blocked"} 1`, `tuck_state{state="active"} 0`, `tuck_dirty_paths 7`} {
		if !strings.Contains(text, "\n"+line+"\n") {
			t.Errorf("%s is missing from:\n%s", line, text)
		}
	}
}
