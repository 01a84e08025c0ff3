// Package mirrortest makes snapshots with stock Git, so that what reads them can be tested without what writes them.
package mirrortest

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// Isolate keeps this machine's Git settings from the tests. It is for TestMain.
func Isolate() {
	for name, value := range map[string]string{
		"GIT_CONFIG_GLOBAL": os.DevNull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_AUTHOR_NAME": "test", "GIT_COMMITTER_NAME": "test",
		"GIT_AUTHOR_EMAIL": "test@example.invalid", "GIT_COMMITTER_EMAIL": "test@example.invalid",
	} {
		_ = os.Setenv(name, value)
	}
}

// A World is a scratch directory with remotes, a store, and a snapshot in the making.
type World struct {
	Dir      string
	Manifest snapshot.Manifest

	t       testing.TB
	payload []byte
}

// New returns a world whose snapshot has a workspace and no repository yet.
func New(t testing.TB) *World {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	w := &World{Dir: dir, t: t}
	w.Must(err)
	w.Manifest = snapshot.Manifest{ID: snapshot.NewID(), Payloads: []snapshot.Payload{{ID: snapshot.NewID()}}}
	w.Manifest.Roots = []snapshot.Root{{Kind: snapshot.Workspace, Path: "/old/work"}}
	return w
}

// Must ends the test on an error.
func (w *World) Must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// Path names a file in the world.
func (w *World) Path(rel string) string { return filepath.Join(w.Dir, rel) }

// Sh runs a script in the world's directory, and returns its output without the last newline.
func (w *World) Sh(script string, args ...string) string {
	w.t.Helper()
	cmd := exec.CommandContext(w.t.Context(), "bash", append([]string{"-ec", script, "script"}, args...)...)
	cmd.Dir, cmd.Stderr = w.Dir, w.t.Output()
	out, err := cmd.Output()
	if err != nil {
		w.t.Fatalf("%v, from: %s", err, script)
	}
	return strings.TrimSuffix(string(out), "\n")
}

// A Repo describes a clone of the remote NAME.git, whose one commit holds the file README.
type Repo struct {
	Name string
	At   snapshot.Location
	// Work is a script that runs in the clone. It must stay on main, and leave nothing staged.
	Work string
	// Notes and Omitted are those of the top directory.
	Notes   []snapshot.Note
	Omitted []snapshot.Omission
}

// record takes the name, the work, the parts' keys, the notes and the omissions. It prints the IDs of the prerequisite,
// HEAD, the worktree's commit and the state.
const record = `
	git init -q --bare -b main "$1.git"; git clone -q "file://$PWD/$1.git" "$1.saved" 2>/dev/null; cd "$1.saved"
	git symbolic-ref HEAD refs/heads/main; echo "$1" >README; git add README; git commit -qm Start; git push -qu origin main
	(eval "$2") >&2
	blob() { printf '100644 blob %s\t%s\n' "$(git hash-object -w --stdin)" "$1"; }
	tree() { printf '040000 tree %s\t%s\n' "$(git mktree)" "$1"; }
	files=$(export GIT_INDEX_FILE=.git/whole; git add -Af; git write-tree)
	worktree=$(git commit-tree -p HEAD -m files "$files")
	state=$({
		{ git ls-tree "$files" | tree files; { printf %s "$5" | blob n; printf %s "$6" | blob o; } | tree notes; } | tree "$3"
		{
			{ blob HEAD <.git/HEAD; blob config <.git/config; git show-ref | blob packed-refs; blob .keep.lock </dev/null | tree refs; } | tree files
			git show-ref | blob refs
		} | tree "$4"
		git rev-parse HEAD | blob needs
	} | git mktree | xargs git commit-tree -p "$worktree" -m state)
	git rev-parse origin/main HEAD "$worktree" "$state"
	git update-ref refs/tuck/state "$state"; git bundle create -q ../bundle refs/tuck/state ^origin/main`

// Add puts a repository in the snapshot. Its key is [snapshot.KeyOf] its name.
func (w *World) Add(r Repo) {
	w.t.Helper()
	key, files, gitDir := snapshot.KeyOf(r.Name), snapshot.KeyOf(r.Name+" files"), snapshot.KeyOf(r.Name+" git")
	ids, err := snapshot.ParseIDs([]byte(w.Sh(record, r.Name, r.Work, files, gitDir, string(snapshot.EncodeNotes(r.Notes)), string(snapshot.EncodeOmissions(r.Omitted)))))
	w.Must(err)
	bundle, err := os.ReadFile(w.Path("bundle"))
	w.Must(err)
	base, head, worktree, state := ids[0], ids[1], ids[2], ids[3]
	part := snapshot.Part{Mode: 0o755, Umask: 0o022, Entries: 100, Bytes: 1 << 20, At: r.At}
	tree, git := part, part
	tree.Key, tree.Kind, tree.Commit, tree.GitDir = files, snapshot.Worktree, worktree, gitDir
	git.Key, git.Kind, git.Commit, git.Branch, git.IndexVersion = gitDir, snapshot.CommonDir, head, "refs/heads/main", 2
	git.At.Path = api.Path(filepath.Join(string(r.At.Path), ".git"))
	w.Manifest.Repositories = append(w.Manifest.Repositories, snapshot.Repository{
		Key: key, Format: gitops.SHA1, State: state, Parts: []snapshot.Part{tree, git},
		Remotes: []snapshot.Remote{{Name: "origin", URL: api.Path("file://" + w.Path(r.Name+".git")), Branch: "refs/heads/main", Tip: base}},
	})
	w.payload = append(w.payload, bundle...)
	w.Manifest.Payloads[0].Bundles = append(w.Manifest.Payloads[0].Bundles, snapshot.Bundle{
		Repository: key, Size: int64(len(bundle)), Commits: []gitops.ID{state, worktree}, Prerequisites: []gitops.ID{base},
	})
}

// PayloadFile returns where the store keeps the snapshot's one payload.
func (w *World) PayloadFile() string {
	return w.Path("store/test/payloads/" + w.Manifest.Payloads[0].ID + ".bundle")
}

// Store writes the snapshot to the store, and reads it back.
func (w *World) Store() mirror.Snapshot {
	w.t.Helper()
	payload := &w.Manifest.Payloads[0]
	payload.Size, payload.SHA256 = int64(len(w.payload)), fmt.Sprintf("%x", sha256.Sum256(w.payload))
	w.Sh(`mkdir -p store/test/{payloads,snapshots}`)
	w.Must(os.WriteFile(w.PayloadFile(), w.payload, 0o600))
	w.wrap("head", snapshot.Head{Snapshots: []snapshot.Entry{w.Manifest.Entry()}})
	w.wrap("snapshots/"+w.Manifest.ID+".json", w.Manifest)
	return w.Source()
}

func (w *World) wrap(name string, body any) {
	data, err := json.Marshal(body)
	w.Must(err)
	w.Must(os.WriteFile(w.Path("store/test/"+name), fmt.Appendf(nil, `{"format":1,"sha256":"%x","body":%s}`, sha256.Sum256(data), data), 0o600))
}

// Source reads the snapshot as the store now has it.
func (w *World) Source() mirror.Snapshot {
	w.t.Helper()
	opened, err := store.Open(store.Options{Location: w.Path("store")})
	w.Must(err)
	line := snapshot.Main(opened, nil, "test")
	w.Must(line.Refresh(w.t.Context()))
	m, _, err := line.Manifest(w.t.Context(), w.Manifest.ID)
	w.Must(err)
	return mirror.Snapshot{Line: line, Manifest: m}
}
