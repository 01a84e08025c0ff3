package gitstate

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
	"github.com/tuck/tuck/sidecar/internal/shelltest"
)

func TestMain(m *testing.M) { shelltest.Main(m) }

// A reader follows one repository.
type reader struct {
	t       *testing.T
	work    string
	scratch *gitops.Scratch

	repository *Repository
	history    *History
	asked      bool
}

func newReader(t *testing.T) *reader {
	dir := t.TempDir()
	shelltest.Run(t, dir, shelltest.Clone)
	scratch, err := gitops.NewScratch(filepath.Join(dir, "scratch"), gitops.SHA1)
	shelltest.Must(t, err)
	return (&reader{t: t, work: filepath.Join(dir, "work"), scratch: scratch}).after(``)
}

func (r *reader) listing() Listing {
	l := Listing{GitDir: r.work + "/.git", WorkTree: r.work, Files: map[string]Version{}}
	shelltest.Must(r.t, filepath.WalkDir(l.GitDir, func(path string, e fs.DirEntry, err error) error {
		rel, _ := paths.Beneath(path, l.GitDir)
		var st unix.Stat_t
		switch {
		case err != nil || e.IsDir() || unix.Lstat(path, &st) != nil:
		case rel == "index":
			l.Index.Status = tree.StatusOf(&st)
		case !gitops.Transient(rel):
			l.Files[rel] = Version{Status: tree.StatusOf(&st)}
		}
		return err
	}))
	return l
}

// after returns the reader's next values, once a script has run. The remote is taken to hold origin/main.
func (r reader) after(script string) *reader {
	r.t.Helper()
	pushed, err := gitops.ParseID(shelltest.Run(r.t, r.work, script+"\ngit rev-parse origin/main"))
	shelltest.Must(r.t, err)
	ctx, listings := r.t.Context(), []Listing{r.listing()}
	facts, asked, err := Ask(ctx, r.repository, listings)
	shelltest.Must(r.t, err)
	shelltest.Must(r.t, r.scratch.Borrow(facts[0].Repo))
	r.asked = asked
	r.repository, err = Update(ctx, r.scratch, r.repository, facts, listings)
	shelltest.Must(r.t, err)
	r.history, err = r.repository.Divide(ctx, r.scratch, OnRemote{IDs: []gitops.ID{pushed}}, r.history)
	shelltest.Must(r.t, err)
	return &r
}

func (r *reader) checkout() *Checkout { return r.repository.Checkouts[0] }

func (r *reader) describe() []string {
	c, h := r.checkout(), r.history
	lines := []string{
		fmt.Sprintln("head", c.Head, c.Branch, c.Operation, c.Refs, c.Fingerprint()),
		fmt.Sprintf("base %s %d %q %q %x", c.Base.Commit, c.Base.Files, c.Base.Diff.Info, c.Base.Diff.Flags, c.Base.Objects),
		fmt.Sprintln("needed", h.Needed, "optional", h.Optional, "prerequisites", h.Prerequisites, "wanted", h.Wanted),
	}
	for _, blob := range h.Staged {
		lines = append(lines, fmt.Sprint("staged ", blob.Named))
	}
	c.Tracked.Each(func(rel string, f *File) { lines = append(lines, fmt.Sprint("index ", rel, *f)) })
	c.Base.Top.Each(func(rel string, f *File) { lines = append(lines, fmt.Sprint("commit ", rel, f.ID, f.Mode)) })
	return lines
}

func (r *reader) unsent(has func(gitops.ID) bool, sent []gitops.ID) (paths []string) {
	objects, err := r.history.Unsent(r.t.Context(), r.scratch, has, func() []gitops.ID { return sent })
	shelltest.Must(r.t, err)
	for _, object := range objects {
		if object.Path != "" {
			paths = append(paths, object.Path)
		}
	}
	return slices.Sorted(slices.Values(paths))
}

func TestWithNoChangeGitIsNotAskedAndTheValuesAreTheSame(t *testing.T) {
	first := newReader(t)
	if second := first.after(`put x/a edit`); second.asked || second.repository != first.repository || second.history != first.history {
		t.Errorf("asked: %v, or a value is new", second.asked)
	}
}

