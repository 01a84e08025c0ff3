package tree

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/shelltest"
)

func TestMain(m *testing.M) { shelltest.Main(m) }

// A plainGuide closes the directories named "closed", leaves out the files named "unwanted", and takes note of the
// directories that hold a "flag". A class is the number of flags at and above a directory.
type plainGuide struct {
	mu      sync.Mutex
	entered []string
}

func (*plainGuide) Classify(parent *int, path string) (class int, enter bool) {
	if parent != nil {
		class = *parent
	}
	return class, filepath.Base(path) != "closed"
}

func (*plainGuide) Refine(class int, _ string, names []string) (int, bool) {
	if slices.Contains(names, "flag") {
		return class + 1, true
	}
	return class, false
}

func (*plainGuide) Wants(_ *int, path string, _ *unix.Stat_t) bool {
	return filepath.Base(path) != "unwanted"
}

func (g *plainGuide) Entering(_ int, path string, _ uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.entered = append(g.entered, path)
}

func (*plainGuide) Left(int, string, bool) {}

type mirror struct {
	t    *testing.T
	path string
	top  Entry[int]
}

func newMirror(t *testing.T, script string) *mirror {
	m := &mirror{t: t, path: t.TempDir()}
	m.change(script, Deep, "")
	return m
}

// change runs a script, and updates the mirror at some paths. It returns those that changed, and those that were listed.
func (m *mirror) change(script string, ask Ask, rels ...string) (changed, listed string) {
	m.t.Helper()
	shelltest.Run(m.t, m.path, script)
	var marks Marks
	for _, rel := range rels {
		marks.Add(rel, ask)
	}
	var guide plainGuide
	top, changes, err := Update(m.t.Context(), &guide, m.path, m.top, &marks)
	shelltest.Must(m.t, err)
	m.top = top
	short := func(paths []string) string {
		return strings.ReplaceAll(strings.Join(slices.Compact(slices.Sorted(slices.Values(paths))), " "), m.path+"/", "")
	}
	return short(changes.Paths), short(guide.entered)
}

func describe(rel string, dir *Dir[int]) (lines []string) {
	for _, e := range dir.Entries {
		line := fmt.Sprintf("%s %o %v", paths.Join(rel, e.Name), e.Mode, e.Status)
		if e.Dir != nil {
			line += fmt.Sprint(" class ", e.Dir.Class, e.Dir.notable)
			lines = append(lines, describe(paths.Join(rel, e.Name), e.Dir)...)
		}
		lines = append(lines, line)
	}
	return lines
}

func TestAnUpdateLooksOnlyWhereItIsAskedAndSharesTheRest(t *testing.T) {
	m := newMirror(t, `put a/one; put a/two; put b/one`)
	before := m.top
	changed, listed := m.change(`put a/one longer; put a/two longer; put b/one longer`, 0, "a/one")
	if changed != "a/one" || listed != "" {
		t.Errorf("changed %q, and listed %q", changed, listed)
	}
	if m.top.Dir.Child("b").Dir != before.Dir.Child("b").Dir || before.Dir.Child("a").Dir.Child("one").Size != int64(len("a/one\n")) {
		t.Errorf("the other directory was copied, or the old value was changed")
	}
	before = m.top
	if changed, _ := m.change(``, 0, "a/one", "a/absent"); changed != "" || m.top.Dir != before.Dir {
		t.Errorf("nothing changed, but the result is new, with %q", changed)
	}
}

func TestADirectoryThatComesOrGoesStandsForAllBeneathIt(t *testing.T) {
	m := newMirror(t, `put old/deep/file`)
	if changed, listed := m.change(`mv old new`, 0, "old", "new"); changed != "new old" || listed != "new new/deep" {
		t.Errorf("changed %q, and listed %q", changed, listed)
	}
	if e, rest := m.top.Nearest("new/deep/file/beyond"); e.Name != "file" || rest != "beyond" {
		t.Errorf("found %q, with %q left", e.Name, rest)
	}
}

func TestATouchCountsThoughTheStatusIsTheSame(t *testing.T) {
	m := newMirror(t, `put file`)
	if changed, _ := m.change(``, Touch, "file"); changed != "" || m.top.Dir.Child("file").Touches != 1 {
		t.Errorf("changed %q, to %+v", changed, m.top.Dir.Child("file"))
	}
}

func TestTheGuideClosesLeavesOutAndTakesNote(t *testing.T) {
	m := newMirror(t, `put closed/file; put unwanted; put a/b/c/file; put other/file`)
	if len(m.top.Dir.Child("closed").Dir.Entries) > 0 || m.top.Dir.Child("unwanted") != nil {
		t.Errorf("mirrored %q", describe("", m.top.Dir))
	}
	m.change(`put a/b/flag`, 0, "a/b/flag")
	var landmarks []string
	m.top.Landmarks(".", func(path string, _ *Entry[int]) { landmarks = append(landmarks, path) })
	if deepest, _ := m.top.Nearest("a/b/c"); deepest.Dir.Class != 1 || !slices.Equal(landmarks, []string{".", "./a", "./a/b"}) {
		t.Errorf("the class beneath the flag is %d, and the landmarks are %q", deepest.Dir.Class, landmarks)
	}
}

func TestAChangedFileLeadsToItsOtherNames(t *testing.T) {
	m := newMirror(t, `put a/one; mkdir b; ln a/one b/two; put b/three`)
	shelltest.Run(t, m.path, `echo more >>a/one`)
	var marks Marks
	marks.Add("a/one", 0)
	top, changes, err := Update(t.Context(), &plainGuide{}, m.path, m.top, &marks)
	if names := top.NamesOf(".", changes.Inodes); err != nil || !slices.Equal(names, []string{"./a/one", "./b/two"}) {
		t.Errorf("found %q, %v", names, err)
	}
}

func TestACancelledUpdateLeavesTheOldValue(t *testing.T) {
	m := newMirror(t, `put a/one`)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var marks Marks
	marks.Add("", Deep)
	if top, _, err := Update(ctx, &plainGuide{}, m.path, m.top, &marks); !errors.Is(err, context.Canceled) || top != m.top {
		t.Errorf("got %+v, %v", top, err)
	}
}

func TestAnUpdatedMirrorEqualsAFreshOne(t *testing.T) {
	shelltest.Seeds(t, 3, func(t *testing.T, random *rand.Rand) {
		m := newMirror(t, `for d in x y x/z; do for f in a b c; do put $d/$f; done; done`)
		for range 40 {
			script := shelltest.FileWork(random) + []string{`:`, `put y/flag || true`, `rm -f y/flag || true`}[random.IntN(3)]
			m.change(script, Deep, "")
			if diff := cmp.Diff(describe("", (&mirror{t: t, path: m.path}).fresh()), describe("", m.top.Dir)); diff != "" {
				t.Fatalf("after %s\n%s", script, diff)
			}
		}
	})
}

func (m *mirror) fresh() *Dir[int] {
	m.change(``, 0)
	return m.top.Dir
}
