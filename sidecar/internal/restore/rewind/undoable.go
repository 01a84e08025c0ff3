package rewind

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/save/database"
)

// undoable reports whether the snapshot of the present, whose save began at a time, holds what a change replaces.
// Something may have written there since, or in a way that no watcher sees.
func undoable(c change, saved time.Time) bool {
	info, err := os.Lstat(c.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return true
	case err != nil:
		return false
	case c.From == nil:
		return info.IsDir() && c.To.IsDir()
	case info.Mode().Type() != c.From.Kind:
		return false
	case c.git || c.From.Kind != 0: // Git's files only work together, and a config keeps its secrets
		return true
	case c.From.Form == "" && !isDatabase(c.Path): // a database is saved as a consistent copy, which has other bytes
		return holds(c.Path, info.Size(), c.From)
	}
	st, ok := info.Sys().(*syscall.Stat_t)
	return ok && (st.Ctim.Nano() <= saved.UnixNano() || st.Ctim.Nano() > time.Now().UnixNano())
}

func holds(path string, size int64, n *mirror.Node) bool {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer f.Close()
	sum := n.Part.Repo.Format.Hasher(gitops.Blob, size)
	_, err = io.Copy(sum, f)
	return err == nil && gitops.ID(sum.Sum(nil)) == n.ID
}

func isDatabase(path string) bool {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return false
	}
	defer f.Close()
	header := make([]byte, database.HeaderSize)
	_, err = io.ReadFull(f, header)
	return err == nil && database.Is(header)
}
