package gitops

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// readPointer returns the real path that a one-line file names, relative to the file's directory.
func readPointer(file, prefix string) (string, bool) {
	f, err := os.OpenFile(file, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", false
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, 8192))
	target, found := strings.CutPrefix(strings.TrimRight(string(data), "\r\n"), prefix)
	if err != nil || !found {
		return "", false
	}
	if !filepath.IsAbs(target) {
		target = filepath.Dir(file) + "/" + target
	}
	target, err = filepath.EvalSymlinks(target)
	return target, err == nil
}

// GitDirOf returns the real path of the Git directory of the worktree whose top is dir.
func GitDirOf(dir string) (string, bool) {
	dotGit := filepath.Join(dir, ".git")
	gitDir, ok := readPointer(dotGit, "gitdir: ")
	if !ok {
		gitDir, _ = filepath.EvalSymlinks(dotGit)
	}
	return gitDir, gitDir != "" && IsGitDir(gitDir)
}

// CommonDir returns the directory that holds gitDir's objects and shared refs.
func CommonDir(gitDir string) string {
	if common, ok := readPointer(filepath.Join(gitDir, "commondir"), ""); ok {
		return common
	}
	return gitDir
}

// LinkedWorktree returns the worktree that a linked worktree's Git directory belongs to, if it still exists.
func LinkedWorktree(gitDir string) (string, bool) {
	dotGit, ok := readPointer(filepath.Join(gitDir, "gitdir"), "")
	return filepath.Dir(dotGit), ok
}

// IsGitDir reports whether dir has the shape of a Git directory.
func IsGitDir(dir string) bool {
	if _, err := os.Lstat(filepath.Join(dir, "HEAD")); err != nil {
		return false
	}
	common := CommonDir(dir)
	return isDir(filepath.Join(common, "objects")) && isDir(filepath.Join(common, "refs"))
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func firstSegment(path string) string {
	first, _, _ := strings.Cut(path, "/")
	return first
}

// HandoffDir, in a Git directory, is where git-remote-tuck keeps what it has downloaded.
const HandoffDir = "tuck-remotes"

// Transient reports whether a path in a Git directory is not to be copied: the objects and the index, which are
// recorded by other means, and what belongs to running processes.
func Transient(path string) bool {
	first := firstSegment(path)
	switch first {
	case "objects", "index", "gc.pid", "gc.log", "fsmonitor--daemon", "fsmonitor--daemon.ipc", "packed-refs.new", HandoffDir:
		return true
	case "lfs":
		return path != "lfs" && !within(path, "lfs/objects")
	}
	return strings.HasSuffix(path, ".lock") && first != "hooks" ||
		strings.HasPrefix(path, "sharedindex") || strings.HasPrefix(path, "shallow_")
}

// Reads reports whether Git opens a path in a Git directory just to tell its config, refs or index.
func Reads(path string) bool {
	return slices.Contains([]string{"HEAD", "config", "config.worktree", "index", "packed-refs", "shallow", "refs", "reftable", "info"}, firstSegment(path))
}

func within(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

// PerWorktree reports whether a path in a common directory belongs to the main worktree alone.
func PerWorktree(path string) bool {
	own := []string{
		"logs/HEAD", "info/sparse-checkout", "config.worktree", "refs/bisect", "refs/worktree", "refs/rewritten",
		"logs/refs/bisect", "logs/refs/worktree", "logs/refs/rewritten", "rebase-merge", "rebase-apply", "sequencer",
	}
	return slices.ContainsFunc(own, func(dir string) bool { return within(path, dir) }) ||
		!strings.Contains(path, "/") && path == strings.ToUpper(path)
}

// Operation names what Git is in the middle of, or returns "". Refs are the worktree's.
func Operation(gitDir string, refs []Ref) string {
	for _, op := range []struct{ sign, name string }{
		{"rebase-apply/applying", "am"}, {"rebase-apply", "rebase"}, {"rebase-merge", "rebase"}, {"MERGE_HEAD", "merge"},
		{"CHERRY_PICK_HEAD", "cherry-pick"}, {"REVERT_HEAD", "revert"}, {"sequencer", "cherry-pick or revert"},
		{"BISECT_LOG", "bisect"}, {"NOTES_MERGE_WORKTREE", "notes merge"},
	} {
		_, err := os.Lstat(filepath.Join(gitDir, op.sign))
		if err == nil || slices.ContainsFunc(refs, func(r Ref) bool { return r.Name == op.sign }) {
			return op.name
		}
	}
	return ""
}
