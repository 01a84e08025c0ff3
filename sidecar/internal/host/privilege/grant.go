package privilege

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/tuck/tuck/sidecar/internal/host/config"
)

// MakeDirs is [os.MkdirAll] for root. It fails rather than pass through anything that another user made meanwhile, as
// one can in /tmp.
func MakeDirs(dir string, mode fs.FileMode) error {
	if parent := filepath.Dir(dir); parent != dir {
		if err := MakeDirs(parent, 0o755); err != nil {
			return err
		}
	}
	err := os.Mkdir(dir, mode)
	if err == nil {
		return os.Chmod(dir, mode) // whatever the umask, the owner must get through
	}
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	if !config.RootsAlone(dir) {
		return fmt.Errorf("another user can change %q", dir)
	}
	return nil
}

// Grant gives the owner a directory that only root could make, if it is missing or empty. One that holds a file named
// marker is tuck's own, and is handed over with all that is in it. Any other is left as it is, and so is every path that
// another user could have redirected: the owner then makes it, or is told why not.
//
// Dir must be as the operator wrote it, with its links.
func Grant(owner *config.Owner, dir string, mode fs.FileMode, marker string) error {
	if !config.RootsAlone(dir) {
		return nil
	}
	if err := grant(owner, dir, mode, marker); err != nil {
		return fmt.Errorf("give %q to the user %q: %w", dir, owner.Name, err)
	}
	return nil
}

func grant(owner *config.Owner, dir string, mode fs.FileMode, marker string) error {
	if err := MakeDirs(dir, mode); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if info, err := root.Stat("."); err != nil || info.Mode()&fs.ModeSticky != 0 {
		return err // a directory that everyone shares is given to no one
	}
	entries, err := fs.ReadDir(root.FS(), ".")
	if err != nil {
		return err
	}
	marked := slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == marker })
	if len(entries) > 0 && !marked {
		return nil
	}
	var paths []string
	err = fs.WalkDir(root.FS(), ".", func(path string, _ fs.DirEntry, err error) error {
		paths = append(paths, path)
		return err
	})
	if err != nil {
		return err
	}
	// Children go before their parents, so the owner can rearrange nothing that is yet to be visited.
	for _, path := range slices.Backward(paths) {
		if err := root.Lchown(path, owner.UID, owner.GID); err != nil {
			return err
		}
	}
	return nil
}
