package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// Owner is the user for whom root acts.
type Owner struct {
	// Name is the number, and Home is empty, for a user that the system has no record of.
	Name, Home string
	UID, GID   int
}

func (l *loader) findNamedOwner() error {
	if l.User == "" || os.Geteuid() != 0 {
		return nil
	}
	owner, err := lookUpUser(l.User)
	if err != nil {
		return l.errorf("user", "%w", err)
	}
	if owner.UID != 0 {
		l.Owner = owner
	}
	return nil
}

func (l *loader) findWorkspaceOwner() error {
	if l.User != "" || l.Workspace == "" || os.Geteuid() != 0 {
		return nil
	}
	stat := nearestStatus(l.Workspace)
	if stat.Uid == 0 {
		return nil
	}
	owner, err := lookUpUser(strconv.Itoa(int(stat.Uid)))
	if err != nil {
		return l.errorf("workspace", "%w", err)
	}
	l.Owner = owner
	return nil
}

// lookUpUser takes a name or a number. A number with no record, as is common in containers, is its own group.
func lookUpUser(name string) (*Owner, error) {
	if number, err := strconv.ParseUint(name, 10, 31); err == nil {
		record, err := user.LookupId(name)
		if err != nil {
			return &Owner{Name: name, UID: int(number), GID: int(number)}, nil
		}
		return ownerOf(record)
	}
	record, err := user.Lookup(name)
	if err != nil {
		return nil, fmt.Errorf("look up %q: %w", name, err)
	}
	return ownerOf(record)
}

func ownerOf(record *user.User) (*Owner, error) {
	owner := &Owner{Name: record.Username, Home: record.HomeDir}
	if _, err := fmt.Sscan(record.Uid+" "+record.Gid, &owner.UID, &owner.GID); err != nil {
		return nil, fmt.Errorf("read the ids of %q: %w", record.Username, err)
	}
	return owner, nil
}

func (c *Config) userHome() string {
	if c.Owner != nil {
		return c.Owner.Home
	}
	return ownHome()
}

// ownHome also works in a system service, where HOME is unset.
func ownHome() string {
	if home := os.Getenv("HOME"); home != "" {
		return home
	}
	if record, err := user.Current(); err == nil {
		return record.HomeDir
	}
	return ""
}

// RootsAlone says whether only root can change where an absolute path leads: all that exists of it, links and their
// targets included, is root's, and nobody else can replace any part.
func RootsAlone(path string) bool {
	const maxLinks = 40 // as in the kernel
	at, rest := "/", strings.Split(path, "/")
	for links := 0; len(rest) > 0; {
		next := filepath.Join(at, rest[0])
		rest = rest[1:]
		info, err := os.Lstat(next)
		if err != nil {
			return errors.Is(err, fs.ErrNotExist)
		}
		if !ownedByRoot(info) {
			return false
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			if info.Mode()&0o022 != 0 && info.Mode()&fs.ModeSticky == 0 {
				return false
			}
			at = next
			continue
		}
		target, err := os.Readlink(next)
		if links++; err != nil || links > maxLinks {
			return false
		}
		if filepath.IsAbs(target) {
			at = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return true
}

func ownedByRoot(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && stat.Uid == 0
}
