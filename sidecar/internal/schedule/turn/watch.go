package turn

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/tuck/tuck/overlay/procfs"
	"github.com/tuck/tuck/sidecar/api"
)

// watch ends an agent's turn at one of the signs that a report names, unless another report comes first. It needs the lock.
func (k *Recorder) watch(r api.ActivityReport) {
	if stop := k.watches[r.Agent]; stop != nil {
		stop()
		delete(k.watches, r.Agent)
	}
	signs := cmp.Or(r.EndsWith, &api.EndSigns{})
	running := func() bool {
		p, alive := procfs.Stat(signs.PID)
		return alive && p.Started == signs.Started
	}
	known := running() // it is not, in another pid namespace
	if r.State != api.ActivityBusy || !known && len(signs.Texts) == 0 && signs.QuietSeconds <= 0 || k.lifetime.Err() != nil {
		return
	}
	ctx, stop := context.WithCancel(k.lifetime)
	k.watches[r.Agent] = stop
	t := transcript{path: r.Transcript, changed: time.Now()}
	t.adds(nil)
	k.saves.Go(func() {
		for ticks, ended := time.Tick(250*time.Millisecond), false; !ended; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
			if _, lapsed := k.policy.InTurn(r.Agent); lapsed {
				return
			}
			ended = known && !running() || t.adds(signs.Texts) || signs.QuietSeconds > 0 && time.Since(t.changed).Seconds() > signs.QuietSeconds
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		if ctx.Err() == nil {
			k.log.Info("a turn ended with no report", "agent", r.Agent)
			_, _ = k.report(k.lifetime, api.ActivityReport{State: api.ActivityIdle, Agent: r.Agent}, nil) // the agent's id was accepted before
		}
	})
}

// transcript follows the end of a file.
type transcript struct {
	path    string
	size    int64
	changed time.Time
}

// adds reports whether what has been appended since the last call holds one of some texts.
func (t *transcript) adds(texts []string) bool {
	const most = 64 << 10
	info, err := os.Stat(t.path)
	if !filepath.IsAbs(t.path) || err != nil || !info.Mode().IsRegular() || info.Size() == t.size {
		return false
	}
	from := max(t.size, info.Size()-most)
	t.size, t.changed = info.Size(), time.Now()
	file, err := os.OpenFile(t.path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	added, _ := io.ReadAll(io.NewSectionReader(file, from, max(0, t.size-from)))
	return slices.ContainsFunc(texts, func(text string) bool { return bytes.Contains(added, []byte(text)) })
}
