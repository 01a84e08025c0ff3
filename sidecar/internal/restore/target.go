package restore

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/fault"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/restore/write"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// intentFile is in the stage from a restore's first change to its last.
const intentFile = "intent.json"

// intent is what a rerun needs to know of the target as it was.
type intent struct {
	Snapshot string `json:"snapshot"`
	// Parts are the keys of those that it has begun to change.
	Parts []string `json:"parts,omitempty"`
	// Leftovers are the paths to remove, and Renewed the files that must look new, by directory.
	Leftovers map[api.Path][]api.Path `json:"leftovers"`
	Renewed   map[api.Path][]api.Path `json:"renewed"`
	// Created are the outermost paths that it makes where nothing was. A restore of another snapshot removes what that lacks of them.
	Created []api.Path `json:"created,omitempty"`
	// Secrets are the settings by which this machine signs in, by config file. Those under "" apply everywhere.
	Secrets map[api.Path][]gitops.Setting `json:"secrets"`
	// AgentSettings are this machine's own copies of the agents' files that were saved without their secrets.
	AgentSettings map[api.Path][]byte `json:"agent_settings,omitempty"`
	// Beside are the directories beside the workspace that were found vacant.
	Beside []api.Path `json:"beside,omitempty"`
}

// openRoot is a root directory. It may have been opened by another way than its path.
type openRoot struct {
	*os.Root
	path string
}

// Name returns the directory's path.
func (r *openRoot) Name() string { return r.path }

func open(path string, by func(string) (*os.Root, error)) (*openRoot, error) {
	if by == nil {
		by = os.OpenRoot
	}
	root, err := by(path)
	if err != nil {
		return nil, err
	}
	return &openRoot{root, path}, nil
}

// Begun returns the keys of the parts that a restore with a stage was changing when it was cut off.
func Begun(stage string) []string {
	var earlier intent
	if data, err := os.ReadFile(filepath.Join(stage, intentFile)); err != nil || json.Unmarshal(data, &earlier) != nil {
		return nil
	}
	return earlier.Parts
}

// resumes reports whether a restore that did not finish has been at work in a part's place, so that what stands there
// is no one's work.
func (t *target) resumes(p snapshot.Part) bool {
	return t.earlier != nil && (t.selection == nil || slices.Contains(t.earlier.Parts, p.Key))
}

// target is the directories that a snapshot goes to, opened.
type target struct {
	Options
	// selection is nil when the whole snapshot is restored.
	selection *Selection
	manifest  *snapshot.Manifest
	// roots has nil for each root that is not restored. Created are the directories made to hold them.
	roots   []*openRoot
	created []string
	// stage holds the downloads and the intent.
	stage *openRoot
	// spared are the absolute paths that are never written or removed.
	spared []string
	// earlier is the intent of a restore that did not finish, or nil.
	earlier *intent
	// refused says, by root, why a worktree cannot have its place beside the workspace.
	refused map[int]error
	// empty means that the whole workspace is restored, and has nothing in it.
	empty bool
}

// stageIn returns the directory in which a root's repositories are put together. It is inside the root, so that their
// packs need not be copied.
func stageIn(root *openRoot) string { return filepath.Join(root.Name(), snapshot.Unfinished) }

// openTarget returns a target that must be closed, even with an error. Unless reuse is set, it empties the stages.
func openTarget(m *snapshot.Manifest, options Options, selection *Selection, reuse bool) (*target, error) {
	t := &target{Options: options, selection: selection, manifest: m, roots: make([]*openRoot, len(m.Roots)), spared: slices.Clone(options.Private), refused: map[int]error{}}
	for i, root := range m.Roots {
		if t.Adjoins(root) {
			continue
		}
		if err := t.openRoot(i); err != nil {
			return t, err
		}
	}
	if err := t.openStage(); err != nil {
		return t, err
	}
	t.empty = selection == nil && t.earlier == nil && Vacant(t.Workspace)
	for i, root := range m.Roots { // these come last, since the intent has a say in them
		if t.Adjoins(root) && t.needs(i) {
			if err := t.openBeside(i); err != nil {
				t.refused[i] = err
			}
		}
	}
	if !reuse {
		return t, t.emptyStages()
	}
	return t, nil
}

// needs reports whether a root has a part that is wanted.
func (t *target) needs(root int) bool {
	return t.selection == nil || slices.ContainsFunc(t.manifest.PartsIn(root), t.selects)
}

// selects reports whether the part with a key is wanted.
func (t *target) selects(key string) bool {
	return t.selection == nil || slices.Contains(t.selection.Parts, key)
}

// open opens a root for writing.
func (t *target) open(path string) (*openRoot, error) {
	if t.selection == nil {
		return open(path, nil)
	}
	return open(path, t.selection.OpenRoot)
}

