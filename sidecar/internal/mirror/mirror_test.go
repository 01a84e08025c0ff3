package mirror_test

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/mirror/mirrortest"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

func TestMain(m *testing.M) {
	mirrortest.Isolate()
	goleak.VerifyTestMain(m)
}

// newWorld has stored a workspace with a commit and a new file, and a clone inside it with an edit.
func newWorld(t *testing.T) (*mirrortest.World, mirror.Snapshot) {
	t.Helper()
	t.Parallel()
	w := mirrortest.New(t)
	w.Add(mirrortest.Repo{
		Name: "top", Work: `echo own >own; git add own; git commit -qm Own; echo new >new`,
		Notes: []snapshot.Note{{Name: "new", Mode: new(uint32(0o600))}, {Name: "empty", Form: snapshot.EmptyDir}}, Omitted: []snapshot.Omission{{Name: "big", Reason: api.ReasonTooLarge}},
	})
	w.Add(mirrortest.Repo{Name: "lib", At: snapshot.Location{Path: "lib"}, Work: `echo edited >README`})
	return w, w.Store()
}

func orderIn(t *testing.T, w *mirrortest.World) mirror.FetchOptions {
	dir := t.TempDir()
	return mirror.FetchOptions{
		Dirs: map[string]string{snapshot.KeyOf("top"): dir, snapshot.KeyOf("lib"): dir}, Temp: dir,
		Places: mirror.Places{Workspace: w.Path("work")}, Versions: map[string]string{},
	}
}

func shelfIn(t *testing.T, w *mirrortest.World) *mirror.Cache {
	return &mirror.Cache{Dir: t.TempDir(), Places: mirror.Places{Workspace: w.Path("work")}, Versions: map[string]string{}}
}

func TestAMirrorGivesEachFileWithItsNote(t *testing.T) {
	w, source := newWorld(t)
	m, err := mirror.Fetch(t.Context(), source, orderIn(t, w))
	w.Must(err)
	got := map[string]string{}
	for dir, part := range m.Worktrees() {
		top, err := part.Load(t.Context(), nil)
		w.Must(err)
		objects, err := part.Repo.Scratch.Reader(t.Context())
		w.Must(err)
		top.Walk(string(dir), func(name string, e *mirror.Entry) {
			var content bytes.Buffer
			if !e.IsDir() {
				w.Must(part.Contents().Copy(objects, e, &content))
			}
			got[name] = (e.Kind | snapshot.FileMode(e.Perm)).String() + " " + strings.TrimSpace(content.String())
		})
		objects.Close()
		if top.LeftOut("big/inside") != (dir == ".") || top.LeftOut("new") {
			t.Errorf("%s left out %v", dir, top.Omitted)
		}
	}
	want := map[string]string{
		"./README": "-rw-r--r-- top", "./own": "-rw-r--r-- own", "./new": "-rw------- new", "./empty": "drwxr-xr-x ", "lib/README": "-rw-r--r-- edited",
	}
	if diff := cmp.Diff(want, got); diff != "" || len(m.Missing) > 0 || w.Sh(`ls | grep -cx work || :`) != "0" {
		t.Errorf("missing %v, and the files differ:\n%s", m.Missing, diff)
	}
}

func TestOnlyTheWorkspacesOwnHistoryIsIndispensable(t *testing.T) {
	w, source := newWorld(t)
	w.Sh(`rm -rf lib.git`)
	m, err := mirror.Fetch(t.Context(), source, orderIn(t, w))
	w.Must(err)
	if why := m.Missing[snapshot.KeyOf("lib")]; len(m.Repos) != 1 || api.CodeOf(why) != api.CodeHistoryUnavailable || !strings.Contains(why.Error(), "lib.git") {
		t.Errorf("%d repositories, and missing %v", len(m.Repos), m.Missing)
	}
	w.Sh(`rm -rf top.git`)
	if _, err := mirror.Fetch(t.Context(), source, orderIn(t, w)); api.CodeOf(err) != api.CodeHistoryUnavailable {
		t.Error(err)
	}
}

func TestHistoryComesFromWhereverItIs(t *testing.T) {
	for name, c := range map[string]struct {
		script string
		adjust func(*mirrortest.World, *mirror.FetchOptions)
		want   api.Code
	}{
		"a clone in its place": {script: `git clone -q top.git work; rm -rf top.git`},
		"a second remote": {script: `mv top.git other.git`, adjust: func(w *mirrortest.World, _ *mirror.FetchOptions) {
			top := &w.Manifest.Repositories[0]
			top.Remotes = append(top.Remotes, snapshot.Remote{Name: "other", URL: api.Path(w.Path("other.git"))})
		}},
		"a remote that has moved": {script: `mv top.git moved.git; git init -q work; git -C work remote add origin "$PWD/moved.git"`},
		"a seed": {script: `mv top.git seed.git`, adjust: func(w *mirrortest.World, o *mirror.FetchOptions) {
			o.Seed = func(_ context.Context, r *mirror.Repository) error {
				w.Sh(`cp -rn seed.git/objects "$1"`, r.Scratch.Dir)
				return nil
			}
			delete(o.Dirs, snapshot.KeyOf("lib"))
		}},
		"never a doomed place": {want: api.CodeHistoryUnavailable, adjust: func(w *mirrortest.World, o *mirror.FetchOptions) {
			o.Doomed = func(path string) bool { return strings.HasPrefix(path, w.Path("top.git")) }
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w, _ := newWorld(t)
			order := orderIn(t, w)
			if w.Sh(c.script); c.adjust != nil {
				c.adjust(w, &order)
			}
			if _, err := mirror.Fetch(t.Context(), w.Store(), order); api.CodeOf(err) != c.want {
				t.Errorf("want %q, got %v", c.want, err)
			}
		})
	}
}

