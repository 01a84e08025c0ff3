// Package beacon lets a client find a workspace's sidecar, whatever its settings are.
//
// The sidecar listens at an abstract socket that is named after the workspace, and answers with the path of its own socket. That
// leaves no file behind. Anyone can take such a name, so a client believes only itself, root and the directory's owner.
package beacon

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/paths"
)

// A sidecar that a hook started has a name of its own, so that one which a person starts later comes first.
func address(workspace string, onDemand bool) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@tuck/%.16x/%t", sha256.Sum256([]byte(workspace)), onDemand)}
}

// Serve answers until ctx ends. If another sidecar has the same workspace, that one keeps the name.
func Serve(ctx context.Context, workspace, socket string, onDemand bool) {
	listener, err := net.ListenUnix("unix", address(workspace, onDemand))
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = io.WriteString(conn, socket)
			_ = conn.Close()
		}
	}()
}

// Find returns the socket of the sidecar whose workspace holds a directory, or has it as a worktree beside it. It may return ""
// with found set, if the sidecar does not answer before ctx ends.
func Find(ctx context.Context, dir string) (socket string, found bool) {
	if !filepath.IsAbs(dir) {
		return "", false
	}
	var candidates, neighbours []string
	for dir = paths.FollowLinks(dir); dir != "/"; dir = filepath.Dir(dir) {
		candidates = append(candidates, dir)
		if gitDir, isWorktree := gitops.GitDirOf(dir); isWorktree {
			if main := filepath.Dir(gitops.CommonDir(gitDir)); main != dir && filepath.Dir(main) == filepath.Dir(dir) {
				neighbours = append(neighbours, main)
			}
		}
	}
	for _, onDemand := range []bool{false, true} {
		for _, workspace := range append(candidates, neighbours...) {
			if socket, found = ask(ctx, workspace, onDemand); found {
				return socket, true
			}
		}
	}
	return "", false
}

func ask(ctx context.Context, workspace string, onDemand bool) (socket string, found bool) {
	conn, err := net.DialUnix("unix", nil, address(workspace, onDemand))
	if err != nil {
		return "", false
	}
	defer conn.Close()
	var stat unix.Stat_t
	if peer := peerUID(conn); peer != 0 && peer != os.Geteuid() && (unix.Stat(workspace, &stat) != nil || int(stat.Uid) != peer) {
		return "", false
	}
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	path, err := io.ReadAll(io.LimitReader(conn, unix.PathMax))
	if err != nil {
		return "", true
	}
	// A container that shares the network may have a workspace at the same path, and its socket is not here.
	return string(path), paths.Exists(string(path))
}
