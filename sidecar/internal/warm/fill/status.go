package fill

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/host/mount"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/progress"
)

// statusFile is in the state directory. Its filler holds a lock on it, by which others know that the filler is alive.
const statusFile = "mount.json"

// Status describes a mounted workspace. It returns nil for any other.
func Status(workspace, state string) *api.MountStatus {
	stack := mount.Find(workspace)
	if stack == nil {
		return nil
	}
	var status api.MountStatus
	for {
		f, err := os.OpenFile(filepath.Join(state, statusFile), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
		alive, current := false, true
		if err == nil {
			_ = json.NewDecoder(io.LimitReader(f, 1<<20)).Decode(&status) // without it, the sizes are unknown
			alive = unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil
			var st unix.Stat_t
			current = unix.Fstat(int(f.Fd()), &st) != nil || st.Nlink > 0
			_ = f.Close()
		}
		switch {
		case stack.Filled():
			return &api.MountStatus{State: api.MountFilled, Bytes: status.TotalBytes, TotalBytes: status.TotalBytes}
		case alive:
			return &status
		case current:
			return &api.MountStatus{State: api.MountStopped, Bytes: status.Bytes, TotalBytes: status.TotalBytes}
		}
	}
}

// Await returns once no fill is under way. Unlike a read that waits for a piece, it can be cut off.
func Await(ctx context.Context, workspace, state string) error {
	for {
		status := Status(workspace, state)
		switch {
		case status == nil || status.Ended():
			return nil
		case status.State == api.MountStopped:
			return errors.New("the workspace's fill has stopped")
		}
		progress.Step(ctx, api.Progress{Step: "wait for the fill", Done: status.Bytes, Total: status.TotalBytes, Bytes: true})
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// report is how far a filler has come. It is safe for concurrent use.
type report struct {
	dir string

	mu     sync.Mutex
	status api.MountStatus
	// waiting has, for each piece that is being tried again, why.
	waiting map[*piece]error

	writing sync.Mutex
	written api.MountStatus
	file    *os.File
}

func (r *report) change(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *report) expect(bytes int64)  { r.change(func() { r.status.TotalBytes += bytes }) }
func (r *report) advance(bytes int64) { r.change(func() { r.status.Bytes += bytes }) }
func (r *report) giveUp()             { r.change(func() { r.status.State = api.MountIncomplete }) }

func (r *report) forgive() { r.change(func() { r.status.Trouble = "" }) }

// fail keeps the first trouble.
func (r *report) fail(err error) {
	r.change(func() { r.status.Trouble = cmp.Or(r.status.Trouble, err.Error()) })
}

func (r *report) lastTrouble() (trouble string) {
	r.change(func() { trouble = r.status.Trouble })
	return trouble
}

// note records the outcome of a try at a piece.
func (r *report) note(tried *piece, err error) {
	r.change(func() {
		if r.waiting[tried] = err; err == nil {
			delete(r.waiting, tried)
		}
	})
}

// writeForever keeps the file up to date, for as long as the process lives.
func (r *report) writeForever() {
	for range time.Tick(250 * time.Millisecond) {
		r.write()
	}
}

// write leaves a failure to the next try. The state directory may have been deleted, or be full.
func (r *report) write() {
	r.writing.Lock()
	defer r.writing.Unlock()
	r.mu.Lock()
	status := r.status
	for _, err := range r.waiting {
		if status.State = api.MountWaiting; len(err.Error()) > len(status.Trouble) { // the longest says the most
			status.Trouble = err.Error()
		}
	}
	r.mu.Unlock()
	path := filepath.Join(r.dir, statusFile)
	if status == r.written && paths.Exists(path) {
		return
	}
	_ = os.Remove(path + ".new")
	f, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		err = errors.Join(json.NewEncoder(f).Encode(status), unix.Flock(int(f.Fd()), unix.LOCK_EX))
	}
	if err == nil && os.Rename(f.Name(), path) == nil {
		f, r.file, r.written = r.file, f, status
	}
	_ = f.Close()
}
