package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/tuck/tuck/sidecar"
	"github.com/tuck/tuck/sidecar/api"
)

func (c *cli) restore() *cobra.Command {
	var options sidecar.RestoreOptions
	var missing, forget bool
	verb := &cobra.Command{
		Use:   "restore",
		Short: "Put a snapshot back, and write the wake prompt",
		Long: `Restore a snapshot into an absent or empty directory, or into a fresh clone, and
take the session over. It needs no sidecar and no local state.

Exit code 3 means that the work is back, but for a submodule, a nested clone or a
worktree that is named as missing. --missing fills those in later, in place.`,
		Args: func(verb *cobra.Command, args []string) error {
			switch {
			case missing && options.Snapshot+options.Fork+c.flags.Release != "":
				return errors.New("--missing finds its own snapshots, so it takes no --snapshot, --fork or --release")
			case verb.Flags().Changed("turn") && (options.Turn < 1 || options.Fork == "" || options.Snapshot != ""):
				return errors.New("--turn takes a number from 1 on, needs --fork, and cannot go with --snapshot")
			case forget && !missing:
				return errors.New("--forget goes with --missing")
			}
			return noArgs(verb, args)
		},
		RunE: c.action(func(ctx context.Context, tuck *sidecar.Local, _ []string) error {
			if missing {
				return c.fill(ctx, tuck, api.FillRequest{Force: options.Force, Forget: forget})
			}
			woken, err := withProgress(ctx, c, "restoring", func(ctx context.Context) (api.Woken, error) { return tuck.Restore(ctx, options) })
			if err != nil {
				return err
			}
			defer c.warn(woken.Warnings...)
			return cmp.Or(report(c, woken, printWoken), exitFor(woken.Missing))
		}),
	}
	snapshotFlag(verb, &options.Snapshot)
	verb.Flags().StringVar(&c.flags.Release, "release", "", "the `file` that holds the manager's release event, or - for standard input (TUCK_RELEASE)")
	verb.Flags().StringVar(&options.Fork, "fork", "", "restore from this other `session`, and take nothing over")
	verb.Flags().IntVar(&options.Turn, "turn", 0, "fork from just before the turn with this `number`")
	verb.Flags().BoolVar(&options.Force, "force", false, "overwrite work of the target's own")
	verb.Flags().BoolVar(&missing, "missing", false, "fill in what an earlier restore had to leave out, with or without a sidecar")
	verb.Flags().BoolVar(&forget, "forget", false, "with --missing, give that up instead, so that its snapshot can be pruned")
	return verb
}

func (c *cli) fill(ctx context.Context, tuck *sidecar.Local, request api.FillRequest) error {
	filled, err := withProgress(ctx, c, "restoring", func(ctx context.Context) (api.Filled, error) { return tuck.Fill(ctx, request) })
	if err != nil {
		return err
	}
	defer c.warn(filled.Warnings...)
	return cmp.Or(report(c, filled, printFilled), exitFor(filled.Missing))
}

func exitFor(missing []api.Missing) error {
	if len(missing) > 0 {
		return exitPartial
	}
	return nil
}

func printMissing(w io.Writer, missing []api.Missing) {
	for _, part := range missing {
		field(w, "missing", escape(part.Path)+": "+escape(part.Why))
	}
}

func printFilled(w io.Writer, filled api.Filled) {
	switch total := len(filled.Filled) + len(filled.Missing); {
	case len(filled.Forgotten) > 0:
		fmt.Fprintf(w, "Gave up %s\n", count(len(filled.Forgotten), "missing part"))
	case total == 0:
		fmt.Fprintln(w, "Nothing is missing")
	default:
		fmt.Fprintf(w, "Filled in %d of %s\n", len(filled.Filled), count(total, "missing part"))
	}
	fields(w, "filled", filled.Filled)
	fields(w, "forgotten", filled.Forgotten)
	printMissing(w, filled.Missing)
}

func printWoken(w io.Writer, woken api.Woken) {
	fmt.Fprintf(w, "Restored snapshot %s (%s)\n", escape(woken.ID), standing(woken.Snapshot))
	field(w, "saved", moment(woken.Time))
	printSnapshot(w, woken.Snapshot)
	field(w, "agent", escape(woken.Agent)+"; `tuck prompt` prints its briefing")
	if woken.Mounted {
		field(w, "mounted", "the files go on arriving, and `tuck status` shows how far they are")
	}
	printMissing(w, woken.Missing)
	printSkipped(w, woken.Skipped, false)
	for _, cache := range woken.Caches {
		fmt.Fprintf(w, "Brought back the cache %s (%s)\n", escape(cache.Path), words(cache.From))
	}
}
