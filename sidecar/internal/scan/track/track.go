// Package track finds out which paths have changed: from fsnotify or the overlay, and from the files that are open.
//
// A mark is a path that may have changed, and a sweep compares every file's status with the disk. For every change, either
// its path is marked in the journal or a sweep is due. [Tracker.Barrier] waits until that is true of all earlier changes. Marks
// are cleared only when a snapshot that covers them is stored, or when there are so many that a sweep takes their place.
package track

import (
	"context"
	"math"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/scan/writers"
)

// mostMarks bounds the memory that marks take. A sweep is no slower than looking at so many paths.
const mostMarks = 100_000

// Feed reports the workspace's changes in place of fsnotify.
type Feed interface {
	// Start begins reporting. Mark takes an absolute path whose entry changed, and with tree set all beneath it may
	// have. A call of needSweep means that marks were lost.
	Start(mark func(path string, tree bool), needSweep func()) error
	// Barrier returns once every change made before the call has been reported.
	Barrier(ctx context.Context) error
	// Writers returns the absolute paths that are open or mapped for writing, and Mapped those of them that are mapped.
	Writers() []string
	Mapped() []string
	// Hidden returns the mount points that others see in the workspace, and this process does not.
	Hidden() []string
}

// Options says what to track. Paths are absolute.
type Options struct {
	Workspace string
	// Private are paths whose changes do not count.
	Private []string
	// CookieDir is where barriers write.
	CookieDir string
	Journal   *journal.Journal
}

// Tracker carries changes from the watchers to the journal, and from there to a [Scanner]. The methods that take a
// mirror are for one goroutine at a time, and the others are safe for concurrent use.
type Tracker struct {
	options            Options
	changed, unsettled chan struct{}
	// seen is how far the mirror has been brought.
	seen   Position
	finder writers.Finder

	mu      sync.Mutex
	watcher *watcher
	feed    Feed
	// narrow has, for each directory of which only some entries matter, which those are.
	narrow map[string]func(name string) bool
	// roots are the tops of the mirror, and work those of them in which a write is a sign of work.
	roots, work []string
	lastWrite   time.Time
	// sweepDue says why a sweep is due. Swept means that one was made since the last save, other than at the start.
	sweepDue, lastSweep string
	swept               bool
	sweeps              int
	// flooded means that no mark is kept until that sweep. Given counts the marks so far.
	flooded bool
	given   int
	// dropped is what became of the marks that a sweep replaced, until they are saved.
	dropped backlog
	// expected counts the reasons to save that left no mark, and met those of them that a save has covered.
	expected, met int
	// open counts the saved files that were open for writing.
	open int
}

// backlog is a number of unsaved paths, and when the first of them changed.
type backlog struct {
	paths  int
	oldest time.Time
}

// New returns a tracker that is not watching yet. Until it is, every catch-up is a sweep.
func New(o Options) *Tracker {
	return &Tracker{
		options: o, changed: make(chan struct{}, 1), unsettled: make(chan struct{}, 1),
		narrow: map[string]func(string) bool{}, roots: []string{o.Workspace}, work: []string{o.Workspace}, expected: 1,
	}
}

// Start begins to watch. With a nil source it uses fsnotify for the workspace too.
func (t *Tracker) Start(source Feed) error {
	w := newWatcher(t.options.CookieDir, openMountTable([]string{t.options.Workspace}), t.mark, func(why string) {
		if t.needSweep(why); why == overflow {
			signal(t.unsettled) // nothing is watched until the sweep
		}
	})
	t.mu.Lock()
	t.watcher, t.feed = w, source
	t.mu.Unlock()
	defer t.needSweep(atStart)
	if source == nil {
		return nil
	}
	return source.Start(t.mark, func() { t.needSweep("the overlay missed changes") })
}

// Stop ends the watches.
func (t *Tracker) Stop() {
	if w, _ := t.watchers(); w != nil {
		w.Close()
	}
}

// Watching reports whether Start has been called.
func (t *Tracker) Watching() bool {
	w, _ := t.watchers()
	return w != nil
}

// Feed returns what Start was given, or nil.
func (t *Tracker) Feed() Feed {
	_, source := t.watchers()
	return source
}

