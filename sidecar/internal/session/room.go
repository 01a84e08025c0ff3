package session

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
)

// reserveFile, in the state directory, holds room for the saves that come after something else has filled the disk.
const reserveFile = "reserve"

// takeReserve sets aside what it can. It leaves a little free, for the databases.
func (d *stateDir) takeReserve() {
	const most, spare = 4 << 20, 256 << 10
	var held unix.Stat_t
	var disk unix.Statfs_t
	if unix.Stat(d.path(reserveFile), &held) == nil && held.Size >= most || unix.Statfs(d.dir, &disk) != nil {
		return
	}
	size := min(most, int64(disk.Blocks)*int64(disk.Bsize)/8, held.Size+int64(disk.Bavail)*int64(disk.Bsize)-spare) //nolint:unconvert // it is narrower on some processors
	if size <= held.Size {
		return
	}
	if file, err := os.OpenFile(d.path(reserveFile), os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
		_ = unix.Fallocate(int(file.Fd()), 0, 0, size) // without it, a full disk fails a save
		_ = file.Close()
	}
}

// spendReserve reports whether work that has failed is worth another try, because room was made for it.
func (d *stateDir) spendReserve(failure error) bool {
	return api.CodeOf(explain(failure)) == api.CodeDiskFull && os.Remove(d.path(reserveFile)) == nil
}

// withReserve does work, and does it again with the reserve if the disk is full.
func (d *stateDir) withReserve(work func() error) error {
	defer d.takeReserve()
	err := work()
	if d.spendReserve(err) {
		err = work()
	}
	return err
}

// copyDirs are the directories in the state directory that may hold the only copy of something.
var copyDirs = []string{replacedDir, vaultDir}

// DiskUse returns the bytes that the state directory takes, and those of them that are copies kept by restores and rewinds.
func (s *Session) DiskUse() (all, copies int64) {
	d := s.dir
	d.measuring.Lock()
	defer d.measuring.Unlock()
	if d.used.Swap(false) {
		d.copyBytes = bytesIn(d.path(replacedDir)) + bytesIn(d.path(vaultDir))
		d.allBytes = d.copyBytes + bytesIn(d.dir, d.path(replacedDir), d.path(vaultDir))
	}
	return d.allBytes, d.copyBytes
}

func bytesIn(dir string, except ...string) (total int64) {
	_ = filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if paths.WithinAny(path, except...) {
			return fs.SkipDir
		}
		if err == nil && !e.IsDir() {
			if info, err := e.Info(); err == nil {
				total += info.Size()
			}
		}
		return nil
	})
	return total
}

// discardCopies deletes the copies that restores and rewinds made before a time, and adds them to a report.
func discardCopies(state string, before time.Time, report *api.Collected) (err error) {
	for _, name := range copyDirs {
		entries, _ := os.ReadDir(filepath.Join(state, name)) // most machines have none
		for _, e := range entries {
			path := filepath.Join(state, name, e.Name())
			if info, statErr := e.Info(); statErr == nil && info.ModTime().Before(before) {
				report.Objects, report.Bytes = append(report.Objects, path), report.Bytes+bytesIn(path)
				if !report.DryRun {
					err = errors.Join(err, os.RemoveAll(path))
				}
			}
		}
	}
	return err
}
