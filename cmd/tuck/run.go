package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/tuck/tuck/sidecar"
)

func (c *cli) run() *cobra.Command {
	var overlay, service, onDemand bool
	verb := &cobra.Command{
		Use:   "run [-- COMMAND [ARGUMENT...]]",
		Short: "Run the sidecar: watch, checkpoint and decide sleep",
		Long: `Watch the workspace, save a checkpoint while anything is unsaved, decide when the
VM may sleep, and answer on the socket. SIGTERM or SIGINT ends it, after a last save.
Exit code 3 means that this save left work out.

With --service it first restores the session if this VM has not, waits for a
workspace that does not exist yet, and refuses the default store.

Given a command, it is a container's entry point: it starts the command once it is
ready, passes signals on, makes the last save when that ends, and exits with its code.`,
		Args: func(verb *cobra.Command, args []string) error {
			if !service && (c.flags.Fork != "" || c.flags.Turn != 0) {
				return errors.New("--fork and --turn go with --service, since only that restores")
			}
			if len(args) > 0 && verb.ArgsLenAtDash() != 0 {
				return fmt.Errorf("a command goes after \"--\", but %q comes before", args[0])
			}
			return nil
		},
		PreRun: func(verb *cobra.Command, _ []string) {
			c.flags.Service = service
			if verb.Flags().Changed("overlay") {
				c.flags.Overlay = &overlay
			}
		},
		RunE: c.action(func(ctx context.Context, tuck *sidecar.Local, command []string) error {
			options := sidecar.RunOptions{Service: service, OnDemand: onDemand, JSONLog: c.json}
			if len(command) == 0 && os.Getpid() != 1 {
				return tuck.Run(ctx, options)
			}
			code, err := tuck.Enter(options, command)
			if err == nil && code != 0 {
				return exitCode(code)
			}
			return err
		}),
	}
	verb.Flags().BoolVar(&overlay, "overlay", false, "track changes through a FUSE view of the workspace (TUCK_OVERLAY)")
	verb.Flags().BoolVar(&service, "service", false, "run as the VM's service, as the packaged unit does")
	verb.Flags().BoolVar(&onDemand, "on-demand", false, "run as an agent's hook does: end when idle, and remove old sessions of such runs")
	verb.Flags().StringVar(&c.flags.Fork, "fork", "", "start a new session from this other `session` (TUCK_FORK)")
	verb.Flags().IntVar(&c.flags.Turn, "turn", 0, "fork from just before the turn with this `number` (TUCK_FORK_TURN)")
	verb.Flags().StringVar(&c.flags.Release, "release", "", "with --service, the `file` that holds the manager's release event (TUCK_RELEASE)")
	return verb
}
