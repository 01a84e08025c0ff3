package overlay

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	serverName     = "tuck-overlay"
	serverVariable = "_TUCK_OVERLAY_SERVER"
	// answerFD is where a new server says whether it has mounted.
	answerFD = 3
	// pollEvery is how often the server looks for what no request tells it.
	pollEvery = time.Second
)

// Serve returns false at once, unless [Enter] started this process to be a server. Then it returns after the unmount.
func Serve() (bool, error) {
	if os.Getenv(serverVariable) == "" || len(os.Args) != 3 {
		return false, nil
	}
	return true, serve(os.Args[2], 0)
}

// A server is the process behind one mount.
type server struct {
	dir      string
	device   uint64
	view     *view
	kernel   *fuse.Server
	listener *net.UnixListener
	lookout  *bypassFinder
	// searching keeps an older search for mappings from overruling a newer one.
	searching sync.Mutex
}

// serve does without the kernel's features that are named in disabled.
func serve(dir string, disabled uint64) error {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, unix.SIGTERM, unix.SIGINT)
	prepareProcess()

	answer := os.NewFile(answerFD, "answer")
	s, err := newServer(dir, disabled)
	if err != nil {
		fmt.Fprint(answer, err)
		return err
	}
	// A thread that waits for a request keeps its processor. With too few, the runtime takes them back all the time.
	runtime.GOMAXPROCS(2*runtime.GOMAXPROCS(0) + 4)
	unmounted := make(chan struct{})
	go func() {
		s.kernel.Serve()
		close(unmounted)
	}()
	go s.accept()
	go s.poll()
	fmt.Fprint(answer, mounted)
	answer.Close()

	select {
	case <-unmounted:
	case <-stop:
		err = detach(dir, s.device)
	}
	s.view.audience.farewell()
	return err
}

// prepareProcess makes no change that the server cannot do without.
func prepareProcess() {
	signal.Ignore(unix.SIGHUP, unix.SIGPIPE)
	// What the parent inherited, such as a listening socket, must not live as long as the mount.
	inherited, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range inherited {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > answerFD && err == nil && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
	// The server holds a descriptor for every file that any process has open.
	_ = unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 1 << 20, Max: 1 << 20})
	// Killing it frees little and breaks every user of the directory.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-900"), 0)
	_ = os.WriteFile("/proc/self/comm", []byte(serverName), 0)
}

func newServer(dir string, disabled uint64) (*server, error) {
	if err := unix.Access("/dev/fuse", unix.R_OK|unix.W_OK); err != nil {
		return nil, fmt.Errorf("open /dev/fuse: %w", err)
	}
	backing, err := openPath(unix.AT_FDCWD, dir)
	if err != nil {
		return nil, fmt.Errorf("open %q: %w", dir, err)
	}
	var beneath unix.Statfs_t
	if err := unix.Fstatfs(backing, &beneath); err != nil {
		return nil, fmt.Errorf("examine %q: %w", dir, err)
	}
	s := &server{dir: dir}
	if s.view, err = newView(backing, &beneath); err != nil {
		return nil, fmt.Errorf("examine %q: %w", dir, err)
	}
	// An abstract socket has no file that a clean-up could delete.
	address := serverName + "-" + rand.Text()
	if s.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: "@" + address}); err != nil {
		return nil, err
	}
	// Mounting by descriptor leaves the directory's owner no moment in which to redirect the path.
	if s.kernel, err = fuse.NewServer(s.view, fdPath(backing), mountOptions(address, &beneath, disabled)); err != nil {
		return nil, fmt.Errorf("mount FUSE on %q: %w", dir, err)
	}
	mount, err := findMount(dir)
	if mount == nil || mount.address != address {
		return nil, errors.Join(fmt.Errorf("%q was moved or covered while it was being mounted", dir), err)
	}
	s.device = mount.device
	s.lookout = newLookout(dir, backing, s.device, s.view.self.can(unix.CAP_SYS_PTRACE))
	return s, nil
}

func mountOptions(address string, beneath *unix.Statfs_t, disabled uint64) *fuse.MountOptions {
	// statfs and mount give these flags the same values.
	const inherited = unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC | unix.MS_NOATIME
	return &fuse.MountOptions{
		Name:              subtype,
		FsName:            address,
		DirectMountStrict: true,
		DirectMountFlags:  unix.MS_RELATIME | uintptr(beneath.Flags)&inherited,
		AllowOther:        true,
		Options:           []string{"default_permissions"},
		EnableAcl:         true,
		MaxWrite:          512 << 10, // a reply of 1 MiB fits no pipe, and could not be spliced
		MaxBackground:     64,
		// Locks are left to the kernel, which has their exact rules.
		EnableLocks: false,
		ExtraCapabilities: fuse.CAP_DONT_MASK | // a default ACL overrides the umask
			fuse.CAP_HANDLE_KILLPRIV_V2 | // or else every write asks for security.capability
			fuse.CAP_SETXATTR_EXT | fuse.CAP_READDIRPLUS_AUTO,
		DisabledCapabilities: disabled,
	}
}

func (s *server) poll() {
	for range time.Tick(pollEvery) {
		s.look()
		if s.view.nodes.anyJustClosed() {
			s.followMappings()
		}
		s.view.pollWriters()
	}
}

// look brings the subscribers' and the kernel's trust in the overlay up to date.
func (s *server) look() {
	s.lookout.check(s.view.audience.namespaces(), func(blind string, hidden []string) {
		if blind == "" {
			s.view.nodes.dropStaleLinks()
		}
		s.view.trusted.Store(blind == "")
		s.view.audience.setBlind(blind, hidden)
	})
}
