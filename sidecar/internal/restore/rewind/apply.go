package rewind

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/restore"
	"github.com/tuck/tuck/sidecar/internal/save/database"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// applier carries out a plan.
type applier struct {
	*plan
	*disk
	to *side
	// edit returns the content of a file that must not come back byte for byte, or nil for any other.
	edit func(ctx context.Context, c change) ([]byte, error)
	// saved is when the save of the present began.
	saved time.Time
	// unwritten are the planned files that do not have their content yet, and written those that do.
	unwritten, written map[string]bool
}

// apply makes the changes, in an order that leaves each repository usable at every step: the directories, then what
// furnish adds to them, then new files, then changed ones, and last what goes away.
func (a *applier) apply(ctx context.Context, furnish func() error) error {
	a.unwritten, a.written = map[string]bool{}, map[string]bool{}
	var inTheWay, dirs, added, changed, removed []change
	replaced := ""
	for _, c := range a.changes {
		switch {
		case c.from != nil && c.to != nil && c.from.isDir() != c.to.isDir():
			inTheWay, replaced = append(inTheWay, c), c.path
		case c.to == nil && replaced != "" && paths.Within(c.path, replaced):
			inTheWay = append(inTheWay, c)
		case c.to == nil:
			removed = append(removed, c)
		}
		switch {
		case c.to == nil:
		case c.to.isDir():
			dirs = append(dirs, c)
		case c.from == nil:
			added, a.unwritten[c.path] = append(added, c), true
		default:
			changed, a.unwritten[c.path] = append(changed, c), true
		}
	}
	slices.Reverse(inTheWay)
	slices.Reverse(removed)
	write := func(c change) error { return a.write(ctx, c) }
	remove := func(c change) error { return a.clear(ctx, c) }
	err := each(inTheWay, remove)
	for _, step := range []func() error{
		func() error { return each(dirs, a.setDir) }, furnish,
		func() error { return each(added, write) }, func() error { return each(changed, write) }, func() error { return each(removed, remove) },
	} {
		if err == nil {
			err = step()
		}
	}
	return err
}

func each(changes []change, do func(change) error) error {
	for _, c := range changes {
		if err := do(c); err != nil {
			return fmt.Errorf("rewind %q: %w", c.path, err)
		}
	}
	return nil
}

// clear removes what is at a path. A directory that holds what no snapshot does stays, and nothing takes its place.
func (a *applier) clear(ctx context.Context, c change) error {
	if c.from.isGitDir() {
		return a.removeAll(c.path)
	}
	if err := a.dropCompanions(ctx, c); err != nil {
		return err
	}
	gone, err := a.remove(c.path)
	if !gone && c.to != nil {
		a.kept = append(a.kept, c.path)
		delete(a.unwritten, c.path)
	}
	return err
}

// dropCompanions goes before a database is replaced. The snapshot of the present has them, or a copy of all that they hold.
func (a *applier) dropCompanions(ctx context.Context, c change) error {
	if c.git || c.from == nil || c.from.Kind != 0 || !isDatabase(c.path) {
		return nil
	}
	for _, companion := range database.Companions(c.path) {
		wanted, err := a.to.find(ctx, companion)
		if err == nil && wanted == nil {
			_, err = a.remove(companion)
		}
		if err != nil && !errors.Is(err, unix.ENAMETOOLONG) {
			return err
		}
	}
	return nil
}

func (a *applier) setDir(c change) error {
	if c.to.part != nil {
		a.modes[c.path] = snapshot.FileMode(c.to.Perm)
	}
	if !c.from.isDir() {
		if err := a.makeDir(c.path); err != nil {
			return err
		}
	}
	if root, name, err := a.locate(c.path); err == nil && c.to.Entry != nil {
		restore.SetOwner(root, name, c.to.Entry)
	}
	return nil
}

func (a *applier) write(ctx context.Context, c change) error {
	if !a.unwritten[c.path] {
		return nil
	}
	defer func() { a.unwritten[c.path], a.written[c.path] = false, true }()
	if err := a.dropCompanions(ctx, c); err != nil {
		return err
	}
	mode := snapshot.FileMode(c.to.Perm)
	if c.to.Kind != 0 {
		objects, err := a.to.reader(ctx, c.to.part)
		if err != nil {
			return err
		}
		return a.put(c.path, func(root *os.Root, temp string) error { return restore.MakeLinkOrPipe(objects, root, temp, c.to.Entry) })
	}
	if linked, err := a.link(ctx, c); linked || err != nil {
		return err
	}
	edited, err := a.edit(ctx, c)
	switch {
	case err != nil:
		return err
	case edited != nil:
		return a.putBytes(c.path, mode, edited)
	}
	return a.putFile(c.path, c.to.Entry, func(f *os.File) error {
		return restore.WriteSparse(f, func(w io.Writer) error { return a.to.copy(ctx, c.to, w) })
	})
}

// link makes a file another name of one that is in place already, if the target has it so.
func (a *applier) link(ctx context.Context, c change) (linked bool, err error) {
	names, err := a.to.namesOf(ctx, c.to)
	for _, other := range names {
		info, statErr := os.Lstat(other)
		if a.unwritten[other] || statErr != nil || info.Mode() != snapshot.FileMode(c.to.Perm) || !a.written[other] && !holds(other, info.Size(), c.to) {
			continue
		}
		if own, err := os.Lstat(c.path); err == nil && os.SameFile(own, info) { // a rename would do nothing
			return true, nil
		}
		// Where the file system refuses a link, a copy has the same bytes.
		return a.put(c.path, func(root *os.Root, temp string) error {
			otherRoot, name, err := a.locate(other)
			if err != nil || otherRoot != root {
				return unix.EXDEV
			}
			return root.Link(name, temp)
		}) == nil, nil
	}
	return false, err
}
