// Package capture turns what is on disk into a snapshot's payload. It is the pipeline over the packages layout,
// gitstate, folder and upstream, and [Capturer.Capture] reads as its steps.
//
// Object IDs alone decide what is uploaded, so a tree that the store or HEAD already has is never opened. The package does not
// write inside a root, wait for a remote, or retry. When the disk changes under a step, the step keeps what it has learned
// and returns [ErrAgain] for the caller to retry.
package capture

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/save/budget"
	"github.com/tuck/tuck/sidecar/internal/save/folder"
	"github.com/tuck/tuck/sidecar/internal/scan/layout"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Options says what to capture.
type Options struct {
	layout.Settings
	// Limits are the operator's, and hold for every capture. Budget, which is never larger, holds for all but a full one.
	Limits, Budget budget.Limits
	SelfContained  bool
	// RemoteStore means that the store is on another machine, so that a remote at a local path is no use to a restore.
	RemoteStore bool
	Keys        snapshot.Keys
	// Dir holds the scratch repositories, and TempDir what outlives no process.
	Dir, TempDir string
	Journal      *journal.Journal
	// Answered hears that a remote has said something that the last capture did not know.
	Answered func()
	// Hidden, if not nil, returns the mount points whose contents this process cannot see.
	Hidden func() []string
	// Pristine, if not nil, tells of the workspace's files that need no look at their blobs, which a mount may have yet to fetch.
	Pristine func() gitops.Pristine
}

// Capturer holds the latest of the values that captures are made from. It is for one goroutine at a time.
type Capturer struct {
	options      Options
	disk         layout.Disk
	repositories []*repository

	started time.Time
	recent  recent
	// troubles has, by a repository's path, how it has been failing. Races counts the captures in a row that met a
	// file that had gone.
	troubles map[string]failures
	races    int
	writers  Writers
}

// Writers has the paths that are open or mapped for writing, and is true for the mapped. They can change with no event.
type Writers map[string]bool

// New returns a capturer that has seen nothing.
func New(options Options) *Capturer {
	return &Capturer{options: options, started: time.Now(), disk: layout.New(options.Settings), troubles: map[string]failures{}}
}

// Close ends the questions to the remotes.
func (c *Capturer) Close() {
	for _, r := range c.repositories {
		r.asker.Stop()
	}
}

// RecheckRemotes has every remote asked again.
func (c *Capturer) RecheckRemotes() {
	for _, r := range c.repositories {
		r.asker.Recheck()
	}
}

// Look looks at the marked paths, and returns those that had changed.
func (c *Capturer) Look(ctx context.Context, marks []layout.Mark) (changed []string, err error) {
	disk, changed, err := c.disk.Apply(ctx, marks)
	if err == nil {
		c.disk = disk
	}
	return changed, err
}

// Sweep compares every root with the disk, and returns the paths that had changed.
func (c *Capturer) Sweep(ctx context.Context) (changed []string, err error) {
	return c.Look(ctx, append(c.disk.Everything(), c.unsure(func(string) bool { return true })...))
}

// Poll lists directories that no watch covers, and returns the paths that had changed.
func (c *Capturer) Poll(ctx context.Context, dirs []string) (changed []string, err error) {
	polled := map[string]bool{}
	var marks []layout.Mark
	for _, dir := range dirs {
		if e := c.disk.Lookup(dir); e == nil || e.Dir == nil {
			c.options.Watcher.Forget(dir)
		}
		polled[dir], marks = true, append(marks, layout.Mark{Path: dir, Ask: tree.List})
	}
	return c.Look(ctx, append(marks, c.unsure(func(path string) bool { return polled[filepath.Dir(path)] })...))
}

// WriterMarks returns what to look at because of the files that are being written, and those that were the last time.
// A mapped file is read again. One that is merely open shows its changes in its status.
func (c *Capturer) WriterMarks(now map[string]bool) (marks []layout.Mark) {
	last := c.writers
	c.writers = Writers{}
	for path, mapped := range now {
		if c.disk.Covers(path) {
			c.writers[path] = mapped
		}
	}
	for _, writers := range []Writers{last, c.writers} {
		for path, mapped := range writers {
			mark := layout.Mark{Path: path}
			if mapped {
				mark.Ask = tree.Touch
			}
			marks = append(marks, mark)
		}
	}
	if len(marks) == 0 {
		return nil
	}
	return append(marks, c.unsure(func(path string) bool { return last.has(path) || c.writers.has(path) })...)
}

func (w Writers) has(path string) bool {
	_, open := w[path]
	return open
}

// unsure returns a mark for each chosen file whose status does not vouch for what was read.
func (c *Capturer) unsure(chosen func(path string) bool) (marks []layout.Mark) {
	for _, r := range c.repositories {
		for _, p := range r.parts {
			for _, file := range p.folder.Select(folder.Unsure) {
				if chosen(file.Path()) {
					marks = append(marks, layout.Mark{Path: file.Path(), Ask: tree.Touch})
				}
			}
		}
	}
	return marks
}

// Roots returns the tops of all that is followed, and those of them in which a write is work.
func (c *Capturer) Roots() (all, work []string) {
	for _, root := range c.disk.Roots() {
		if root.Kind == snapshot.Workspace || root.Beside {
			work = append(work, string(root.Path))
		}
	}
	return c.disk.Paths(), work
}

// Caches returns the directories that are left out as caches.
func (c *Capturer) Caches(ctx context.Context) ([]api.Skip, error) {
	if err := c.judge(ctx, c.survey(ctx)); err != nil {
		return nil, err
	}
	return c.disk.Caches(), nil
}

// CacheDirs returns the absolute paths of the caches, as they were last seen.
func (c *Capturer) CacheDirs() []string { return c.disk.CacheDirs() }

// Tidy removes from the state directory the copies of the payloads that keep does not select, and the scratch
// repositories of those that have gone. Idle means that no batch is being uploaded. What it fails to remove only takes room.
func (c *Capturer) Tidy(keep func(payload string) bool, idle bool) {
	for _, r := range c.repositories {
		unfinishedBefore := c.started // what is newer may be the uploader's, or a fetch's
		if idle && !r.asker.Busy() {
			unfinishedBefore = time.Now()
		}
		_ = r.scratch.RemovePacks(func(name string) bool { return !keep(name) }, unfinishedBefore)
	}
	if len(c.repositories) == 0 { // which are in use is not known before the first survey
		return
	}
	entries, _ := os.ReadDir(c.options.Dir)
	for _, entry := range entries {
		if !slices.ContainsFunc(c.repositories, func(r *repository) bool { return r.key == entry.Name() }) {
			_ = os.RemoveAll(c.options.Dir + "/" + entry.Name())
		}
	}
}

// LinkedFiles returns a mark for each file that has other names.
func (c *Capturer) LinkedFiles() []layout.Mark { return c.disk.LinkedFiles() }
