package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tuck/tuck/sidecar"
	"github.com/tuck/tuck/sidecar/api"
)

func (c *cli) sessions() *cobra.Command {
	return &cobra.Command{
		Use:   "sessions",
		Short: "List the store's sessions",
		Args:  noArgs,
		RunE: c.action(func(ctx context.Context, tuck *sidecar.Local, _ []string) error {
			sessions, err := withProgress(ctx, c, "listing sessions", tuck.Sessions)
			if err != nil {
				return err
			}
			if len(sessions) == 0 && !c.json {
				fmt.Fprintln(c.stderr, "the store has no sessions")
			}
			c.warnOf(sessions)
			return report(c, append([]api.Session{}, sessions...), printSessions)
		}),
	}
}

func (c *cli) remove() *cobra.Command {
	var dryRun bool
	verb := &cobra.Command{
		Use:        "remove SESSION",
		SuggestFor: []string{"rm", "delete"},
		Short:      "Delete a session from the store",
		Long: `Delete a session for good, with its side snapshots and warm caches. A save or a wake
that comes first keeps it. If this is interrupted, run it again.`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name one session to remove")
			}
			return nil
		},
		RunE: c.action(func(ctx context.Context, tuck *sidecar.Local, args []string) error {
			return c.removing(ctx, func(ctx context.Context) (api.Removed, error) { return tuck.Remove(ctx, args[0], dryRun) })
		}),
	}
	verb.Flags().BoolVarP(&dryRun, "dry-run", "n", false, "only say what would be deleted")
	return verb
}

func (c *cli) expire() *cobra.Command {
	var dryRun bool
	var age string
	var olderThan time.Duration
	verb := &cobra.Command{
		Use:   "expire --older-than DURATION",
		Short: "Delete the store's old sessions",
		Long: `Delete every session in the store that has been neither saved nor woken for so long.
Exit code 3 means that some could not be read or deleted.`,
		Args: cobra.MatchAll(noArgs, func(*cobra.Command, []string) error {
			var err error
			olderThan, err = time.ParseDuration(age)
			switch {
			case err != nil || olderThan <= 0:
				return fmt.Errorf("--older-than needs a time above zero in h, m or s, not %q: a week is 168h", age)
			case c.flags.Session != "":
				return errors.New("expire works on every session of the store, so it takes no --session")
			}
			return nil
		}),
		RunE: c.action(func(ctx context.Context, tuck *sidecar.Local, _ []string) error {
			return c.removing(ctx, func(ctx context.Context) (api.Removed, error) { return tuck.Expire(ctx, olderThan, dryRun) })
		}),
	}
	verb.Flags().BoolVarP(&dryRun, "dry-run", "n", false, "only say what would be deleted")
	verb.Flags().StringVar(&age, "older-than", "", "delete sessions unused for this `duration`, such as 168h")
	return verb
}

func (c *cli) removing(ctx context.Context, remove func(context.Context) (api.Removed, error)) error {
	removed, err := withProgress(ctx, c, "removing", remove)
	if err != nil {
		return err
	}
	if err := report(c, removed, printRemoved); err != nil {
		return err
	}
	c.warnOf(removed.Kept)
	// A session that came back into use is no longer due.
	if slices.ContainsFunc(removed.Kept, func(kept api.Session) bool { return kept.Error.Code != api.CodeSessionInUse }) {
		return exitPartial
	}
	return nil
}

func (c *cli) warnOf(sessions []api.Session) {
	for _, session := range sessions {
		if session.Error != nil {
			c.warn(session.Name + ": " + session.Error.Message)
		}
	}
}

func printRemoved(w io.Writer, removed api.Removed) {
	did := "Removed"
	if removed.DryRun {
		did = "Would remove"
	}
	fmt.Fprintf(w, "%s %s, %s\n", did, count(len(removed.Sessions), "session"), size(removed.Bytes))
	printSessions(w, removed.Sessions)
}

func printSessions(w io.Writer, sessions []api.Session) {
	withPaths := slices.ContainsFunc(sessions, func(s api.Session) bool { return s.Workspace != "" })
	last := func(cell string) string {
		if withPaths {
			return "\t" + cmp.Or(cell, "-")
		}
		return ""
	}
	if len(sessions) > 0 {
		fmt.Fprintln(w, "SESSION\tLAST SAVE\tSTATE\tSNAPSHOTS\tSIZE"+last("WORKSPACE"))
	}
	for _, session := range sessions {
		saved := "-"
		if !session.LastSave.IsZero() {
			saved = session.LastSave.Local().Format(time.DateTime)
		}
		if session.Parent != "" {
			session.Name += " (fork of " + session.Parent + ")"
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%d\t%s\n", escape(session.Name), saved, words(session.State), session.Snapshots, size(session.Bytes)+last(escape(session.Workspace)))
	}
}
