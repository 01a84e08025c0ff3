// Package socket binds and dials Unix sockets whose paths may be longer than the 107 bytes that the kernel takes.
package socket

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Dial connects to the socket at path.
func Dial(ctx context.Context, path string) (net.Conn, error) {
	if len(path) >= len(unix.RawSockaddrUnix{}.Path) {
		short, release, err := shorten(path)
		if err != nil {
			return nil, err
		}
		defer release()
		path = short
	}
	return new(net.Dialer).DialContext(ctx, "unix", path)
}

// Listen puts a socket that only uid and root can open at path. It replaces any socket that is there.
func Listen(path string, uid int) (net.Listener, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() != fs.ModeSocket {
		return nil, errors.New("something that is not a socket has that name")
	}
	dir, release, err := shorten(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer release()
	// The socket is renamed into place, so it is never seen with another mode.
	temp := filepath.Join(dir, ".tuck-"+rand.Text())
	bound, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: temp})
	if err != nil {
		if errno, ok := errors.AsType[unix.Errno](err); ok {
			err = errno // the temporary name would only puzzle
		}
		return nil, err
	}
	bound.SetUnlinkOnClose(false)
	made, err := publish(temp, path, uid)
	if err != nil {
		return nil, errors.Join(err, os.Remove(temp), bound.Close())
	}
	return &Listener{UnixListener: bound, path: path, made: made}, nil
}

func publish(temp, path string, uid int) (fs.FileInfo, error) {
	if err := os.Chmod(temp, 0o600); err != nil {
		return nil, err
	}
	made, err := os.Lstat(temp)
	if err != nil {
		return nil, err
	}
	if err := os.Rename(temp, path); err != nil {
		return nil, err
	}
	// After the rename: in a sticky directory, a socket that was already the user's could be swapped.
	return made, os.Lchown(path, uid, -1)
}

// shorten returns a short name for an existing path, which works until release is called.
func shorten(path string) (short string, release func(), err error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", nil, err
	}
	return fmt.Sprintf("/proc/self/fd/%d", fd), func() { _ = unix.Close(fd) }, nil
}

// Listener is what [Listen] returns.
type Listener struct {
	*net.UnixListener
	path string
	made fs.FileInfo
}

// Close removes the socket if it is still this one, and if this process still may. A stale one does no harm.
func (l *Listener) Close() error {
	if now, err := os.Lstat(l.path); err == nil && os.SameFile(now, l.made) {
		_ = os.Remove(l.path)
	}
	return l.UnixListener.Close()
}
