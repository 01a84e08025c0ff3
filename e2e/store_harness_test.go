package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

// sessionInBucket starts the keys of the session "test".
const sessionInBucket = "fleet/test/"

// An s3World is a real server, and the proxy through which machines reach it.
type s3World struct {
	*s3test.Server
	proxy *s3test.Proxy
}

// useS3 moves the machine, and those that another makes from it, to a bucket.
func (m *machine) useS3() *s3World {
	m.t.Helper()
	return m.useServer(s3test.Versity)
}

func (m *machine) useServer(kind s3test.Kind) *s3World {
	m.t.Helper()
	server := s3test.Start(m.t, kind)
	world := &s3World{server, server.Proxy()}
	m.setStore("s3://" + s3test.Bucket + "/fleet")
	m.setenv("TUCK_ALLOW_CLEAR", "true")
	// With a bucket, a remote at a local path counts as none.
	if strings.HasPrefix(m.sh(`git remote get-url origin 2>/dev/null || :`), "file://") {
		m.serveOrigin()
	}
	for name, value := range world.proxy.Env() {
		m.setenv(name, value)
	}
	return world
}

// newS3Machine also makes the test parallel.
func newS3Machine(t *testing.T) (*machine, *s3World) {
	t.Helper()
	t.Parallel()
	m := newMachine(t)
	return m, m.useS3()
}

// strike applies a fault to every request of the given kinds whose key contains part.
func (w *s3World) strike(fault s3test.Fault, part string, ops ...s3test.Op) (hits func() int) {
	return w.proxy.Inject(s3test.Rule{Ops: ops, Key: part, Fault: fault})
}

// requireOnlyReads covers the requests since the last look at them.
func (w *s3World) requireOnlyReads(t tester) {
	t.Helper()
	for _, request := range w.proxy.Take() {
		if slices.Contains(s3test.Writes, request.Op) {
			t.Fatalf("the store was written: %+v", request)
		}
	}
}

// requireNoLitter requires that the bucket holds just what its heads name.
func (w *s3World) requireNoLitter(m *machine) {
	m.t.Helper()
	mirror := *m
	mirror.store = m.path("mirror")
	m.remove(mirror.store)
	for key := range w.Objects() {
		var data []byte
		if strings.HasSuffix(key, "/head") {
			data = w.Read(key)
		}
		must(m.t, os.MkdirAll(filepath.Dir(filepath.Join(mirror.store, key)), 0o755))
		must(m.t, os.WriteFile(filepath.Join(mirror.store, key), data, 0o644))
	}
	mirror.requireNoLitter()
	if uploads := w.Uploads(); len(uploads) > 0 {
		m.t.Fatalf("unfinished uploads remain: %q", uploads)
	}
}

// payloadKeys returns the payloads that a snapshot needs, oldest first.
func (w *s3World) payloadKeys(t tester, id string) (keys []string) {
	t.Helper()
	var head struct {
		Body struct {
			Snapshots []struct {
				Snapshot string
				Payloads []string
			}
		}
	}
	must(t, json.Unmarshal(w.Read(sessionInBucket+"head"), &head))
	for _, entry := range head.Body.Snapshots {
		if entry.Snapshot == id {
			for _, payload := range entry.Payloads {
				keys = append(keys, sessionInBucket+"payloads/"+payload+".bundle")
			}
		}
	}
	if len(keys) == 0 {
		t.Fatalf("the head names no payload of %s", id)
	}
	return keys
}

func (w *s3World) newestPayloadKey(t tester, id string) string {
	t.Helper()
	keys := w.payloadKeys(t, id)
	return keys[len(keys)-1]
}

func manifestKey(id string) string { return sessionInBucket + "snapshots/" + id + ".json" }

// flipBit damages a stored object, and keeps its size.
func (w *s3World) flipBit(key string) {
	data := w.Read(key)
	data[len(data)/2] ^= 1
	w.Write(key, data)
}

// laptop returns a machine that has only the store and the remote.
func (m *machine) laptop() *machine {
	m.t.Helper()
	laptop := m.another()
	laptop.unsetenv("TUCK_WORKSPACE")
	laptop.unsetenv("TUCK_HOME")
	return laptop
}

func (m *machine) listed() []api.Snapshot {
	m.t.Helper()
	return verb[[]api.Snapshot](m, 0, "list")
}

func (m *machine) requireListed(want ...string) {
	m.t.Helper()
	var got []string
	for _, snapshot := range m.listed() {
		got = append(got, snapshot.ID)
	}
	if !slices.Equal(got, want) {
		m.t.Fatalf("listed %q, want %q", got, want)
	}
}

// saveEdit runs a script and saves.
func (m *machine) saveEdit(script string, args ...string) api.Saved {
	m.t.Helper()
	m.sh(script, args...)
	return m.save()
}
