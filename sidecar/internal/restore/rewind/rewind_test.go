package rewind_test

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror/mirrortest"
	"github.com/tuck/tuck/sidecar/internal/restore/rewind"
	"github.com/tuck/tuck/sidecar/internal/save/budget"
	"github.com/tuck/tuck/sidecar/internal/session"
	"github.com/tuck/tuck/sidecar/internal/store"
)

func TestMain(m *testing.M) {
	mirrortest.Isolate()
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// world is a repository whose snapshots are made by a real session.
type world struct {
	*testing.T
	*session.Session
	dir string
}

func newWorld(t *testing.T, script string) world {
	opened, err := store.Open(store.Options{Location: t.TempDir()})
	must(t, err)
	rules, err := exclude.New(exclude.Config{})
	must(t, err)
	limits := budget.Limits{File: 1 << 20, Optional: 1 << 30, Total: 1 << 30}
	w := world{T: t, dir: t.TempDir()}
	w.Session, err = session.Open(session.Options{Name: "test", Workspace: w.dir, State: t.TempDir(), Store: opened, Rules: rules, Limits: limits, Budget: limits, Keep: 9})
	must(t, err)
	t.Cleanup(func() { must(t, w.Close()) })
	w.sh(`git init -q -b main; echo one >a; git add a; git commit -qm One; ` + script)
	return w
}

func (w world) sh(script string) string {
	w.Helper()
	command := exec.Command("bash", "-euc", script)
	command.Dir = w.dir
	out, err := command.CombinedOutput()
	if err != nil {
		w.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (w world) save() string {
	w.Helper()
	saved, err := w.Save(w.Context(), session.SaveOptions{})
	must(w.T, err)
	return saved.ID
}

// summary names what a rewind changed, and what it kept.
func (w world) summary(result rewind.Result) string {
	var names []string
	for path, kind := range result.Files {
		names = append(names, kind+" "+path)
	}
	for path := range result.Kept {
		names = append(names, "kept "+path)
	}
	if slices.Sort(names); result.Git {
		names = append(names, "Git")
	}
	return strings.ReplaceAll(strings.Join(names, ", "), w.dir+"/", "")
}

func TestWhatARewindPlans(t *testing.T) {
	for name, c := range map[string]struct{ before, work, afterSave, only, want string }{
		"nothing":                       {},
		"files":                         {before: `echo >b`, work: `echo two >a; rm b; mkdir d; echo >d/c`, want: "added b, deleted d/c, modified a"},
		"a mode":                        {work: `chmod +x a`, want: "modified a"},
		"a file that became a folder":   {work: `rm a; mkdir a; echo >a/b`, want: "added a, deleted a/b"},
		"a commit":                      {work: `echo two >a; git commit -qam Two`, want: "modified a, Git"},
		"one path":                      {work: `echo two >a; echo >b; git add b`, only: "a", want: "modified a"},
		"a file too large to save":      {work: `head -c 2M /dev/urandom >big`, want: "kept big"},
		"a file that was too large":     {before: `head -c 2M /dev/urandom >big`, work: `echo small >big`, want: "kept big"},
		"an edit after the undo's save": {work: `echo two >a; echo >b`, afterSave: `echo three >a`, want: "deleted b, kept a"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, c.before)
			o := session.RewindOptions{RewindRequest: api.RewindRequest{Snapshot: w.save()}, LastTry: true, Begin: func(session.Rewound) error { return nil }}
			w.sh(c.work)
			o.Saved, o.Present = time.Now(), w.save()
			if w.sh(c.afterSave); c.only != "" {
				o.Paths = []api.Path{api.Path(filepath.Join(w.dir, c.only))}
			}
			result, err := w.Rewind(t.Context(), o)
			if got := w.summary(result.Result); err != nil || got != c.want {
				t.Errorf("got %q, %v; want %q", got, err, c.want)
			}
		})
	}
}
