package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/tuck/tuck/sidecar/api"
)

// directory keeps each object as a file. A write goes to KEY.tmp-RANDOM first, which a killed writer leaves behind.
type directory struct {
	root  string
	stall time.Duration
	// mode is that of new directories. Files have it without the execute bits.
	mode fs.FileMode
}

func (d *directory) path(key string) string { return filepath.Join(d.root, key) }

func (d *directory) Put(ctx context.Context, key string, body io.ReaderAt, size int64) (string, error) {
	version, err := d.write(ctx, key, io.NewSectionReader(body, 0, size), os.Rename)
	return version, d.explain("write", key, err)
}

func (d *directory) Swap(ctx context.Context, key string, data []byte, old string) (string, error) {
	install := installNew
	if old != "" {
		install = func(temp, path string) error { return d.installOver(ctx, temp, path, old) }
	}
	version, err := d.write(ctx, key, io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), install)
	return version, d.explain("write", key, err)
}

func (d *directory) Get(ctx context.Context, key string) (io.ReadCloser, Object, error) {
	if err := checkCall(ctx, key); err != nil {
		return nil, Object{}, d.explain("read", key, err)
	}
	file, info, err := openRegular(d.path(key), os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		err = ErrNotFound
	}
	if err != nil {
		return nil, Object{}, d.explain("read", key, err)
	}
	return file, describeFile(key, info), nil
}

func (d *directory) List(ctx context.Context, prefix string) ([]Object, error) {
	if err := checkCall(ctx, strings.TrimSuffix(prefix, "/")); err != nil {
		return nil, d.explain("list", prefix, err)
	}
	var objects []Object
	err := fs.WalkDir(os.DirFS(d.root), strings.TrimSuffix(prefix, "/"), func(key string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && !validKey(key) {
			return fs.SkipDir
		}
		if err == nil && validKey(key) && entry.Type().IsRegular() && strings.HasPrefix(key, prefix) {
			var info fs.FileInfo
			if info, err = entry.Info(); err == nil {
				objects = append(objects, describeFile(key, info))
			}
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return ctx.Err()
	})
	if err != nil {
		return nil, d.explain("list", prefix, err)
	}
	return objects, nil
}

func (d *directory) Dirs(ctx context.Context) ([]string, error) {
	entries, err := os.ReadDir(d.root)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, d.explain("list", "/", err)
	}
	var names []string
	for _, entry := range entries {
		if entry.IsDir() && validKey(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names, d.explain("list", "/", ctx.Err())
}

// Delete syncs nothing: an object that a crash brings back is only litter, and the next cleanup takes it.
func (d *directory) Delete(ctx context.Context, keys ...string) error {
	for _, key := range keys {
		err := checkCall(ctx, key)
		if err == nil {
			err = syscall.Unlink(d.path(key))
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return d.explain("delete", key, err)
		}
		for dir := filepath.Dir(key); dir != "." && syscall.Rmdir(d.path(dir)) == nil; {
			dir = filepath.Dir(dir)
		}
	}
	return nil
}

// Abort has nothing to do, since List shows what a killed write leaves.
func (d *directory) Abort(context.Context, string) error { return nil }

// openRegular does not hang on a pipe that was left in an object's place.
func openRegular(path string, flag int) (*os.File, fs.FileInfo, error) {
	file, err := os.OpenFile(path, flag|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New("not a regular file")
	}
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

// describeFile makes a version without reading the file. The change time catches an edit that hides its mtime.
func describeFile(key string, info fs.FileInfo) Object {
	stat := info.Sys().(*syscall.Stat_t)
	version := fmt.Sprintf("%x-%x-%x-%x", stat.Ino, stat.Size, info.ModTime().UnixNano(), changeTime(stat))
	return Object{Key: key, Size: info.Size(), Version: version, Modified: info.ModTime()}
}

func (d *directory) explain(action, key string, err error) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("%s %q in the store %q: %w", action, key, d.root, err)
	switch {
	case errors.Is(err, ErrNotFound), errors.Is(err, ErrConflict):
		return err
	case errors.Is(err, errStalled):
		return api.Errorf(api.CodeStoreStalled, "%w", err).WithHint("look for a stopped tuck process that holds the file's lock")
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return api.Errorf(api.CodeStoreDenied, "%w", err).WithHint("let the workspace's owner read and write the store, or name another with --store")
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return api.Errorf(api.CodeDiskFull, "%w", err).WithHint("free space on the store's file system, or lower retention.keep")
	}
	return api.Errorf(api.CodeStoreUnavailable, "%w", err).WithHint("check that the store is a directory on a working file system")
}

// Tidy removes a directory that has no object left, which its owner may not be allowed to do. A bucket has none.
func Tidy(s Store, dir string) {
	if d, local := s.(*directory); local {
		_ = syscall.Rmdir(d.path(dir)) // it fails if there is anything in it
	}
}
