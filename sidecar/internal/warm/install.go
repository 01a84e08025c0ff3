package warm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/fault"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/progress"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Install puts each cache in its place, once all the snapshot's files are in theirs. It returns those that are back,
// and all the warnings of the wake.
func (w *Wake) Install(ctx context.Context, sources Sources) (back []api.WarmCache, warnings []string) {
	w.showProgress(ctx)
	for _, rel := range slices.Sorted(maps.Keys(w.offers)) {
		locks := locksOf(rel, w.machine.readFile)
		for _, o := range w.offers[rel] {
			if o.from != api.CacheOwn && o.Locks != locks {
				continue // the prompt has the command that makes the right one
			}
			if real, _ := filepath.EvalSymlinks(o.volume); real != o.volume {
				o.volume = "" // the snapshot has put something else there
			}
			w.unpack(o)
			<-o.done
			if o.err == nil {
				o.err = w.install(o, sources)
			}
			if o.volume != "" {
				removeAll(filepath.Join(o.volume, volumeStage))
			}
			if o.err == nil {
				c := api.WarmCache{Path: o.Path, From: o.from, Changed: o.Changed, NeedsInstall: !w.machine.ready(o)}
				if c.NeedsInstall {
					c.Rebuild, _ = w.machine.isCache(rel, w.machine.path(rel))
				}
				back = append(back, c)
				break
			}
			w.refuse(rel, o.err)
			w.room += max(0, min(o.Bytes, w.machine.MaxSize-w.room))
		}
	}
	if w.Stop(); w.image != nil {
		w.image.describeCaches(func(rel string) string {
			rebuild, _ := w.machine.isCache(rel, w.machine.path(rel))
			return rebuild
		})
	}
	return back, w.warnings
}

func (w *Wake) showProgress(ctx context.Context) {
	step := api.Progress{Step: "unpack caches", Bytes: true}
	for _, offers := range w.offers {
		for _, o := range offers {
			if o.done != nil && !slices.Contains(w.chosen, o) {
				step.Total += o.DataBytes()
			}
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	step.Done = w.done
	if step.Done < step.Total {
		w.advance = progress.Step(ctx, step)
	}
}

// install moves an unpacked cache to its path.
func (w *Wake) install(o *offer, sources Sources) error {
	rel := string(o.Path)
	if err := errors.Join(o.lacks(), w.checkPlace(o)); err != nil {
		return err
	}
	if o.from == api.CacheShared && !holdsDependencies(rel, o.dir) {
		return errors.New("it is the output of a build")
	}
	entries, _ := os.ReadDir(o.dir)
	for _, entry := range entries {
		if o.from != api.CacheOwn && isBuildRecord(rel+"/"+entry.Name()) {
			removeAll(filepath.Join(o.dir, entry.Name()))
		}
	}
	if err := sources.Times.age(o); err != nil {
		return err
	}
	saved := sources.Beneath(rel)
	if err := graftAll(w.machine.path(rel), o.dir, w.machine.Workspace, saved); err != nil {
		return fmt.Errorf("add the snapshot's files to it: %w", err)
	}
	target, aside := w.machine.path(rel), o.dir+".old"
	if o.volume != "" {
		return fillVolume(o)
	}
	if !paths.Exists(target) {
		return os.Rename(o.dir, target)
	}
	if o.occupied {
		aside = filepath.Join(w.Replaced, "cache-"+snapshot.NewID(), rel)
	}
	err := os.MkdirAll(filepath.Dir(aside), 0o700)
	if err == nil {
		err = os.Rename(target, aside)
	}
	if err != nil {
		return fmt.Errorf("the one that is there cannot be moved away: %w", err)
	}
	fault.Point("warm.displaced") // the restore is still unfinished, so the snapshot's files there would come back
	if err := os.Rename(o.dir, target); err != nil {
		return errors.Join(err, os.Rename(aside, target))
	}
	if o.occupied {
		for _, file := range saved { // or an edit to one would change the copy too
			removeAll(filepath.Join(aside, file[len(rel):]))
		}
		w.warn("the session's cache %q replaced the one that was there, which is now in %q", rel, aside)
	}
	return nil
}

// fillVolume moves an unpacked cache up into its volume, in place of what an earlier try left there.
func fillVolume(o *offer) error {
	entries, err := os.ReadDir(o.dir)
	for _, entry := range entries {
		removeAll(filepath.Join(o.volume, entry.Name()))
		err = errors.Join(err, os.Rename(filepath.Join(o.dir, entry.Name()), filepath.Join(o.volume, entry.Name())))
	}
	volume, openErr := os.Open(o.volume)
	if openErr != nil {
		return openErr
	}
	return errors.Join(err, unix.Syncfs(int(volume.Fd())), volume.Close())
}

// checkPlace shows that the cache's path leads through no link, and that a save would take both the cache, and
// whatever it replaces, for a cache.
func (w *Wake) checkPlace(o *offer) error {
	rel := string(o.Path)
	target := w.machine.path(rel)
	if parent, _ := filepath.EvalSymlinks(filepath.Dir(target)); parent != filepath.Dir(target) {
		return errors.New("the directory above it is gone")
	}
	if _, ok := w.machine.isCache(rel, o.dir); !ok {
		return errors.New("the rules here do not take it for a cache")
	}
	info, err := os.Lstat(target)
	if err != nil {
		return nil
	}
	_, cache := w.machine.isCache(rel, target)
	leftOut := slices.ContainsFunc(w.Manifest.Skipped.Entries, func(s api.Skip) bool { return s.Path == o.Path && s.Reason == api.ReasonCache })
	if !info.IsDir() || !cache && (o.occupied || !leftOut && !vacant(target)) {
		return errors.New("something else is at its path")
	}
	return nil
}

// graftAll grafts all that is at and beneath some paths of the workspace, which lie in target.
func graftAll(target, cacheDir, workspace string, paths []string) error {
	for _, rel := range paths {
		err := filepath.WalkDir(filepath.Join(workspace, rel), func(file string, entry fs.DirEntry, err error) error {
			if err != nil || file == target {
				return err
			}
			return graft(file, entry, cacheDir, file[len(target)+1:])
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// graft links a file into an unpacked cache, in place of the cache's own, and leaves the directory's time as it was.
func graft(file string, entry fs.DirEntry, cacheDir, rel string) error {
	root, err := os.OpenRoot(cacheDir)
	if err != nil {
		return err
	}
	defer root.Close()
	if entry.IsDir() {
		return root.MkdirAll(rel, 0o777)
	}
	if err := root.MkdirAll(path.Dir(rel), 0o777); err != nil {
		return err
	}
	dir, err := root.Open(path.Dir(rel))
	if err != nil {
		return err
	}
	defer dir.Close()
	before, err := dir.Stat()
	if err != nil {
		return err
	}
	return errors.Join(root.RemoveAll(rel), unix.Linkat(unix.AT_FDCWD, file, int(dir.Fd()), path.Base(rel), 0),
		root.Chtimes(path.Dir(rel), time.Time{}, before.ModTime()))
}
