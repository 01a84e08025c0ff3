package service

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/overlay/procfs"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/client"
	"github.com/tuck/tuck/sidecar/internal/host/access"
	"github.com/tuck/tuck/sidecar/internal/host/privilege"
)

// relayed are the signals that an engine or a user sends to a container's first process.
var relayed = []os.Signal{
	syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH,
	syscall.SIGALRM, syscall.SIGPWR,
}

func asksToStop(received os.Signal) bool {
	return slices.Contains([]os.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT}, received)
}

const (
	// restartPause keeps a sidecar that dies at once from being started in a tight loop.
	restartPause = time.Second
	// slowStop is how long a command may take over a request to stop before the work so far is saved: the engine's
	// next signal is SIGKILL, for every process.
	slowStop = 2 * time.Second
)

// An entry is a container's entry point. The sidecar and the command are its children, and it does no work itself: the
// first process must collect every orphan, which would take their exit codes from whoever waits for Git.
type entry struct {
	*access.Settings
	options Options
	log     *slog.Logger
	// sidecarArgs start the sidecar, and are this process's own less the command.
	sidecarArgs []string

	signals, children chan os.Signal
	// notices is where the sidecar reports, as it would to systemd.
	notices *net.UnixConn
	readied chan struct{}

	sidecar, command child
	// sidecarSession is that of the last sidecar, which its children keep after it has ended.
	sidecarSession int
	// starting means that the sidecar is not ready yet. Stopped then, it would save nothing.
	starting bool
	// foreground means that the command was given the terminal.
	foreground bool
}

// A child has the pid 0 unless it is running.
type child struct {
	pid    int
	status syscall.WaitStatus
}

func (c *child) signal(s os.Signal) {
	if c.pid != 0 {
		_ = syscall.Kill(c.pid, s.(syscall.Signal)) // it cannot have gone, since no one has waited for it
	}
}

// exitCode follows the shell for a process that a signal ended.
func (c *child) exitCode() int {
	if c.status.Signaled() {
		return 128 + int(c.status.Signal())
	}
	return c.status.ExitStatus()
}

// Enter runs the sidecar, then the command once that is ready, and has the sidecar make its last save when the command
// ends. It returns the command's exit code, or the sidecar's if that is not 0. With no command, only a signal ends it.
//
// The command must be the last of the process's arguments.
func Enter(settings *access.Settings, options Options, command []string) (int, error) {
	e := &entry{
		Settings: settings, options: options, log: newLog(options.JSONLog), sidecarArgs: os.Args[:len(os.Args)-len(command)],
		signals: make(chan os.Signal, 16), children: make(chan os.Signal, 1), readied: make(chan struct{}, 1),
	}
	signal.Notify(e.signals, relayed...)
	signal.Notify(e.children, syscall.SIGCHLD)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // losing whoever reads the log must not cost a save
	// The command may run as this user, and the store's keys may be in this process's environment.
	if err := privilege.Seal(); err != nil {
		return 0, err
	}
	// Like the first process, this one adopts what the command leaves behind.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return 0, err
	}
	if err := e.listen(); err != nil {
		return 0, err
	}
	defer e.notices.Close()
	dir, _ := os.Getwd() // now, since a restore or an overlay may put another directory in its place

	if ready, err := e.startSidecar(); err != nil || !ready {
		return e.sidecar.exitCode(), err
	}
	commandCode := 0
	if len(command) > 0 {
		if err := e.startCommand(command, dir); err != nil {
			e.log.Error("start the command", "command", command[0], "error", err)
			commandCode = failedStartCode(err)
		} else {
			e.attend()
			commandCode = e.command.exitCode()
		}
	}
	sidecarCode, err := e.finish(len(command) == 0)
	if err == nil && len(command) > 0 && e.sidecar.status.Signaled() {
		sidecarCode, err = e.finish(false) // it was killed with the command, as when memory runs out
	}
	return cmp.Or(sidecarCode, commandCode), err
}

func (e *entry) listen() (err error) {
	e.notices, err = net.ListenUnixgram("unixgram", &net.UnixAddr{Name: "@tuck-" + rand.Text()})
	if err != nil {
		return fmt.Errorf("listen for the sidecar: %w", err)
	}
	go func() {
		for buffer := make([]byte, 4096); ; {
			n, err := e.notices.Read(buffer)
			if err != nil {
				return
			}
			if strings.HasPrefix(string(buffer[:n]), daemon.SdNotifyReady) && len(e.readied) == 0 {
				e.readied <- struct{}{}
			}
		}
	}()
	return nil
}

