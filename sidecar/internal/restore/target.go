package restore

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/fault"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// intentFile is in the stage from a restore's first change to its last.
const intentFile = "intent.json"

// intent is what a rerun needs to know of the target as it was.
type intent struct {
	Snapshot string `json:"snapshot"`
	// Leftovers are the paths to remove, and Renewed the files that must look new, by directory.
	Leftovers map[api.Path][]api.Path `json:"leftovers"`
	Renewed   map[api.Path][]api.Path `json:"renewed"`
	// Secrets are the settings by which this machine signs in, by config file. Those under "" apply everywhere.
	Secrets map[api.Path][]gitops.Setting `json:"secrets"`
}

// target is the directories that a snapshot goes to, opened.
type target struct {
	Options
	manifest *snapshot.Manifest
	// roots has nil for each root that is not restored. Created are the directories made to hold them.
	roots   []*os.Root
	created []string
	// stage holds the downloads and the intent.
	stage *os.Root
	// spared are the absolute paths that are never written or removed.
	spared []string
	// earlier is the intent of a restore that did not finish, or nil.
	earlier  *intent
	warnings []string
}

// stageIn returns the directory in which a root's repositories are put together. It is inside the root, so that their
// packs need not be copied.
func stageIn(root *os.Root) string { return filepath.Join(root.Name(), snapshot.Unfinished) }

// openTarget returns a target that must be closed, even with an error. Unless reuse is set, it empties the stages.
func openTarget(m *snapshot.Manifest, options Options, reuse bool) (*target, error) {
	t := &target{Options: options, manifest: m, roots: make([]*os.Root, len(m.Roots)), spared: slices.Clone(options.Private)}
	for i, root := range m.Roots {
		path := t.Of(root)
		if path == "" {
			if t.Only == nil {
				t.warnings = append(t.warnings, fmt.Sprintf("the snapshot also holds %q, which was not restored: it is not set as home or in capture.extra_roots", root.Path))
			}
			continue
		}
		if slices.ContainsFunc(t.roots, func(other *os.Root) bool { return other != nil && other.Name() == path }) {
			return t, api.Errorf(api.CodeConfig, "two of the snapshot's roots would be restored to %q", path)
		}
		if err := t.openRoot(i, path); err != nil {
			return t, fmt.Errorf("prepare %q: %w", path, err)
		}
		t.spared = append(t.spared, path, stageIn(t.roots[i]), filepath.Join(path, "lost+found"))
	}
	if err := t.openStage(); err != nil {
		return t, err
	}
	if !reuse {
		if err := t.emptyStages(); err != nil {
			return t, err
		}
	}
	return t, t.checkRoom()
}

func (t *target) openRoot(i int, path string) (err error) {
	for dir := path; !exists(dir); dir = filepath.Dir(dir) {
		t.created = append(t.created, dir)
	}
	if err := os.MkdirAll(path, 0o755); err != nil {
		return err
	}
	if t.roots[i], err = os.OpenRoot(path); err != nil || t.Only != nil {
		return err
	}
	w, root := writer{}, t.roots[i]
	return errors.Join(w.makeDir(root, "."), w.makeDir(root, snapshot.Unfinished), root.Chmod(snapshot.Unfinished, 0o700))
}

func (t *target) openStage() (err error) {
	if t.Only == nil {
		t.stage, err = t.roots[0].OpenRoot(snapshot.Unfinished)
	} else if err = os.MkdirAll(t.Stage, 0o700); err == nil {
		t.stage, err = os.OpenRoot(t.Stage)
	}
	if err != nil {
		return err
	}
	if data, err := t.stage.ReadFile(intentFile); err == nil {
		if err := json.Unmarshal(data, &t.earlier); err != nil {
			return fmt.Errorf("read %q: %w", filepath.Join(t.stage.Name(), intentFile), err)
		}
	}
	return nil
}

// stagedRoots returns the roots that hold a stage.
func (t *target) stagedRoots() []*os.Root {
	return slices.DeleteFunc(slices.Clone(t.roots), func(root *os.Root) bool { return root == nil || t.Only != nil })
}

