package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// A machine is one VM and the world around it, in a scratch directory. Its processes see no Git or tuck settings
// but its own.
type machine struct {
	t      tester
	binary string
	root   string

	// These die with the VM.
	workspace, home, state, socket string
	// These outlive it.
	origin, store string

	env      []string
	sidecars []*sidecarProcess
}

const testGitConfig = `[user]
	name = Agent
	email = agent@example.invalid
[init]
	defaultBranch = main
[protocol "file"]
	allow = always
[gc]
	auto = 0
[maintenance]
	auto = false
[advice]
	detachedHead = false
[uploadpack]
	allowFilter = true
`

// seedWorkspace makes the workspace a clean clone of its origin. Three commits on main hold README, app/main.go,
// app/util.go and docs/guide.md.
const seedWorkspace = `
	git init -q "$W"; cd "$W"; mkdir app docs
	echo draft >README; commit 'Start'
	echo 'package main' >app/main.go; echo 'package util' >app/util.go; commit 'Add the app'
	echo readme >README; echo guide >docs/guide.md; commit 'Add the guide'
	publish`

// newMachine returns a machine with seedWorkspace's workspace and origin.
func newMachine(t tester) *machine {
	t.Helper()
	m := newEmptyMachine(t)
	m.sh(seedWorkspace)
	return m
}

// newEmptyMachine returns a machine with an empty home, and neither workspace nor origin.
func newEmptyMachine(t tester) *machine {
	t.Helper()
	build := faultsBinary
	if _, timed := t.(*testing.B); timed {
		build = plainBinary
	}
	binary, err := build()
	must(t, err)
	// Not t.TempDir: a socket's path must be short.
	root, err := os.MkdirTemp("", "e2e")
	must(t, err)
	root, err = filepath.EvalSymlinks(root)
	must(t, err)
	m := &machine{t: t, binary: binary, root: root}
	t.Cleanup(func() {
		m.cutPower()
		m.remove(root)
	})
	m.origin, m.store, m.socket = m.path("origin.git"), m.path("store"), m.path("sock")
	m.env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return slices.ContainsFunc([]string{"GIT_", "TUCK_", "XDG_", "AWS_", "NOTIFY_SOCKET=", "JOURNAL_STREAM="},
			func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
	})
	m.env = append(m.env,
		"ROOT="+root, "ORIGIN="+m.origin, "LC_ALL=C",
		"PATH="+filepath.Dir(binary)+":"+os.Getenv("PATH"), "TUCK="+binary,
		"GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL="+m.path("gitconfig"), "GIT_CEILING_DIRECTORIES="+root,
		"GIT_EDITOR=true", "GIT_TERMINAL_PROMPT=0",
		"GIT_SSH_COMMAND=false", // Git takes an unknown shorthand for a host, and tests stay on this machine
		"TUCK_SESSION=test", "TUCK_STORE="+m.store, "TUCK_SOCKET="+m.socket, "TUCK_CONFIG="+m.path("tuck.toml"))
	m.setWorkspace(m.path("work"))
	m.setHome(m.path("home"))
	m.setState(m.path("state"))
	m.configure("")
	must(t, os.WriteFile(m.path("gitconfig"), []byte(testGitConfig), 0o644))
	must(t, os.Chmod(root, 0o755))
	return m
}

// another returns a second VM of the same session: the same origin, store, configuration and variables, an empty
// home, no workspace and no state.
func (m *machine) another() *machine {
	m.t.Helper()
	next := newEmptyMachine(m.t)
	next.origin, next.store = m.origin, m.store
	own := []string{"ROOT", "W", "HOME", "GIT_CEILING_DIRECTORIES",
		"TUCK_WORKSPACE", "TUCK_HOME", "TUCK_STATE", "TUCK_SOCKET", "TUCK_CONFIG"}
	for _, entry := range m.env {
		if name, value, _ := strings.Cut(entry, "="); !slices.Contains(own, name) {
			next.setenv(name, value)
		}
	}
	config, err := os.ReadFile(m.path("tuck.toml"))
	must(m.t, err)
	next.configure(string(config))
	return next
}

// path names a file in the scratch directory, which scripts know as $ROOT.
func (m *machine) path(elem ...string) string {
	return filepath.Join(append([]string{m.root}, elem...)...)
}

// setenv sets a variable for every process started from now on.
func (m *machine) setenv(name, value string) {
	m.unsetenv(name)
	m.env = append(m.env, name+"="+value)
}

func (m *machine) unsetenv(name string) {
	m.env = slices.DeleteFunc(slices.Clone(m.env), func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
}

func (m *machine) setWorkspace(dir string) {
	m.workspace = dir
	m.setenv("W", dir)
	m.setenv("TUCK_WORKSPACE", dir)
}

func (m *machine) setHome(dir string) {
	m.home = dir
	m.setenv("HOME", dir)
	m.setenv("TUCK_HOME", dir)
	must(m.t, os.MkdirAll(dir, 0o755))
}

func (m *machine) setState(dir string) {
	m.state = dir
	m.setenv("TUCK_STATE", dir)
}

// setStore takes a directory or an s3:// URL.
func (m *machine) setStore(store string) {
	m.store = store
	m.setenv("TUCK_STORE", store)
}

// configure replaces the machine's tuck.toml.
func (m *machine) configure(toml string) {
	m.t.Helper()
	must(m.t, os.WriteFile(m.path("tuck.toml"), []byte(toml), 0o644))
}

// destroy is the loss of the VM: sidecars die with no last save, and only an empty home is left.
func (m *machine) destroy() {
	m.t.Helper()
	m.cutPower()
	for _, dir := range []string{m.workspace, m.home, m.state, m.socket} {
		m.remove(dir)
	}
	must(m.t, os.Mkdir(m.home, 0o755))
}

// remove deletes a tree, read-only directories included.
func (m *machine) remove(top string) {
	m.t.Helper()
	if os.RemoveAll(top) == nil {
		return
	}
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	must(m.t, os.RemoveAll(top))
}

// mountTmpfs puts a file system of the given size, such as "2m", on dir until the test ends.
func (m *machine) mountTmpfs(dir, size string) {
	m.t.Helper()
	must(m.t, os.MkdirAll(dir, 0o755))
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "mode=755,size="+size); err != nil {
		skipOrFail(m.t, "needs to mount a tmpfs: %v", err)
	}
	m.t.Cleanup(func() {
		m.cutPower()
		_ = syscall.Unmount(dir, syscall.MNT_DETACH)
	})
}

// storeFiles returns the size of each file in the directory store, by its path there.
func (m *machine) storeFiles() map[string]int64 {
	m.t.Helper()
	sizes := map[string]int64{}
	_ = filepath.WalkDir(m.store, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil {
				sizes[strings.TrimPrefix(path, m.store+"/")] = info.Size()
			}
		}
		return nil
	})
	return sizes
}

func (m *machine) storeBytes() (total int64) {
	for _, size := range m.storeFiles() {
		total += size
	}
	return total
}
