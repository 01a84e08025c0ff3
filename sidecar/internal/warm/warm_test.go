package warm

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/store"
	"github.com/tuck/tuck/sidecar/internal/warm/archive"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// logged is a store that notes what each write was, in order.
type logged struct {
	store.Store
	mu     sync.Mutex
	writes []string
}

func (l *logged) note(write string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.writes = append(l.writes, write)
}

func (l *logged) take() string {
	defer func() { l.writes = nil }()
	return strings.Join(slices.Compact(l.writes), " ")
}

func (l *logged) Put(ctx context.Context, key string, body io.ReaderAt, size int64) (string, error) {
	l.note("piece")
	return l.Store.Put(ctx, key, body, size)
}

func (l *logged) Swap(ctx context.Context, key string, data []byte, version string) (string, error) {
	l.note("index")
	return l.Store.Swap(ctx, key, data, version)
}

func (l *logged) Delete(ctx context.Context, keys ...string) error {
	if len(keys) > 0 {
		l.note("delete")
	}
	return l.Store.Delete(ctx, keys...)
}

func newMachine(t *testing.T, files map[string]int) (Machine, *logged) {
	opened, err := store.Open(store.Options{Location: t.TempDir()})
	must(t, err)
	rules, err := exclude.New(exclude.Config{})
	must(t, err)
	log := &logged{Store: opened}
	m := Machine{Settings: Settings{MaxSize: 1 << 20}, Workspace: t.TempDir(), Rules: rules, Store: log, Session: "test"}
	for rel, size := range files {
		must(t, os.MkdirAll(filepath.Dir(m.path(rel)), 0o755))
		must(t, os.WriteFile(m.path(rel), make([]byte, size), 0o644))
	}
	return m, log
}

func cacheAt(rel, rebuild string) api.Skip {
	return api.Skip{Path: api.Path(rel), Reason: api.ReasonCache, Rebuild: rebuild}
}

func TestPiecesGoBeforeTheIndexAndDeletionsAfterIt(t *testing.T) {
	m, log := newMachine(t, map[string]int{"node_modules/a": 10})
	var fenced error
	request := KeepRequest{Caches: []api.Skip{cacheAt("node_modules", "npm ci")}, Owner: func(context.Context) (string, error) { return "me", fenced }}
	var uploader Uploader
	keep := func(want string) {
		t.Helper()
		if _, err := uploader.Keep(t.Context(), m, request); !errors.Is(err, fenced) {
			t.Fatal(err)
		}
		if got := log.take(); got != want {
			t.Errorf("the writes were %q, not %q", got, want)
		}
	}
	keep("piece index")
	must(t, os.WriteFile(m.path("node_modules/a"), []byte("changed"), 0o644))
	keep("piece index delete")
	request.Caches, fenced = nil, errors.New("fenced")
	keep("")
	fenced = nil
	keep("index delete")
}

func TestCostlyAndSmallCachesGetTheRoomFirst(t *testing.T) {
	m, _ := newMachine(t, map[string]int{"small/a": 1, "cheap/a": 500 << 10, "large/a": 600 << 10, "huge/a": 2 << 20, "__pycache__/a": 1})
	caches := []api.Skip{cacheAt("cheap", ""), cacheAt("huge", "make"), cacheAt("large", "make"), cacheAt("small", "make"), cacheAt("__pycache__", ""), cacheAt("gone", "")}
	var kept, refused []string
	for _, f := range m.survey(t.Context(), caches, m.withheld(), func(rel string, _ error) { refused = append(refused, rel) }) {
		kept = append(kept, f.rel)
	}
	if !slices.Equal(kept, []string{"small", "large"}) || !slices.Equal(refused, []string{"huge", "cheap"}) {
		t.Errorf("kept %q, and refused %q", kept, refused)
	}
}

func TestACacheGoesOnlyWhereOneCanBe(t *testing.T) {
	m, _ := newMachine(t, nil)
	m.Private = []string{m.path("a/state")}
	for rel, want := range map[string]bool{
		"node_modules": true, "b/target": true, ".": false, "../x": false, "/x": false, "b/../c": false, ".git/hooks": false, "b/.GIT": false, "a": false, "a/state/x": false,
	} {
		if got := m.mayHold(rel); got != want {
			t.Errorf("%q: %v", rel, got)
		}
	}
}

