package service

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/tuck/tuck/overlay"
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/host/mount"
)

// enterOverlay returns the overlay's feed, or why fsnotify must do. It needs root, and on its way to success it
// executes the program again, which then makes the same call.
func enterOverlay(cfg *config.Config, service bool) (*overlay.Feed, error) {
	// The sidecar works beneath the overlay, where others would share neither its sockets nor its locks.
	for _, own := range []struct{ what, path string }{
		{"state directory", cfg.State}, {"socket", cfg.Socket}, {"store", cfg.Store}, {"home directory", cfg.Home},
	} {
		if strings.HasPrefix(own.path+"/", strings.TrimSuffix(cfg.Workspace, "/")+"/") {
			return nil, fmt.Errorf("the %s %q lies inside the workspace", own.what, own.path)
		}
	}
	options := overlay.Options{Recheck: cfg.Capture.Interval.Duration}
	if _, err := os.Stat("/run/systemd/system"); err == nil && service && !overlay.Entered() {
		if mount.OwnNamespace() {
			return nil, errors.New("the service has its own mount namespace, as PrivateTmp, ProtectSystem and " +
				"ProtectHome give it, so the agent would not see the overlay")
		}
		options.Launcher = mount.Launcher("tuck-overlay")
	}
	return overlay.Enter(cfg.Workspace, options)
}
