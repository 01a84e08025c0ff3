package track

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/internal/scan/layout"
	"github.com/tuck/tuck/sidecar/internal/shelltest"
)

func TestMain(m *testing.M) { shelltest.Main(m) }

// recorder is a mirror that notes what it is asked.
type recorder struct {
	Scanner
	looked  []string
	sweeps  int
	failure error
}

func (r *recorder) Look(_ context.Context, marks []layout.Mark) ([]string, error) {
	for _, mark := range marks {
		r.looked = append(r.looked, mark.Path)
	}
	return nil, r.failure
}

func (r *recorder) Sweep(context.Context) ([]string, error) {
	r.sweeps++
	return nil, nil
}

// watching returns a tracker that has had its first sweep, and its first save.
func watching(t *testing.T) *Tracker {
	t.Helper()
	j, _, err := journal.Open("")
	shelltest.Must(t, err)
	tracker := New(Options{Workspace: "/workspace", CookieDir: t.TempDir(), Journal: j})
	t.Cleanup(func() {
		tracker.Stop()
		shelltest.Must(t, j.Close())
	})
	shelltest.Must(t, tracker.Start(nil))
	catchUp(t, tracker)
	tracker.Acknowledge(tracker.Position(), 0)
	return tracker
}

func catchUp(t *testing.T, tracker *Tracker) *recorder {
	t.Helper()
	var r recorder
	shelltest.Must(t, tracker.CatchUp(t.Context(), &r))
	return &r
}

func TestTooManyMarksBecomeOneDoubt(t *testing.T) {
	tracker := watching(t)
	for i := range 2 * mostMarks {
		tracker.mark(fmt.Sprint("/workspace/", i), false)
	}
	if kept, _ := tracker.options.Journal.Dirty(); kept != 0 {
		t.Errorf("%d marks are kept", kept)
	}
	if r := catchUp(t, tracker); r.sweeps != 1 || len(r.looked) != 0 {
		t.Errorf("the mirror was swept %d times, and looked at %d paths", r.sweeps, len(r.looked))
	}
	if status := tracker.Status(); !status.NeedsCheckpoint || status.DirtyPaths < mostMarks {
		t.Errorf("before the save: %+v", status)
	}
	tracker.Acknowledge(tracker.Position(), 0)
	if status := tracker.Status(); status.NeedsCheckpoint {
		t.Errorf("after the save: %+v", status)
	}
	tracker.mark("/workspace/next", false)
	if r := catchUp(t, tracker); r.sweeps != 0 || !slices.Equal(r.looked, []string{"/workspace/next"}) {
		t.Errorf("after the flood: %+v", r)
	}
}

func TestAChangeDuringASaveStaysUnsaved(t *testing.T) {
	tracker := watching(t)
	tracker.mark("/workspace/file", false)
	catchUp(t, tracker)
	captured := tracker.Position()
	tracker.mark("/workspace/file", false)
	tracker.Acknowledge(captured, 0)
	if status := tracker.Status(); !status.NeedsCheckpoint || status.DirtyPaths != 1 {
		t.Errorf("%+v", status)
	}
}

func TestAFailedLookIsMadeUpForByASweep(t *testing.T) {
	tracker := watching(t)
	tracker.mark("/workspace/file", false)
	if tracker.CatchUp(t.Context(), &recorder{failure: errors.New("cut off")}) == nil {
		t.Fatal("the failure was not reported")
	}
	if r := catchUp(t, tracker); r.sweeps != 1 {
		t.Errorf("%+v", r)
	}
}

// fsnotify reports an error when it ends the watch on a directory that was renamed and is gone already.
func TestDirectoriesThatAreRenamedAndRemovedStopNoBarrier(t *testing.T) {
	dir := t.TempDir()
	w := newWatcher(t.TempDir(), openMountTable(nil), func(string, bool) {}, func(string) {})
	defer w.Close()
	w.Add(dir, 1)
	for i := range 2000 {
		name := fmt.Sprintf("%s/%d", dir, i)
		shelltest.Must(t, os.Mkdir(name, 0o700))
		w.Add(name, 1)
		shelltest.Must(t, errors.Join(os.Rename(name, name+".old"), os.Remove(name+".old")))
	}
	shelltest.Must(t, w.Barrier(t.Context()))
}