// openRoot makes and opens a root, if it has a place here and is needed.
func (t *target) openRoot(i int) error {
	path := t.Of(t.manifest.Roots[i])
	if path == "" {
		return nil
	}
	if slices.ContainsFunc(t.roots, func(other *openRoot) bool { return other != nil && other.Name() == path }) {
		return api.Errorf(api.CodeConfig, "two of the snapshot's roots would be restored to %q", path)
	}
	t.spared = append(t.spared, path, filepath.Join(path, snapshot.Unfinished), filepath.Join(path, snapshot.Layers), filepath.Join(path, "lost+found"))
	if !t.needs(i) || slices.Contains(t.Surviving, path) {
		return nil
	}
	for dir := path; !paths.Exists(dir); dir = filepath.Dir(dir) {
		t.created = append(t.created, dir)
	}
	err := os.MkdirAll(path, 0o755)
	var root *openRoot
	if err == nil {
		root, err = t.open(path)
	}
	if w := (writer{}); err == nil && t.selection == nil {
		if err = errors.Join(w.makeDir(root, "."), w.makeDir(root, snapshot.Unfinished), root.Chmod(snapshot.Unfinished, 0o700)); err != nil {
			err = errors.Join(err, root.Close())
		}
	}
	if err != nil {
		return fmt.Errorf("prepare %q: %w", path, err)
	}
	t.roots[i] = root
	return nil
}

func (t *target) openStage() (err error) {
	if t.selection == nil {
		t.stage = &openRoot{path: stageIn(t.roots[0])}
		if t.stage.Root, err = t.roots[0].OpenRoot(snapshot.Unfinished); err != nil {
			t.stage = nil
		}
	} else if err = os.MkdirAll(t.selection.Stage, 0o700); err == nil {
		t.stage, err = open(t.selection.Stage, nil)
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

// reopen follows a mount on the workspace, or the end of one.
func (t *target) reopen() error {
	for _, root := range append(slices.Clone(t.roots), t.stage) {
		if root != nil && paths.Within(root.Name(), t.Workspace) {
			now, err := os.OpenRoot(root.Name())
			if err != nil {
				return err
			}
			_, root.Root = root.Close(), now
		}
	}
	return nil
}

// stagedRoots returns the roots that hold a stage.
func (t *target) stagedRoots() []*openRoot {
	return slices.DeleteFunc(slices.Clone(t.roots), func(root *openRoot) bool { return root == nil || t.selection != nil })
}

// emptyStages leaves only the intent.
func (t *target) emptyStages() (err error) {
	empty := func(root *openRoot, dir string) {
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

// diskSize returns the size of the disk under the workspace, or the largest number if that is not known.
func (t *target) diskSize() int64 {
	var disk unix.Statfs_t
	if unix.Statfs(t.Workspace, &disk) != nil || disk.Blocks == 0 {
		return math.MaxInt64
	}
	return int64(min(disk.Blocks, math.MaxInt64/uint64(disk.Bsize))) * int64(disk.Bsize) //nolint:unconvert // it is narrower on some processors
}

func (t *target) tooLarge() error {
	return api.Errorf(api.CodeDiskFull, "the snapshot is larger than the whole disk under %q", t.Workspace)
}

// takes reports whether a part is to be restored.
func (t *target) takes(p snapshot.Part) bool {
	return t.roots[p.At.Root] != nil && t.selects(p.Key)
}

// dir returns where a part goes, or "".
func (t *target) dir(p snapshot.Part) string {
	if t.refused[p.At.Root] != nil {
		return ""
	}
	return t.Path(t.manifest, p.At)
}

// foreign reports whether a path beneath dir is, or lies in, something that is not dir's to restore.
func (t *target) foreign(path, dir string) bool { return withinInner(path, dir, t.spared) }

// withinInner reports whether a path is within one of the directories that are longer than dir.
func withinInner(path, dir string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(inner string) bool { return len(inner) > len(dir) && paths.Within(path, inner) })
}

// record is the point after which a restore can only go on.
func (t *target) record(next intent) error {
	fault.Point("restore.begun")
	data, err := json.Marshal(next)
	if err == nil {
		err = write.Bytes(t.stage.Root, intentFile, data, 0o600)
	}
	fault.Point("restore.intent")
	return err
}

// sync makes the changes durable.
func (t *target) sync() error {
	err := t.emptyStages()
	for i, root := range t.roots {
		if root != nil && i > 0 && t.selection == nil { // the workspace's stage marks the restore as unfinished
			err = errors.Join(err, removeStage(root))
		}
		if root != nil {
			err = errors.Join(err, syncFileSystem(root.Name()))
		}
	}
	fault.Point("restore.synced")
	return err
}

// finish says that the restore is done.
func (t *target) finish() error {
	fault.Point("restore.done")
	if t.selection != nil {
		return os.RemoveAll(t.selection.Stage)
	}
	err := removeStage(t.roots[0])
	fault.Point("restore.over")
	return err
}

// removeStage also works in a root that was restored read-only.
func removeStage(root *openRoot) error {
	info, err := root.Stat(".")
	if err != nil {
		return err
	}
	if info.Mode()&0o700 == 0o700 {
		return root.RemoveAll(snapshot.Unfinished)
	}
	return errors.Join(root.Chmod(".", info.Mode()|0o700), root.RemoveAll(snapshot.Unfinished), root.Chmod(".", info.Mode()))
}

// close removes the stages. Unless the restore has begun, that leaves the target as it was.
func (t *target) close() {
	_ = t.emptyStages()
	unfinished := paths.Exists(filepath.Join(t.Workspace, snapshot.Unfinished, intentFile))
	over := t.stage != nil && !paths.Exists(t.stage.Name())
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
	if t.selection != nil {
		_ = os.Remove(t.selection.Stage) // it stays while it holds an intent
	}
	slices.SortFunc(t.created, func(a, b string) int { return len(b) - len(a) })
	for _, dir := range t.created {
		if !over {
			_ = os.Remove(dir) // it stays if it is not empty
		}
	}
}
