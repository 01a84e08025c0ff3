package service

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/daemon/socket"
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/host/privilege"
	"github.com/tuck/tuck/sidecar/internal/paths"
)

func (r *runner) socketPath() string { return socketPath(r.Config, r.options.Boot, r.startedAsRoot) }

func socketPath(cfg *config.Config, boot, startedAsRoot bool) string {
	if boot && cfg.DefaultSocket && startedAsRoot {
		return config.ServiceSocket
	}
	return cfg.Socket
}

// refuseSecond keeps a second sidecar from taking the socket of the first, or disturbing its overlay.
func (r *runner) refuseSecond(ctx context.Context) error {
	if r.activated != nil {
		return nil
	}
	conn, err := socket.Dial(ctx, r.socketPath())
	if err != nil {
		return nil // no one is there
	}
	_ = conn.Close()
	return api.Errorf(api.CodeStateLocked, "a sidecar is already running: it listens at %q", r.socketPath()).
		WithHint("`tuck status` describes it; to run another, name another --state and --socket")
}

// An earlyListener was bound for the user who was expected to own the workspace.
type earlyListener struct {
	*socket.Listener
	uid int
}

func (r *runner) ownerUID() int {
	if r.Config.Owner != nil {
		return r.Config.Owner.UID
	}
	return os.Geteuid()
}

// listenEarly binds the socket while the workspace is awaited, so that a request which comes with the workspace waits
// for its answer.
func (r *runner) listenEarly() error {
	listener, err := r.listenAsRoot()
	if err == nil && listener == nil && r.Config.Owner == nil {
		listener, err = r.listenAsOwner()
	} else if owner := r.Config.Owner; err == nil && listener == nil {
		// What fails here is tried again, and reported, once there is a workspace.
		_ = privilege.Grant(owner, r.Config.AsWritten(r.Config.State), 0o700, "state.db")
		_ = privilege.As(owner, func() (err error) {
			listener, err = r.listenAsOwner()
			return err
		})
	}
	if bound, ok := listener.(*socket.Listener); ok {
		r.early = &earlyListener{bound, r.ownerUID()}
	}
	return err
}

// listenFirst returns the socket if it is bound before this process becomes the owner, and else nil.
func (r *runner) listenFirst() (net.Listener, error) {
	if r.early != nil && r.early.uid == r.ownerUID() {
		return r.early.Listener, nil
	}
	if r.early != nil {
		_ = r.early.Close() // it is replaced
	}
	return r.listenAsRoot()
}

// listenAsRoot returns nil if the socket's place is not root's alone, and so is for the owner to make.
func (r *runner) listenAsRoot() (net.Listener, error) {
	if r.activated != nil {
		return r.activatedListener()
	}
	dir := filepath.Dir(r.socketPath())
	if r.Config.Owner == nil || !config.RootsAlone(dir) || paths.Within(dir, r.Config.State) || paths.Within(dir, r.Config.AsWritten(r.Config.State)) {
		return nil, nil
	}
	if err := privilege.MakeDirs(dir, 0o755); err != nil {
		return nil, r.cannotListen(err)
	}
	return r.listen(r.Config.Owner.UID)
}

func (r *runner) listenAsOwner() (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(r.socketPath()), 0o700); err != nil {
		return nil, r.cannotListen(err)
	}
	return r.listen(r.ownerUID())
}

// relisten binds the socket again whenever it is deleted, as it is with the state directory, until ctx ends.
func (r *runner) relisten(ctx context.Context, serve func(net.Listener)) {
	for warned := false; r.activated == nil && pause(ctx, 2*time.Second); {
		if _, err := os.Lstat(r.socketPath()); !errors.Is(err, fs.ErrNotExist) {
			continue
		}
		listener, err := r.listenAsOwner()
		if err == nil {
			serve(listener)
		} else if !warned {
			r.log.Error("the socket was deleted, so no client can reach the sidecar", "error", err)
		}
		warned = err != nil
	}
}

func (r *runner) listen(uid int) (net.Listener, error) {
	listener, err := socket.Listen(r.socketPath(), uid)
	if err != nil {
		return nil, r.cannotListen(err)
	}
	return listener, nil
}

func (r *runner) cannotListen(err error) error {
	return api.Errorf(api.CodeConfig, "listen at %q: %w", r.socketPath(), err).
		WithHint("name a path that can be made with --socket or TUCK_SOCKET")
}

func (r *runner) activatedListener() (*net.UnixListener, error) {
	listener, err := net.FileListener(r.activated)
	if err != nil {
		return nil, api.Errorf(api.CodeConfig, "use the socket that systemd passed: %w", err)
	}
	local, ok := listener.(*net.UnixListener)
	if !ok {
		_ = listener.Close()
		return nil, api.Errorf(api.CodeConfig, "the socket that systemd passed is not a Unix socket, so its peers could not be checked").
			WithHint("give ListenStream a path in tuck.socket")
	}
	return local, nil
}