func (t *Tracker) watchers() (*watcher, Feed) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.watcher, t.feed
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// mark records a change as it happens.
func (t *Tracker) mark(path string, tree bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.matters(path) || !t.record(path, tree) {
		return
	}
	// `git status` rewrites the index, and is no sign of work.
	name := filepath.Base(path)
	refresh := strings.Contains(path, "/.git/") && (name == "index" || strings.HasSuffix(name, ".lock") || strings.HasPrefix(name, "sharedindex"))
	if paths.WithinAny(path, t.work...) && !refresh {
		t.lastWrite = time.Now()
	}
	signal(t.changed)
	if tree && !t.sourced(path) {
		signal(t.unsettled)
	}
}

// The caller of these three holds the lock.

func (t *Tracker) matters(path string) bool {
	for rest := path; len(t.narrow) > 0 && rest != ""; {
		slash := max(0, strings.LastIndexByte(rest, '/'))
		if only := t.narrow[rest[:slash]]; only != nil && !only(rest[slash+1:]) {
			return false
		}
		rest = rest[:slash]
	}
	return !paths.WithinAny(path, t.options.Private...)
}

// record journals a mark, and reports whether the path matters to the journal.
func (t *Tracker) record(path string, tree bool) bool {
	if t.flooded {
		return true
	}
	j := t.options.Journal
	matters := j.Mark(path, tree)
	if t.given++; t.given%(mostMarks/10) != 0 { // counting takes time
		return matters
	}
	if count, oldest := j.Dirty(); count >= mostMarks {
		_, last := j.Since(math.MaxInt64)
		j.Ack(last)
		t.dropped.paths = count
		if t.dropped.oldest.IsZero() {
			t.dropped.oldest = oldest
		}
		t.flooded, t.sweepDue, t.expected = true, "too many changes", t.expected+1
	}
	return matters
}

// sourced reports whether the source, and not the watcher, reports a path.
func (t *Tracker) sourced(path string) bool {
	return t.feed != nil && paths.WithinAny(path, t.options.Workspace)
}

func (t *Tracker) needSweep(why string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sweepDue, t.expected = why, t.expected+1
	signal(t.changed)
}

// ExpectSave makes sure that a checkpoint comes, though nothing may be marked.
func (t *Tracker) ExpectSave() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.expected++
	signal(t.changed)
}

// Follow implements layout.Watcher.
func (t *Tracker) Follow(dir string, inode uint64, only func(name string) bool) {
	t.options.Journal.UnmarkCache(dir)
	t.mu.Lock()
	if delete(t.narrow, dir); only != nil {
		t.narrow[dir] = only
	}
	w, sourced := t.watcher, t.sourced(dir)
	t.mu.Unlock()
	if w != nil && !sourced {
		w.Add(dir, inode)
	}
}

// Ignore implements layout.Watcher.
func (t *Tracker) Ignore(dir, rebuild string) {
	t.unfollow(dir)
	t.options.Journal.MarkCache(dir, rebuild)
}

// Forget implements layout.Watcher.
func (t *Tracker) Forget(dir string) {
	t.unfollow(dir)
	t.options.Journal.UnmarkCache(dir)
}

func (t *Tracker) unfollow(dir string) {
	t.mu.Lock()
	delete(t.narrow, dir)
	w := t.watcher
	t.mu.Unlock()
	if w != nil {
		w.Drop(dir)
	}
}

// Barrier returns once every change made before the call has been marked, or a sweep is due.
func (t *Tracker) Barrier(ctx context.Context) error {
	w, source := t.watchers()
	if source != nil {
		if err := source.Barrier(ctx); err != nil {
			return err
		}
	}
	if w == nil {
		return nil
	}
	t.markMounts(w)
	return w.Barrier(ctx)
}

// Hidden returns the mount points whose contents this process cannot see, because they lie on top of the source.
func (t *Tracker) Hidden() []string {
	if source := t.Feed(); source != nil {
		return source.Hidden()
	}
	return nil
}

// Changed receives when there is something new to save.
func (t *Tracker) Changed() <-chan struct{} { return t.changed }