func TestACacheIsKeyedByTheNearestLocksOfItsLanguage(t *testing.T) {
	key := func(files map[string]string) string {
		return locksOf("web/node_modules", func(rel string) ([]byte, error) {
			if text, found := files[rel]; found {
				return []byte(text), nil
			}
			return nil, fs.ErrNotExist
		})
	}
	top := key(map[string]string{"yarn.lock": "1"})
	if top == "" || top == key(map[string]string{"yarn.lock": "2"}) || top != key(map[string]string{"yarn.lock": "1", "uv.lock": "1"}) ||
		top != key(map[string]string{"web/yarn.lock": "1", "yarn.lock": "2"}) || key(nil) != "" {
		t.Error("the key follows the wrong files")
	}
}

func TestACacheEndsUpOlderThanTheSourcesThatItMayNotKnow(t *testing.T) {
	built := time.Now().Add(-time.Hour)
	for _, faithful := range []bool{true, false} {
		m, _ := newMachine(t, map[string]int{"target/old": 1, "target/new": 1})
		must(t, errors.Join(os.Chtimes(m.path("target/old"), built, built.Add(-time.Minute)), os.Chtimes(m.path("target/new"), built, built)))
		var sources Times
		sources.Add(built.Add(-time.Hour), true)
		must(t, sources.age(&offer{cache: cache{Modified: built}, dir: m.path("target"), faithful: faithful}))
		older, _ := os.Stat(m.path("target/old"))
		newer, _ := os.Stat(m.path("target/new"))
		if newer.ModTime().Before(built.Add(-time.Hour)) == faithful || newer.ModTime().Sub(older.ModTime()) != time.Minute {
			t.Errorf("faithful %v: the times are %v and %v", faithful, older.ModTime(), newer.ModTime())
		}
	}
}

func TestARemoteHasOneNameByAnyProtocol(t *testing.T) {
	want := remoteName("https://git.example/team/app.git")
	for url, same := range map[string]bool{
		"git@git.example:team/app": true, "ssh://git@GIT.example:22/team/app.git/": true, "https://me:secret@git.example/team/app": true, "https://git.example/other/app": false,
	} {
		if (remoteName(url) == want) != same {
			t.Errorf("%q is named %q", url, remoteName(url))
		}
	}
}

func TestStoredCachesAreReadOrMadeAgain(t *testing.T) {
	for format, readable := range map[string]bool{"format1": false, "format3": true} {
		m, _ := newMachine(t, map[string]int{"node_modules/new": 10})
		dir, out, reader := t.TempDir(), t.TempDir(), archive.NewReader()
		must(t, os.CopyFS(dir, os.DirFS("testdata/"+format)))
		var err error
		m.Store, err = store.Open(store.Options{Location: dir})
		must(t, err)
		m.Session = "work"
		x, err := readIndex(t.Context(), m.own())
		must(t, err)
		top, err := reader.Top(t.Context(), m.own(), x.Caches[0].Archive)
		if (err == nil) != readable {
			t.Fatalf("%s: %v", format, err)
		}
		if readable {
			must(t, reader.Unpack(t.Context(), m.own(), x.Caches[0].Archive, top, out, func(int64) {}))
			for _, rel := range []string{"link/index.js", "twin"} {
				if data, _ := os.ReadFile(filepath.Join(out, rel)); string(data) != "lib\n" {
					t.Errorf("%s holds %q", rel, data)
				}
			}
		}
		_, err = new(Uploader).Keep(t.Context(), m, KeepRequest{
			Caches: []api.Skip{cacheAt("node_modules", "npm ci")},
			Owner:  func(context.Context) (string, error) { return "me", nil },
		})
		must(t, err)
		h, err := readHoldings(t.Context(), m.own())
		if must(t, err); !h.packer().Intact(h.index.Caches[0].Archive) || len(h.listed) != 3 {
			t.Errorf("%s was replaced by %+v, in %d objects", format, h.index, len(h.listed))
		}
	}
}
