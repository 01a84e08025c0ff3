package service

import (
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/overlay"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/scan/track"
)

// tracking is how the sidecar learns of changes in the workspace. The zero value is fsnotify.
type tracking struct {
	feed *overlay.Feed
	// whyNot is why an overlay that was asked for is not in use.
	whyNot error
}

// track mounts the overlay if it is asked for. That starts the command again in this process, which comes back here.
func (r *runner) track() tracking {
	if !r.Config.Overlay {
		return tracking{}
	}
	if r.activated != nil {
		_, _ = unix.FcntlInt(r.activated.Fd(), unix.F_SETFD, 0)
		defer unix.CloseOnExec(int(r.activated.Fd()))
	}
	feed, err := enterOverlay(r.Config, r.options.Boot)
	if err != nil {
		r.log.Warn("the overlay is unavailable, so fsnotify tracks changes", "error", err)
		return tracking{whyNot: err}
	}
	return tracking{feed: feed}
}

func (t tracking) source() track.Feed {
	if t.feed == nil {
		return nil
	}
	return t.feed
}

// broken is closed when the overlay's server has died.
func (t tracking) broken() <-chan struct{} {
	if t.feed == nil {
		return nil
	}
	return t.feed.Broken()
}

func (t tracking) describe() (tracker api.Tracker, note string) {
	switch {
	case t.whyNot != nil:
		return api.TrackerFsnotify, "the overlay is unavailable: " + t.whyNot.Error()
	case t.feed == nil:
		return api.TrackerFsnotify, ""
	case t.feed.Blind() != "":
		return api.TrackerOverlay, "every save scans the tree: " + t.feed.Blind()
	}
	return api.TrackerOverlay, ""
}

func (t tracking) close() {
	if t.feed != nil {
		_ = t.feed.Close() // the mount stays, and the next sidecar sweeps
	}
}
