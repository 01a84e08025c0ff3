package track

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"

	"github.com/fsnotify/fsnotify"

	"github.com/tuck/tuck/sidecar/internal/fault"
)

// overflow is the reason for a sweep after which nothing is watched until it is added again.
const overflow = "overflow"

// watcher reports changes in directories, through fsnotify. It is safe for concurrent use.
//
// It does not walk: whoever lists a directory calls Add first, so that each change is in the listing or in a later
// mark. Whenever a watch ends, its directory is marked as a tree, so that it is listed, and added, again.
type watcher struct {
	cookieDir string
	mark      func(path string, tree bool)
	needSweep func(why string)
	loops     sync.WaitGroup
	mounts    *mountTable

	mu sync.Mutex
	// notify is nil if the kernel refused an instance; then every directory is polled.
	notify *fsnotify.Watcher
	closed bool
	// watched holds each watched directory's inode.
	watched  map[string]uint64
	polled   map[string]bool
	children map[string]map[string]bool
	cookies  map[string]chan struct{}
	serial   int
}

// newWatcher starts a watcher. It calls mark for each change, and needSweep when it has lost some. Barriers write in cookieDir.
func newWatcher(cookieDir string, mounts *mountTable, mark func(path string, tree bool), needSweep func(why string)) *watcher {
	w := &watcher{cookieDir: cookieDir, mark: mark, needSweep: needSweep, mounts: mounts}
	w.reset()
	return w
}

// reset starts over with no watches. The caller holds the lock.
func (w *watcher) reset() {
	for _, waiting := range w.cookies {
		close(waiting)
	}
	w.watched, w.polled = map[string]uint64{}, map[string]bool{}
	w.children, w.cookies = map[string]map[string]bool{}, map[string]chan struct{}{}
	if w.notify != nil {
		_ = w.notify.Close()
	}
	w.notify = nil
	if w.closed {
		return
	}
	if notify, err := fsnotify.NewBufferedWatcher(4096); err == nil {
		w.notify = notify
		failed, intact, overflows := make(chan struct{}), make(chan struct{}), fault.Overflows()
		w.loops.Go(func() { relayErrors(notify, failed, intact) })
		w.loops.Go(func() { w.loop(notify, failed, intact, overflows) })
	}
}

// relayErrors takes no lock: fsnotify holds its own while it reports an error, and the loop may be waiting for that to
// end a watch. It sends on intact until events have been lost, and then closes failed.
func relayErrors(notify *fsnotify.Watcher, failed, intact chan<- struct{}) {
	defer close(intact)
	for offer := intact; ; {
		select {
		case offer <- struct{}{}:
		case err, open := <-notify.Errors:
			if !open {
				return
			}
			if offer != nil && !errors.Is(err, syscall.EINVAL) { // which only means that a watch had already ended
				offer = nil
				close(failed)
			}
		}
	}
}

// Close stops the watcher.
func (w *watcher) Close() {
	w.mu.Lock()
	w.closed = true
	w.reset()
	w.mu.Unlock()
	w.loops.Wait()
	w.mounts.close()
}

func (w *watcher) loop(notify *fsnotify.Watcher, failed, intact <-chan struct{}, overflows <-chan os.Signal) {
	for lost := false; !lost; {
		select {
		case event, open := <-notify.Events:
			if !open {
				return
			}
			if filepath.Dir(event.Name) == w.cookieDir { // a barrier must not pass an error that came before it
				select {
				case <-intact:
				case <-failed:
					continue
				}
			}
			w.handle(event)
		case <-failed:
			lost = true
		case <-overflows:
			lost = true
		}
	}
	// A lost rename leaves watches under wrong names, so all are dropped. Under the lock, the sweep that this
	// brings cannot add one too early, and no barrier returns before that sweep is due.
	w.mu.Lock()
	defer w.mu.Unlock()
	w.needSweep(overflow)
	w.reset()
}

