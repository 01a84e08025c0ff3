package restore

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/mirror/mirrortest"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

func TestMain(m *testing.M) {
	mirrortest.Isolate()
	goleak.VerifyTestMain(m)
}

// restored is what files lists of newWorld's snapshot.
const restored = "README:edited lib/README:lib lib/mine:mine new:new"

// newWorld has a snapshot of a workspace with an edit, a new file and a file that was left out, and a clone inside it.
func newWorld(t *testing.T) (*mirrortest.World, Options) {
	t.Helper()
	t.Parallel()
	w := mirrortest.New(t)
	w.Add(mirrortest.Repo{Name: "top", Work: `echo edited >README; echo new >new`, Omitted: []snapshot.Omission{{Name: "big", Reason: api.ReasonTooLarge}}})
	w.Add(mirrortest.Repo{Name: "lib", At: snapshot.Location{Path: "lib"}, Work: `echo mine >mine`})
	return w, Options{Places: mirror.Places{Workspace: w.Path("work")}, Replaced: w.Path("replaced")}
}

// files lists the files beneath a directory, outside Git's, with their contents.
func files(w *mirrortest.World, dir string) string {
	return w.Sh(`cd $1 2>/dev/null || exit 0; grep -r --exclude-dir .git '' | LC_ALL=C sort | xargs`, dir)
}

func TestWhatARestoreMakesOfItsTarget(t *testing.T) {
	const clone = `git clone -q top.git work; cd work; `
	for name, c := range map[string]struct {
		target       string
		force, image bool
		// want is empty if the restore must refuse, and change nothing.
		want, kept string
	}{
		"absent":                       {want: restored},
		"a clone":                      {target: clone, want: restored},
		"an edit":                      {target: clone + `echo mine >README`},
		"an edit in an image":          {target: clone + `echo mine >README`, image: true},
		"an edit, by force":            {target: clone + `echo mine >README; echo x >extra`, force: true, want: restored, kept: "README:mine extra:x"},
		"an ignored file":              {target: clone + `echo new >.git/info/exclude; echo stock >new`},
		"an ignored file of an image":  {target: clone + `echo new >.git/info/exclude; echo stock >new`, image: true, want: restored, kept: "new:stock"},
		"an ignored file of no matter": {target: clone + `echo z >.git/info/exclude; echo z >z`, want: restored + " z:z"},
		"what was left out, by force":  {target: clone + `echo big >big`, force: true, want: "README:edited big:big lib/README:lib lib/mine:mine new:new"},
		"a directory for a file":       {target: clone + `mkdir new; echo x >new/x`, force: true, want: restored, kept: "new/x:x"},
	} {
		t.Run(name, func(t *testing.T) {
			w, options := newWorld(t)
			w.Sh(c.target)
			options.Force, options.Image = c.force, c.image
			before := files(w, "work")
			_, err := Whole(options).Run(t.Context(), w.Store())
			if c.want == "" {
				if after := files(w, "work"); api.CodeOf(err) != api.CodeTargetHasWork || after != before {
					t.Errorf("%v, and %q became %q", err, before, after)
				}
				return
			}
			w.Must(err)
			if got, kept := files(w, "work"), files(w, "replaced/*"+w.Path("work")); got != c.want || kept != c.kept {
				t.Errorf("the files are %q, and the copies %q", got, kept)
			}
			w.Sh(`cd work; git fsck; git -C lib fsck; test "$(git diff --name-only)" = README; test ! -e .tuck-restore`)
		})
	}
}

func TestAGapIsFilledWithoutTouchingTheRest(t *testing.T) {
	w, options := newWorld(t)
	source := w.Store()
	w.Sh(`mv lib.git away`)
	r := Whole(options)
	announced, err := r.Prepare(t.Context(), source)
	w.Must(err)
	result, err := r.Apply(t.Context())
	w.Must(errors.Join(err, r.Finish()))
	r.Close()
	if len(result.Gaps) != 1 || result.Gaps[0].Path != "lib" || len(result.Gaps[0].Parts) != 2 || !cmp.Equal(announced, result.Gaps) {
		t.Fatalf("%+v, announced as %+v", result.Gaps, announced)
	}
	if !result.Holds(w.Path("work/new")) || result.Holds(w.Path("work/lib/mine")) || result.Holds(w.Path("work/big")) {
		t.Error("it is wrong about what it holds")
	}

	w.Sh(`mv away lib.git; rm -rf top.git; echo later >work/new`)
	gap := result.Gaps[0]
	result, err = Parts(options, Selection{Parts: gap.Parts, Stage: w.Path("stage")}).Run(t.Context(), source)
	w.Must(err)
	if got := files(w, "work"); got != strings.Replace(restored, "new:new", "new:later", 1) || !slices.Equal(sorted(result.Restored), sorted(gap.Parts)) || paths.Exists(w.Path("stage")) {
		t.Errorf("the files are %q, after %+v", got, result)
	}
}

func TestNothingChangesBeforeApply(t *testing.T) {
	w, options := newWorld(t)
	r := Whole(options)
	_, err := r.Prepare(t.Context(), w.Store())
	if r.Close(); err != nil || paths.Exists(options.Workspace) {
		t.Error("the workspace was left behind, or", err)
	}
}

func TestASecondTryFetchesNothingAgain(t *testing.T) {
	w, options := newWorld(t)
	source, r := w.Store(), Whole(options)
	_, err := r.Prepare(t.Context(), source)
	w.Must(err)
	w.Sh(`rm -rf top.git lib.git "$1"`, w.PayloadFile())
	if _, err := r.Run(t.Context(), source); err != nil || files(w, "work") != restored {
		t.Errorf("%v, with the files %q", err, files(w, "work"))
	}
}

func TestARestoreThatFailedLateCompletesWhenRunAgain(t *testing.T) {
	w, options := newWorld(t)
	r := Whole(options)
	_, err := r.Prepare(t.Context(), w.Store())
	w.Must(err)
	_, err = r.Apply(t.Context())
	if r.Close(); err != nil || !paths.Exists(w.Path("work/"+snapshot.Unfinished)) {
		t.Fatal("it does not count as unfinished:", err)
	}
	if _, err := Whole(options).Run(t.Context(), w.Source()); err != nil || files(w, "work") != restored {
		t.Errorf("%v, with the files %q", err, files(w, "work"))
	}
}

func TestOnlyALinkedWorktreeGoesBesideTheWorkspace(t *testing.T) {
	w, options := newWorld(t)
	w.Manifest.Roots = append(w.Manifest.Roots, snapshot.Root{Kind: snapshot.Extra, Path: "/old/planted", Beside: true})
	w.Add(mirrortest.Repo{Name: "other", At: snapshot.Location{Root: 1}})
	result, err := Whole(options).Run(t.Context(), w.Store())
	if w.Must(err); len(result.Gaps) != 1 || result.Gaps[0].Path != "/old/planted" || paths.Exists(w.Path("planted")) {
		t.Errorf("%+v", result.Gaps)
	}
}

func TestARehearsalFailsOnAnyGapAndLeavesNothing(t *testing.T) {
	w, options := newWorld(t)
	source := w.Store()
	w.Must(Rehearse(t.Context(), source, w.Path("rehearsal"), options.Places))
	w.Sh(`git clone -q top.git work; git clone -q lib.git work/lib; rm -rf lib.git`)
	if err := Rehearse(t.Context(), source, w.Path("rehearsal"), options.Places); api.CodeOf(err) != api.CodeHistoryUnavailable || paths.Exists(w.Path("rehearsal")) {
		t.Error(err)
	}
}
