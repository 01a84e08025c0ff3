package session

import (
	"path/filepath"
	"testing"

	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/internal/save/budget"
	"github.com/tuck/tuck/sidecar/internal/shelltest"
	"github.com/tuck/tuck/sidecar/internal/store"
)

func TestMain(m *testing.M) { shelltest.Main(m) }

var must, sh = shelltest.Must, shelltest.Run

// optionsIn returns a session whose workspace, home, state and store are in dir.
func optionsIn(t testing.TB, dir string) Options {
	t.Helper()
	rules, err := exclude.New(exclude.Config{})
	must(t, err)
	s, err := store.Open(store.Options{Location: filepath.Join(dir, "store")})
	must(t, err)
	return Options{
		Name: "work", Workspace: filepath.Join(dir, "workspace"), Home: filepath.Join(dir, "home"), State: filepath.Join(dir, "state"),
		Store: s, StoreName: "store", Rules: rules, Limits: limits, Budget: limits, Keep: 5,
	}
}

func open(t testing.TB, o Options) *Session {
	t.Helper()
	s, err := Open(o)
	must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func save(t testing.TB, s *Session) Saved {
	t.Helper()
	saved, err := s.Save(t.Context(), SaveOptions{})
	must(t, err)
	return saved
}

var limits = budget.Limits{File: 1 << 30, Total: 1 << 30, Optional: 1 << 20}