func (w *watcher) handle(event fsnotify.Event) {
	replaced := event.Has(fsnotify.Create | fsnotify.Remove | fsnotify.Rename)
	if event.Name == w.cookieDir && replaced {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.drop(w.cookieDir)
		for name, waiting := range w.cookies {
			w.needSweep("state directory removed")
			close(waiting)
			delete(w.cookies, name)
		}
		return
	}
	if filepath.Dir(event.Name) == w.cookieDir {
		w.release(event.Name)
		return
	}
	if replaced {
		w.mu.Lock()
		w.drop(event.Name)
		w.mu.Unlock()
	}
	w.mark(event.Name, replaced)
}

// drop ends the watches on dir and beneath it, which would otherwise report a renamed directory's old paths.
func (w *watcher) drop(dir string) {
	for child := range w.children[dir] {
		w.drop(child)
	}
	if _, watched := w.watched[dir]; watched {
		_ = w.notify.Remove(dir) // fails if the kernel has already ended it
	}
	delete(w.watched, dir)
	delete(w.polled, dir)
	delete(w.children, dir)
	delete(w.children[filepath.Dir(dir)], dir)
}

// Drop stops watching dir and all beneath it.
func (w *watcher) Drop(dir string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.drop(dir)
}

// Add watches dir, which has this inode. If the kernel refuses, it is listed by Polled.
func (w *watcher) Add(dir string, inode uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	old, watched := w.watched[dir]
	if watched && old == inode {
		return
	}
	if watched {
		w.drop(dir)
	}
	var err error = syscall.ENOSPC
	if w.notify != nil && !fault.WatchLimit(len(w.watched)) {
		err = w.notify.Add(dir)
	}
	delete(w.polled, dir)
	switch {
	case err == nil:
		w.watched[dir] = inode
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission):
		return // the parent's watch sees when that changes
	default:
		w.polled[dir] = true
	}
	for parent := filepath.Dir(dir); parent != dir && !w.children[parent][dir]; dir, parent = parent, filepath.Dir(parent) {
		if w.children[parent] == nil {
			w.children[parent] = map[string]bool{}
		}
		w.children[parent][dir] = true
	}
}

// Polled returns the directories whose changes no watch reports.
func (w *watcher) Polled() []string {
	dirs := w.mounts.holdersOfFiles()
	w.mu.Lock()
	defer w.mu.Unlock()
	for dir := range w.polled {
		dirs = append(dirs, dir)
	}
	return dirs
}

// Counts returns how many directories are watched, and how many polled.
func (w *watcher) Counts() (watched, polled int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.watched), len(w.polled)
}

// Barrier returns once every change made before the call has been marked, or a sweep is due. The kernel
// delivers one instance's events in order, so it creates a file and waits to hear of it.
func (w *watcher) Barrier(ctx context.Context) error {
	cookie, seen, err := w.expect()
	defer w.release(cookie)
	if err == nil {
		err = os.WriteFile(cookie, nil, 0o600)
		defer os.Remove(cookie)
	}
	if err != nil {
		w.needSweep("no barrier: " + err.Error())
		return ctx.Err()
	}
	select {
	case <-seen:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (w *watcher) expect() (cookie string, seen <-chan struct{}, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.notify == nil {
		return "", nil, errors.New("the kernel refused an inotify instance")
	}
	// Adding again is cheap, and follows the directory if it was replaced.
	if err := errors.Join(os.MkdirAll(w.cookieDir, 0o700), w.notify.Add(w.cookieDir)); err != nil {
		return "", nil, err
	}
	w.serial++
	cookie = filepath.Join(w.cookieDir, strconv.Itoa(os.Getpid())+"-"+strconv.Itoa(w.serial))
	w.cookies[cookie] = make(chan struct{})
	return cookie, w.cookies[cookie], nil
}

func (w *watcher) release(cookie string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if waiting := w.cookies[cookie]; waiting != nil {
		close(waiting)
		delete(w.cookies, cookie)
	}
}
