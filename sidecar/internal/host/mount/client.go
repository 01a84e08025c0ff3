package mount

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Options are all that a helper is told. They are sent while the sender is still root.
type Options struct {
	Workspace api.Path
	// Owner is the user that the workspace must belong to, unless it is 0.
	Owner int
	// Filler is for the filler, which gets Env too.
	Filler []byte
	Env    []string `json:"-"`
	// Mending means that the workspace has layers already.
	Mending bool
}

type request byte

const (
	mend    request = 'M'
	begin   request = 'b'
	stack   request = 's'
	commit  request = 'c'
	abandon request = 'a'
)

// Helper is a root process that mounts one workspace for a restore. It takes Begin, Stack and Commit in that order. If it is
// closed before the last of those, it leaves the workspace as it found it.
type Helper struct {
	workspace string
	requests  *os.File
}

// Start says why the workspace cannot be mounted, or starts a helper. It changes nothing yet.
func Start(o Options) (*Helper, error) {
	if err := Refusal(string(o.Workspace)); err != nil {
		return nil, err
	}
	if err := occupied(string(o.Workspace)); err != nil {
		return nil, err
	}
	return start(o)
}

// Launcher returns the start of a command line that takes a process out of a systemd service, whose control group is killed at
// every restart and whose low priority would slow the agent. The process stops after tuck's service, and so after the agent.
func Launcher(description string) []string {
	unit := cmp.Or(os.Getenv("TUCK_UNIT"), "tuck.service")
	return []string{
		"systemd-run", "--scope", "--quiet", "--collect", "--description=" + description, "--property=Before=" + unit,
		"--nice=0", "--", "ionice", "-c", "0",
	}
}

func start(o Options) (*Helper, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	options, err := json.Marshal(o)
	if err != nil {
		return nil, err
	}
	near, far, err := socketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return nil, err
	}
	defer far.Close()
	argv := []string{program, HelperName}
	if inService() {
		argv = slices.Concat(Launcher(HelperName), argv)
	}
	process := exec.Command(argv[0], argv[1:]...)
	process.Dir, process.Env, process.Stdin = "/", append(o.Env, helperVariable+"=1"), bytes.NewReader(options)
	process.SysProcAttr, process.ExtraFiles = &syscall.SysProcAttr{Setsid: true}, []*os.File{far}
	if err := process.Start(); err != nil {
		return nil, errors.Join(fmt.Errorf("start %s: %w", HelperName, err), near.Close())
	}
	go process.Wait() //nolint:errcheck // it answers each request itself
	return &Helper{workspace: string(o.Workspace), requests: near}, nil
}

// helperVariable marks the helper, since a launcher chooses its argv[0].
const helperVariable = "_TUCK_MOUNT_HELPER"

// IsHelper reports whether this process must call [RunHelper].
func IsHelper() bool {
	return os.Getenv(helperVariable) != "" && len(os.Args) == 2 && os.Args[1] == HelperName
}

// Begin makes an empty image in the workspace, and starts its filler. The files that the filler shows appear in View.
func (h *Helper) Begin() (image, filler *os.File, err error) {
	files, err := h.ask(begin)
	if err != nil {
		return nil, nil, err
	}
	return files[0], files[1], nil
}

// View is the directory in which the filler's files are, from Begin to Stack.
func (h *Helper) View() string { return filepath.Join(h.workspace, snapshot.Layers, viewDir) }

// Stack mounts the image at the workspace. What was in the workspace stays at its path, but must be opened again.
func (h *Helper) Stack() error { return h.tell(stack) }

// Commit says that the workspace may be worked in, and is on the disk. From then on its layers are never given up.
func (h *Helper) Commit() error { return h.tell(commit) }

// Abandon undoes Begin and Stack.
func (h *Helper) Abandon() error { return h.tell(abandon) }

// Close leaves the helper to itself.
func (h *Helper) Close() { _ = h.requests.Close() }

// Mend brings back the mount of a workspace that has lost it, and the filler of one that has lost that. It reports whether
// it may have changed what is at the workspace's path.
func Mend(workspace string, options func() (Options, error)) (changed bool, err error) {
	s, down := Find(workspace), Down(workspace)
	if refusal := mayMount(); refusal != nil && down != nil {
		return false, api.Errorf(api.CodeNotMounted, "%w, and %w", down, refusal).WithHint(api.ErrorOf(down).Hint)
	} else if refusal != nil || s == nil && !paths.Exists(filepath.Join(workspace, snapshot.Layers, privateDir)) || s != nil && s.Filled() {
		return false, nil
	}
	o, err := options()
	if err != nil {
		return false, err
	}
	o.Mending = true
	h, err := start(o)
	if err == nil {
		defer h.Close()
		err = h.tell(mend)
	}
	// The helper of a restore that was killed may be taking the layers away just now.
	if err != nil && ((Find(workspace) == nil) != (s == nil) || (Down(workspace) == nil) != (down == nil)) {
		_, err = Mend(workspace, options)
		return true, err
	}
	// With no filler, what can be read can still be saved, and the status says what is wrong.
	if err != nil && down != nil {
		return false, api.Errorf(api.CodeNotMounted, "mount the workspace %q again: %w", workspace, err).
			WithHint("`tuck doctor` says what a mount needs; leave " + snapshot.Layers + " there, since it holds the work")
	}
	return true, nil
}

func (h *Helper) tell(r request) error {
	_, err := h.ask(r)
	return err
}

// An answer is one of these bytes, and then the text of a failure.
const succeeded, failed = '+', '-'

func (h *Helper) ask(r request) (files []*os.File, err error) {
	text, control := make([]byte, 4096), make([]byte, 64)
	var n, controlSize int
	_, err = h.requests.Write([]byte{byte(r)})
	for again := err == nil; again; again = errors.Is(err, unix.EINTR) {
		n, controlSize, _, _, err = unix.Recvmsg(int(h.requests.Fd()), text, control, unix.MSG_CMSG_CLOEXEC)
	}
	switch {
	case err != nil || n == 0:
		return nil, fmt.Errorf("%s has ended", HelperName)
	case text[0] == failed:
		return nil, errors.New(string(text[1:n]))
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlSize])
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message)
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), HelperName))
		}
	}
	return files, err
}

func answer(to *os.File, files []*os.File, failure error) {
	defer closeAll(files)
	text, control := []byte{succeeded}, []byte(nil)
	if failure != nil {
		text = append([]byte{failed}, failure.Error()...)
	} else if len(files) > 0 {
		var fds []int
		for _, f := range files {
			fds = append(fds, int(f.Fd()))
		}
		control = unix.UnixRights(fds...)
	}
	_ = unix.Sendmsg(int(to.Fd()), text, control, nil, unix.MSG_NOSIGNAL) // the next read finds that the other end has gone
}

func socketPair(kind int) (near, far *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	return os.NewFile(uintptr(pair[0]), HelperName), os.NewFile(uintptr(pair[1]), HelperName), nil
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