// emptyStages leaves only the intent.
func (t *target) emptyStages() (err error) {
	empty := func(root *os.Root, dir string) {
		entries, _ := fs.ReadDir(root.FS(), dir) // an earlier step may have removed it
		for _, e := range entries {
			if e.Name() != intentFile {
				err = errors.Join(err, root.RemoveAll(filepath.Join(dir, e.Name())))
			}
		}
	}
	if t.stage != nil {
		empty(t.stage, ".")
	}
	for _, root := range t.stagedRoots() {
		empty(root, snapshot.Unfinished)
	}
	return err
}

// checkRoom refuses a snapshot that could not fit even on an empty disk.
func (t *target) checkRoom() error {
	var disk unix.Statfs_t
	if unix.Statfs(t.Workspace, &disk) != nil || disk.Blocks == 0 {
		return nil
	}
	if _, top := t.manifest.Top(); uint64(max(top.Bytes, snapshot.StoredBytes(t.manifest.Payloads))) > disk.Blocks*uint64(disk.Bsize) {
		return api.Errorf(api.CodeDiskFull, "the snapshot is larger than the whole disk under %q", t.Workspace)
	}
	return nil
}

// takes reports whether a part is to be restored.
func (t *target) takes(r *snapshot.Repository, p snapshot.Part) bool {
	return t.roots[p.At.Root] != nil && (t.Only == nil || t.Only(r, p))
}

// dir returns where a part goes, or "".
func (t *target) dir(p snapshot.Part) string { return t.Path(t.manifest, p.At) }

// foreign reports whether a path beneath dir is, or lies in, something that is not dir's to restore.
func (t *target) foreign(path, dir string) bool { return withinInner(path, dir, t.spared) }

// withinInner reports whether a path is within one of the directories that are longer than dir.
func withinInner(path, dir string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(inner string) bool { return len(inner) > len(dir) && within(path, inner) })
}

// record is the point after which a restore can only go on.
func (t *target) record(next intent) error {
	fault.Point("restore.begun")
	data, err := json.Marshal(next)
	if err == nil {
		err = replaceFile(t.stage, intentFile, data, 0o600)
	}
	fault.Point("restore.intent")
	return err
}

// finish makes the restore durable, and only then says that it is done.
func (t *target) finish(result Result) error {
	err := t.emptyStages()
	for i, root := range t.roots {
		if root != nil && i > 0 && t.Only == nil { // the workspace's stage marks the restore as unfinished
			err = errors.Join(err, removeStage(root))
		}
		if root != nil {
			err = errors.Join(err, syncFileSystem(root.Name()))
		}
	}
	if err != nil {
		return err
	}
	if t.Done != nil {
		fault.Point("restore.synced")
		if err := t.Done(result); err != nil {
			return err
		}
	}
	fault.Point("restore.done")
	if t.Only != nil {
		return os.RemoveAll(t.Stage)
	}
	err = removeStage(t.roots[0])
	fault.Point("restore.over")
	return err
}

// removeStage also works in a root that was restored read-only.
func removeStage(root *os.Root) error {
	info, err := root.Stat(".")
	if err != nil {
		return err
	}
	if info.Mode()&0o700 == 0o700 {
		return root.RemoveAll(snapshot.Unfinished)
	}
	return errors.Join(root.Chmod(".", info.Mode()|0o700), root.RemoveAll(snapshot.Unfinished), root.Chmod(".", info.Mode()))
}

func syncFileSystem(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Syncfs(int(dir.Fd()))
}

// close removes the stages. Unless the restore has begun, that leaves the target as it was.
func (t *target) close() {
	_ = t.emptyStages()
	unfinished := exists(filepath.Join(t.Workspace, snapshot.Unfinished, intentFile))
	over := t.stage != nil && !exists(t.stage.Name())
	for i, root := range t.stagedRoots() {
		if !over && (i > 0 || !unfinished) {
			_ = removeStage(root) // if it stays, saves say so
		}
	}
	for _, root := range append(t.roots, t.stage) {
		if root != nil {
			_ = root.Close()
		}
	}
	if t.Only != nil {
		_ = os.Remove(t.Stage) // it stays while it holds an intent
	}
	slices.SortFunc(t.created, func(a, b string) int { return len(b) - len(a) })
	for _, dir := range t.created {
		if !over {
			_ = os.Remove(dir) // it stays if it is not empty
		}
	}
}