func TestStagingSharesTheOtherDirectoriesAndLeavesTheLastValue(t *testing.T) {
	first := newReader(t)
	was := first.describe()
	second := first.after(`put x/a edit; git add x/a`)
	if second.asked || second.checkout().Tracked.Dir("still") != first.checkout().Tracked.Dir("still") {
		t.Errorf("asked: %v, or an unchanged directory is new", second.asked)
	}
	if staged := second.checkout().Base.Staged; len(staged) != 1 || staged[0].Path != "x/a" {
		t.Errorf("staged %+v", staged)
	}
	if diff := cmp.Diff(was, first.describe()); diff != "" {
		t.Errorf("the last value has changed:\n%s", diff)
	}
}

func TestAHistoryGrowsByItsNewCommitAlone(t *testing.T) {
	first := newReader(t).after(`put x/a one; git commit -qam One`)
	second := first.after(`put y/b two; git commit -qam Two`)
	sent := first.history.Tips()
	if got := second.unsent(gitops.NewIDSet(sent).Has, sent); second.history.growth == nil || !slices.Equal(got, []string{"y", "y/b"}) {
		t.Errorf("grew by %+v, and would send %q", second.history.growth, got)
	}
	if got := second.unsent(gitops.IDSet("").Has, nil); !slices.Equal(got, []string{"x", "x/a", "y", "y/b"}) {
		t.Errorf("would send %q to an empty store", got)
	}
}

func TestWhatOnlyAReflogNamesIsOptional(t *testing.T) {
	r := newReader(t).after(`put x/a one; git commit -qam One; git reset -q --hard HEAD~`)
	if h := r.history; len(h.Needed) > 0 || h.NeededBytes > 0 || len(h.Optional) != 1 || h.OptionalBytes == 0 {
		t.Errorf("divided into %+v", h)
	}
}

func TestACutGoesBackToWhatTheRemoteHas(t *testing.T) {
	first := newReader(t)
	second := first.after(`put x/a one; git commit -qam One`)
	history, repository, err := second.history.Cut(t.Context(), second.scratch, nil)
	shelltest.Must(t, err)
	if base := repository.Checkouts[0].Base; base.Commit != first.checkout().Head || len(base.Staged) != 1 || len(history.Tips()) > 0 {
		t.Errorf("cut to %s with %+v, and %v to send", base.Commit, base.Staged, history.Tips())
	}
}

func TestTheFingerprintIsOfWorkAlone(t *testing.T) {
	r := newReader(t)
	for _, c := range []struct {
		script string
		isWork bool
	}{
		{`git fetch -q; git pack-refs --all; touch x/a; git status >/dev/null`, false},
		{`put x/a edit; git add x/a`, true}, {`git commit -qm Edit`, true}, {`git tag v1`, true}, {`git push -q origin HEAD:main`, false},
	} {
		next := r.after(c.script)
		if changed := next.checkout().Fingerprint() != r.checkout().Fingerprint(); changed != c.isWork {
			t.Errorf("%s: changed is %v", c.script, changed)
		}
		r = next
	}
}

func TestGitIsNotAskedToReadAPipe(t *testing.T) {
	if _, _, err := Ask(t.Context(), nil, []Listing{{GitDir: t.TempDir(), Pipe: "config"}}); !errors.Is(err, ErrBroken) {
		t.Errorf("got %v", err)
	}
}

func TestAnUpdatedStateEqualsAFreshOne(t *testing.T) {
	shelltest.Seeds(t, 4, func(t *testing.T, random *rand.Rand) {
		r := newReader(t)
		var scripts []string
		for range 40 {
			scripts = append(scripts, shelltest.GitWork(random))
			r = r.after(scripts[len(scripts)-1])
			fresh := reader{t: t, work: r.work, scratch: r.scratch}.after(``)
			if diff := cmp.Diff(fresh.describe(), r.describe()); diff != "" {
				t.Fatalf("after\n%s\n(- fresh, + updated):\n%s", strings.Join(scripts, "\n"), diff)
			}
		}
	})
}
