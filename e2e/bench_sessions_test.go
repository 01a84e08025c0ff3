package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

// BenchmarkListSessions lists 10,000 copies of a session of one snapshot.
func BenchmarkListSessions(b *testing.B) {
	const sessions = 10_000
	needPrograms(b, "time")
	m := newMachine(b)
	m.saveEdit(`put notes`)
	source, files := m.store, m.storeFiles()
	s3 := m.useServer(s3test.Versity)
	for name := range files {
		data, err := os.ReadFile(filepath.Join(source, name))
		must(b, err)
		for i := range sessions {
			s3.Write(fmt.Sprintf("fleet/chat-%d/%s", i, strings.TrimPrefix(name, "test/")), data)
		}
	}
	m.setenv("AWS_ENDPOINT_URL", s3.URL)
	for b.Loop() {
		start := time.Now()
		listed := decode[[]api.Session](b, m.run(m.command("time", "-f", "%M", "-o", m.path("peak"), m.binary, "sessions", "--json")), 0)
		b.ReportMetric(time.Since(start).Seconds(), "s")
		if len(listed) != sessions {
			b.Fatalf("listed %d sessions", len(listed))
		}
		var peak float64
		_, err := fmt.Sscan(m.sh(`cat "$ROOT/peak"`), &peak)
		must(b, err)
		b.ReportMetric(peak/1024, "peak-MiB")
	}
}
