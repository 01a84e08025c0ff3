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

	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/restore/write"
	"github.com/tuck/tuck/sidecar/internal/save/database"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// applier carries out a plan.
type applier struct {
	*plan
	*disk
	to *mirror.Tree
	// edit returns the content of a file that must not come back byte for byte, or nil for any other.
	edit func(ctx context.Context, c change) ([]byte, error)
	// saved is when the save of the present began.
	saved time.Time
	// unwritten are the planned files that do not have their content yet, and written those that do.
	unwritten, written map[string]bool
}

// order sorts changes into the steps that leave each repository usable at every moment. First the files go that are removed
// outside Git's directories, which frees their room, and what stands in the way. Then the directories are made, and new files are
// written before changed ones. What is left over goes last.
func order(changes []change) (inTheWay, dirs, files, removed []change) {
	var changed []change
	replaced := ""
	for _, c := range changes {
		switch {
		case c.From != nil && c.To != nil && c.From.IsDir() != c.To.IsDir():
			inTheWay, replaced = append(inTheWay, c), c.Path
		case c.To == nil && (replaced != "" && paths.Within(c.Path, replaced) || !c.git && !c.From.IsDir() && c.From.Name != ".git"):
			inTheWay = append(inTheWay, c)
		case c.To == nil:
			removed = append(removed, c)
		}
		switch {
		case c.To == nil:
		case c.To.IsDir():
			dirs = append(dirs, c)
		case c.From == nil:
			files = append(files, c)
		default:
			changed = append(changed, c)
		}
	}
	slices.Reverse(inTheWay)
	slices.Reverse(removed)
	return inTheWay, dirs, append(files, changed...), removed
}

// apply makes the changes. Furnish runs once the directories are there, and before any file is written.
func (a *applier) apply(ctx context.Context, furnish func() error) error {
	inTheWay, dirs, files, removed := order(a.changes)
	a.unwritten, a.written = map[string]bool{}, map[string]bool{}
	for _, c := range files {
		a.unwritten[c.Path] = true
	}
	put := func(c change) error { return a.write(ctx, c) }
	remove := func(c change) error { return a.clear(ctx, c) }
	err := a.each(inTheWay, remove)
	for _, step := range []func() error{
		func() error { return a.each(dirs, a.setDir) }, furnish,
		func() error { return a.each(files, put) }, func() error { return a.each(removed, remove) },
	} {
		if err == nil {
			err = step()
		}
	}
	return err
}

// each goes on past a file that cannot be changed, unless it is Git's.
func (a *applier) each(changes []change, do func(change) error) error {
	for _, c := range changes {
		err := do(c)
		if errno, _ := errors.AsType[unix.Errno](err); !c.git && slices.Contains([]unix.Errno{unix.EBUSY, unix.EROFS, unix.EPERM, unix.EACCES}, errno) {
			a.keep(c.Path, "it cannot be changed: "+errno.Error())
			a.written[c.Path] = false
		} else if err != nil && !a.isKept(c.Path) {
			return fmt.Errorf("rewind %q: %w", c.Path, err)
		}
	}
	return nil
}

// clear removes what is at a path. A directory that holds what no snapshot does stays, and nothing takes its place.
func (a *applier) clear(ctx context.Context, c change) error {
	if c.From.IsGitDir() {
		return a.removeAll(c.Path)
	}
	if err := a.dropCompanions(ctx, c); err != nil {
		return err
	}
	gone, err := a.remove(c.Path)
	if !gone && err == nil && !c.From.IsDir() {
		err = unix.EBUSY
	} else if !gone && c.To != nil {
		a.keep(c.Path, "the directory that is there now holds what no snapshot does")
		delete(a.unwritten, c.Path)
	}
	return err
}

// dropCompanions goes before a database is replaced. The snapshot of the present has them, or a copy of all that they hold.
func (a *applier) dropCompanions(ctx context.Context, c change) error {
	if c.git || c.From == nil || c.From.Kind != 0 || !isDatabase(c.Path) {
		return nil
	}
	for _, companion := range database.Companions(c.Path) {
		wanted, err := a.to.Find(ctx, companion)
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
	if c.To.Part != nil {
		a.modes[c.Path] = snapshot.FileMode(c.To.Perm)
	}
	if !c.From.IsDir() {
		if err := a.makeDir(c.Path); err != nil {
			return err
		}
	}
	if root, name, err := a.locate(c.Path); err == nil && c.To.Entry != nil {
		write.Owner(root, name, c.To.Entry)
	}
	return nil
}

func (a *applier) write(ctx context.Context, c change) error {
	if !a.unwritten[c.Path] {
		return nil
	}
	defer func() { a.unwritten[c.Path], a.written[c.Path] = false, true }()
	if err := a.dropCompanions(ctx, c); err != nil {
		return err
	}
	mode := snapshot.FileMode(c.To.Perm)
	if c.To.Kind != 0 {
		objects, err := a.to.Reader(ctx, c.To.Part)
		if err != nil {
			return err
		}
		return a.put(c.Path, func(root *os.Root, temp string) error { return write.LinkOrPipe(objects, root, temp, c.To.Entry) })
	}
	if linked, err := a.link(ctx, c); linked || err != nil {
		return err
	}
	edited, err := a.edit(ctx, c)
	switch {
	case err != nil:
		return err
	case edited != nil:
		return a.putBytes(c.Path, mode, edited)
	}
	n := c.To
	fill := func(w io.Writer) error { return a.to.Copy(ctx, n, w) }
	err = a.put(c.Path, func(root *os.Root, temp string) error {
		_, err := write.File(root, temp, c.To.Entry, fill)
		return err
	})
	// A mounted file cannot be replaced, and a full disk may have no room for two versions. The undo holds this one.
	if !c.git && isFile(c.From) && (errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENOSPC) && c.From.Link == 0) {
		again := *n.Part
		n = &mirror.Node{Entry: n.Entry, Part: &again} // the first reading has used up the part's bytes
		return a.overwrite(c.Path, mode, fill)
	}
	return err
}

// link makes a file another name of one that is in place already, if the target has it so.
func (a *applier) link(ctx context.Context, c change) (linked bool, err error) {
	names, err := a.to.NamesOf(ctx, c.To)
	for _, other := range names {
		info, statErr := os.Lstat(other)
		if a.unwritten[other] || statErr != nil || info.Mode() != snapshot.FileMode(c.To.Perm) || !a.written[other] && !holds(other, info.Size(), c.To) {
			continue
		}
		if own, err := os.Lstat(c.Path); err == nil && os.SameFile(own, info) { // a rename would do nothing
			return true, nil
		}
		// Where the file system refuses a link, a copy has the same bytes.
		return a.put(c.Path, func(root *os.Root, temp string) error {
			otherRoot, name, err := a.locate(other)
			if err != nil || otherRoot != root {
				return unix.EXDEV
			}
			return root.Link(name, temp)
		}) == nil, nil
	}
	return false, err
}