func TestVerifyNamesEachFault(t *testing.T) {
	for script, want := range map[string]api.Code{
		`:`: "", `rm "$1"`: api.CodePayloadMissing, `printf rubbish | dd of="$1" bs=1 seek=300 conv=notrunc status=none`: api.CodePayloadDamaged,
		`rm -rf lib.git`: api.CodeRemoteUnreachable,
		// The remote would still give the commit out, but may collect it at any time.
		`git -C top.git update-ref refs/heads/main "$(git -C top.git commit-tree -m Other 'main^{tree}')"`: api.CodeHistoryUnavailable,
	} {
		t.Run(string(want), func(t *testing.T) {
			w, _ := newWorld(t)
			w.Sh(script, w.PayloadFile())
			if _, err := shelfIn(t, w).Verify(t.Context(), w.Source()); api.CodeOf(err) != want {
				t.Errorf("want %q, got %v", want, err)
			}
		})
	}
}

func TestAShelfReadsAPayloadBackOnce(t *testing.T) {
	w, source := newWorld(t)
	shelf := shelfIn(t, w)
	for _, want := range []int64{source.Payloads[0].Size, 0} {
		if verified, err := shelf.Verify(t.Context(), source); err != nil || verified.ReadBytes != want {
			t.Errorf("read %d bytes, want %d: %v", verified.ReadBytes, want, err)
		}
	}
}

func TestABundleNeedsOnlyTheWorkspacesRepository(t *testing.T) {
	w, source := newWorld(t)
	w.Sh(`rm -rf lib.git`)
	refs, err := shelfIn(t, w).ExportBundle(t.Context(), source, w.Path("out"))
	w.Must(err)
	files := w.Sh(`git clone -q top.git work; cd work; git fetch -q ../out refs/tuck/worktree; git ls-tree --name-only FETCH_HEAD | xargs`)
	if files != "README new own" || !slices.Contains(refs, "refs/heads/main") {
		t.Errorf("the bundle has %q and %q", refs, files)
	}
}

func TestAnInventoryNamesFilesAndGitState(t *testing.T) {
	w, source := newWorld(t)
	inventory, err := shelfIn(t, w).Inventory(t.Context(), source)
	w.Must(err)
	want := []api.Path{
		".git/HEAD", ".git/index", ".git/refs/heads/main", "README", "lib/.git/HEAD", "lib/.git/index", "lib/.git/refs/heads/main", "lib/README", "new", "own",
	}
	if diff := cmp.Diff(want, slices.Sorted(maps.Keys(inventory))); diff != "" {
		t.Error(diff)
	}
}

func TestTheRemotesMoveIsCounted(t *testing.T) {
	w, source := newWorld(t)
	w.Sh(`git clone -q top.git other; cd other; for i in 1 2; do git commit -q --allow-empty -m $i; done; git push -q`)
	m, err := mirror.Fetch(t.Context(), source, orderIn(t, w))
	w.Must(err)
	if move := m.RemoteMove(t.Context()); !move.Known || move.Ahead != 2 || move.Rewritten || move.Branch != "main" {
		t.Errorf("%+v", move)
	}
}

func TestTheRemoteIsAskedAheadAndAgainAfterARefusal(t *testing.T) {
	for name, c := range map[string]struct{ before, after string }{
		"it answers":     {after: `mv top.git away`},
		"it comes later": {before: `mv top.git away`, after: `mv away top.git`},
	} {
		t.Run(name, func(t *testing.T) {
			w, source := newWorld(t)
			m, err := mirror.Fetch(t.Context(), source, orderIn(t, w))
			w.Must(err)
			w.Sh(c.before)
			temp := t.TempDir()
			w.Sh(`touch -d @0 "$1"`, temp)
			defer m.AskAhead(t.Context(), temp)()
			// The question has ended once its directory has come and gone.
			w.Sh(`until [ "$(stat -c %Y "$1")" != 0 ] && [ -z "$(ls "$1")" ]; do sleep 0.01; done; `+c.after, temp)
			if move := m.RemoteMove(t.Context()); !move.Known || move.Was != move.Now {
				t.Errorf("%+v", move)
			}
		})
	}
}

func TestCredentialsGoOnlyToTheirOwnServer(t *testing.T) {
	const model = "https://x:new@git.example.invalid/app.git"
	for url, want := range map[string]string{
		"https://old@git.example.invalid/lib.git":  "https://x:new@git.example.invalid/lib.git",
		"https://git.example.invalid:8443/lib.git": "", "http://git.example.invalid/lib.git": "", "https://other.example.invalid/lib.git": "",
		"https://other.example.invalid/git.example.invalid@/lib.git": "", "git@git.example.invalid:lib.git": "",
	} {
		if got, same := mirror.SignedInAs(url, model); same != (want != "") || same && got != want || !same && got != url {
			t.Errorf("%s became %s", url, got)
		}
	}
}