// spawnSidecar gives it a session of its own, where a terminal's Ctrl-C does not reach it. If this process is killed while the
// sidecar waits for the workspace, that ends too.
func (e *entry) spawnSidecar() (err error) {
	select {
	case <-e.readied: // the last one's
	default:
	}
	e.starting = true
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer null.Close()
	e.sidecar.pid, err = syscall.ForkExec("/proc/self/exe", e.sidecarArgs, &syscall.ProcAttr{
		Env:   append(access.HelperEnvironment(), "NOTIFY_SOCKET="+e.notices.LocalAddr().String()),
		Files: []uintptr{null.Fd(), 2, 2},
		Sys:   &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGTERM},
	})
	if err != nil {
		return fmt.Errorf("start the sidecar: %w", err)
	}
	e.sidecarSession = e.sidecar.pid
	return nil
}

// startSidecar returns once it is ready, or has ended. A request to stop is passed on to it.
func (e *entry) startSidecar() (ready bool, err error) {
	if err := e.spawnSidecar(); err != nil {
		return false, err
	}
	for stopped := false; e.sidecar.pid != 0; {
		select {
		case <-e.readied:
			if !stopped {
				e.starting = false
				return true, nil
			}
		case received := <-e.signals:
			if asksToStop(received) {
				stopped = true
				e.sidecar.signal(syscall.SIGTERM)
			}
		case <-e.children:
			e.reap()
		}
	}
	return false, nil
}

// reap collects every child that has ended, orphans included.
func (e *entry) reap() {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case pid <= 0:
			return
		case pid == e.sidecar.pid:
			e.sidecar = child{status: status}
		case pid == e.command.pid:
			e.command = child{status: status}
		}
	}
}

// descendants returns the command and all that it has started.
func (e *entry) descendants() (pids []int) {
	all := procfs.Processes()
	isOwn := func(p procfs.Process) bool {
		return p.Session == e.sidecarSession || strings.HasPrefix(procfs.Arguments(p.PID)[0], "tuck-")
	}
	for pid, p := range all {
		if all.Under(p.Parent, func(p procfs.Process) bool { return p.PID == os.Getpid() }) && !all.Under(pid, isOwn) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// signalAll also reaches the children of a shell that passes nothing on.
func (e *entry) signalAll(s os.Signal) {
	for _, pid := range e.descendants() {
		if pid != e.command.pid {
			_ = syscall.Kill(pid, s.(syscall.Signal)) // it may just have ended
		}
	}
	e.command.signal(s)
}

// attend passes signals on until the command has ended, and then waits a while for the processes that it leaves, which may be
// writing their work out. It starts again a sidecar that dies: to end the container instead would lose what is unsaved.
func (e *entry) attend() {
	var restart, saveNow, giveUp, poll <-chan time.Time
	defer e.leaveTerminal()
	for e.command.pid != 0 || len(e.descendants()) > 0 {
		if e.command.pid == 0 && giveUp == nil {
			if saveNow == nil {
				e.signalAll(syscall.SIGTERM)
				saveNow = time.Tick(slowStop)
			}
			giveUp, poll = time.After(e.Config.Service.ShutdownDeadline.Duration/3), time.Tick(100*time.Millisecond)
		}
		if e.sidecar.pid == 0 && restart == nil {
			e.log.Error("the sidecar has ended, and is started again", "exit", e.sidecar.exitCode())
			restart = time.After(restartPause)
		}
		select {
		case received := <-e.signals:
			if !asksToStop(received) {
				e.command.signal(received)
			} else if e.signalAll(received); received == syscall.SIGTERM && saveNow == nil {
				saveNow = time.Tick(slowStop)
			}
		case <-poll:
		case <-giveUp:
			e.log.Warn("processes are still running at the last save", "pids", e.descendants())
			return
		case <-e.children:
			e.reap()
		case <-restart:
			restart = nil
			if err := e.spawnSidecar(); err != nil {
				e.log.Error("start the sidecar again", "error", err)
			}
		case <-e.readied:
			e.starting = false
		case <-saveNow:
			sidecar := client.New(socketPath(e.Config, e.options.Boot, os.Geteuid() == 0))
			go func() { _, _ = sidecar.Save(context.Background(), api.SaveRequest{}) }() // the sidecar logs how it went
		}
	}
}

// finish has a sidecar that is watching make the last save, and returns its exit code. If it is to wait, that takes a
// signal.
func (e *entry) finish(wait bool) (int, error) {
	if e.sidecar.pid == 0 {
		if err := e.spawnSidecar(); err != nil {
			return 0, err
		}
	}
	for stopped := false; e.sidecar.pid != 0; {
		if !wait && !e.starting && !stopped {
			e.sidecar.signal(syscall.SIGTERM)
			stopped = true
		}
		select {
		case received := <-e.signals:
			wait = wait && !asksToStop(received)
		case <-e.readied:
			e.starting = false
		case <-e.children:
			e.reap()
		}
	}
	return e.sidecar.exitCode(), nil
}

// leaveTerminal takes the terminal back from the command, for whoever started this process.
func (e *entry) leaveTerminal() {
	if e.foreground {
		signal.Ignore(syscall.SIGTTOU)
		_ = unix.IoctlSetPointerInt(0, unix.TIOCSPGRP, unix.Getpgrp()) // it may have been closed
	}
}
