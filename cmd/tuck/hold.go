package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/client"
)

type holdArgs struct {
	sidecar *client.Client
	name    string
	ttl     time.Duration
}

func (c *cli) hold() *cobra.Command {
	var h holdArgs
	verb := &cobra.Command{
		Use:   "hold -- COMMAND [ARG...]",
		Short: "Keep the VM awake while a command runs",
		Long: `Take a hold, run the command, and renew the hold until the command ends. The exit
code and the output are the command's. If tuck is killed, the hold expires.`,
		Example: "  tuck hold -- make test",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("hold needs a command to run")
			}
			if h.ttl < time.Second {
				return errors.New("--ttl must be at least 1s")
			}
			return nil
		},
		RunE: c.action(func(ctx context.Context, tuck *sidecar.Local, args []string) error {
			h.sidecar = tuck.Client()
			// The name is the hold's key, and two runs must not drop each other's hold.
			label := cmp.Or(h.name, filepath.Base(args[0]))
			h.name = strings.ToValidUTF8(label[:min(len(label), 120)], "") + "-" + strings.ToLower(rand.Text()[:6])
			if err := h.renew(ctx); err != nil {
				return err
			}
			// A signal is for the command, which may take its time to end.
			held, release := context.WithCancel(context.WithoutCancel(ctx))
			var keeper sync.WaitGroup
			defer keeper.Wait()
			defer release()
			keeper.Go(func() { h.keep(held, c) })
			return runCommand(args)
		}),
	}
	verb.Flags().SetInterspersed(false)
	verb.Flags().StringVar(&h.name, "name", "", "the hold's `name` in the status, before a random suffix (default: from the command)")
	verb.Flags().DurationVar(&h.ttl, "ttl", time.Minute, "how long the hold outlasts a tuck that is killed")
	return verb
}

func (h *holdArgs) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, answerWithin)
	defer cancel()
	_, err := h.sidecar.Hold(ctx, h.name, h.ttl)
	return err
}

// keep renews the hold until ctx ends, and then drops it. It outlasts a restart of the sidecar.
func (h *holdArgs) keep(ctx context.Context, c *cli) {
	renewals := time.NewTicker(h.ttl / 4)
	defer renewals.Stop()
	for failing := false; ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-renewals.C:
			err := h.renew(ctx)
			if err != nil && !failing && ctx.Err() == nil {
				fmt.Fprintf(c.stderr, "tuck: the hold is not renewed, so the VM may sleep: %s\n", escape(err.Error()))
			}
			failing = err != nil
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	_ = h.sidecar.Drop(ctx, h.name) // or else it expires
}

// runCommand returns the command's exit code as a shell would.
func runCommand(argv []string) error {
	command := exec.Command(argv[0], argv[1:]...)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGQUIT)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup, which the command must inherit
		signal.Notify(signals, syscall.SIGHUP)
	}
	defer signal.Stop(signals)
	if err := command.Start(); err != nil {
		return api.Errorf(api.CodeUsage, "run the command: %w", err).WithHint("give a program and its arguments; for shell syntax, use `sh -c`")
	}
	ended := make(chan error, 1)
	go func() { ended <- command.Wait() }()
	for {
		select {
		case received := <-signals:
			// A terminal's keys reach the command by themselves, and many programs take a second one as an order to abort.
			if typed := received == syscall.SIGINT || received == syscall.SIGQUIT; !typed || !inForeground() {
				_ = command.Process.Signal(received)
			}
		case err := <-ended:
			exit, ok := errors.AsType[*exec.ExitError](err)
			if !ok {
				return err
			}
			if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				return exitCode(128 + status.Signal())
			}
			return exitCode(exit.ExitCode())
		}
	}
}

func inForeground() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	group, err := unix.IoctlGetUint32(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp()
}
