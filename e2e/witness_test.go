package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tuck/tuck/sidecar/api"
)

// A witness is a second VM that restores a session without taking it over, so that a test can go on afterwards.
type witness struct{ *machine }

func (m *machine) newWitness() witness {
	m.t.Helper()
	w := witness{m.another()}
	w.setenv("TUCK_SESSION", "witness")
	return w
}

// sees describes what a restore of the session would give now.
func (w witness) sees(session string, args ...string) description {
	w.t.Helper()
	w.destroy()
	w.restore(append([]string{"--fork", session}, args...)...)
	w.tuck("remove", "witness") // there is none if the store took no copies
	return w.describe()
}

// requireOneOf requires got to be one of the candidates exactly, and returns which.
func requireOneOf(t tester, what string, got description, candidates ...description) int {
	t.Helper()
	at := slices.IndexFunc(candidates, func(want description) bool { return len(differences(want, got)) == 0 })
	if at < 0 {
		requireSame(t, what+" is none of the states that it may be, and from the first", candidates[0], got)
	}
	return at
}

// requireClearFailure requires an error with a code of its own, and no crash.
func requireClearFailure(t tester, done outcome) api.Error {
	t.Helper()
	failure := failureOf(t, done)
	if failure.Code == api.CodeFailed || failure.Message == "" || strings.Contains(done.stderr, "goroutine ") {
		t.Fatalf("want an error that names its cause from %v", done)
	}
	return failure
}

// requireNoLitter requires that the directory store holds just what its heads name, and the state no scratch files.
func (m *machine) requireNoLitter() {
	m.t.Helper()
	stored := slices.Sorted(maps.Keys(m.storeFiles()))
	var named description
	for _, name := range stored {
		if path.Base(name) != "head" {
			continue
		}
		var head struct {
			Body struct {
				Snapshots []struct {
					Snapshot string
					Payloads []string
				}
			}
		}
		text, err := os.ReadFile(filepath.Join(m.store, name))
		must(m.t, err)
		must(m.t, json.Unmarshal(text, &head))
		named = append(named, name)
		for _, snapshot := range head.Body.Snapshots {
			named = append(named, path.Join(path.Dir(name), "snapshots", snapshot.Snapshot+".json"))
			for _, payload := range snapshot.Payloads {
				named = append(named, path.Join(path.Dir(name), "payloads", payload+".bundle"))
			}
		}
	}
	slices.Sort(named)
	requireSame(m.t, "the store's content", slices.Compact(named), stored)
	m.walk(filepath.Join(m.state, "tmp"), func(path string, info fs.FileInfo) bool {
		if !info.IsDir() {
			m.t.Fatalf("a scratch file outlived the save: %s", path)
		}
		return true
	})
}

// writeFiles makes count small files under dir, a hundred to a directory. No two seeds give the same content.
func writeFiles(t tester, dir string, count int, seed string) {
	t.Helper()
	for i := range count {
		parent := filepath.Join(dir, fmt.Sprintf("d%03d", i/100))
		if i%100 == 0 {
			must(t, os.MkdirAll(parent, 0o755))
		}
		must(t, os.WriteFile(filepath.Join(parent, fmt.Sprintf("f%02d.txt", i%100)), fmt.Appendf(nil, "%s: file %d\n", seed, i), 0o644))
	}
}
