package fill

import (
	"cmp"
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
)

// progressFile is in the state directory. Its filler holds a lock on it, by which others know that the filler is alive.
const progressFile = "mount.json"

// Status describes a mounted workspace. It returns nil for any other.
func Status(workspace, state string) *api.MountStatus {
	stack := mount.Find(workspace)
	if stack == nil {
		return nil
	}
	var status api.MountStatus
	for {
		f, err := os.OpenFile(filepath.Join(state, progressFile), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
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

// progress is how far a filler has come. It is safe for concurrent use.
type progress struct {
	dir string

	mu     sync.Mutex
	status api.MountStatus
	// waiting has, for each piece that is being tried again, why.
	waiting map[*piece]error

	writing sync.Mutex
	written api.MountStatus
	file    *os.File
}

func (p *progress) change(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

func (p *progress) expect(bytes int64)  { p.change(func() { p.status.TotalBytes += bytes }) }
func (p *progress) advance(bytes int64) { p.change(func() { p.status.Bytes += bytes }) }
func (p *progress) giveUp()             { p.change(func() { p.status.State = api.MountIncomplete }) }

func (p *progress) forgive() { p.change(func() { p.status.Trouble = "" }) }

// fail keeps the first trouble.
func (p *progress) fail(err error) {
	p.change(func() { p.status.Trouble = cmp.Or(p.status.Trouble, err.Error()) })
}

func (p *progress) lastTrouble() (trouble string) {
	p.change(func() { trouble = p.status.Trouble })
	return trouble
}

// note records the outcome of a try at a piece.
func (p *progress) note(tried *piece, err error) {
	p.change(func() {
		if p.waiting[tried] = err; err == nil {
			delete(p.waiting, tried)
		}
	})
}

// report keeps the file up to date, for as long as the process lives.
func (p *progress) report() {
	for range time.Tick(250 * time.Millisecond) {
		p.write()
	}
}

// write leaves a failure to the next try. The state directory may have been deleted, or be full.
func (p *progress) write() {
	p.writing.Lock()
	defer p.writing.Unlock()
	p.mu.Lock()
	status := p.status
	for _, err := range p.waiting {
		status.State, status.Trouble = api.MountWaiting, max(status.Trouble, err.Error())
	}
	p.mu.Unlock()
	path := filepath.Join(p.dir, progressFile)
	if status == p.written && paths.Exists(path) {
		return
	}
	_ = os.Remove(path + ".new")
	f, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		err = errors.Join(json.NewEncoder(f).Encode(status), unix.Flock(int(f.Fd()), unix.LOCK_EX))
	}
	if err == nil && os.Rename(f.Name(), path) == nil {
		f, p.file, p.written = p.file, f, status
	}
	_ = f.Close()
}
