package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tuck/tuck/sidecar"
	"github.com/tuck/tuck/sidecar/api"
)

func (c *cli) list() *cobra.Command {
	return &cobra.Command{
		Use:        "list",
		SuggestFor: []string{"snapshots", "log"},
		Short:      "List the session's snapshots, newest first",
		Args:       noArgs,
		RunE: c.action(func(ctx context.Context, tuck *sidecar.Local, _ []string) error {
			snapshots, err := withProgress(ctx, c, "listing", tuck.List)
			if err != nil {
				return err
			}
			if len(snapshots) == 0 {
				// A new session and a mistyped one look alike.
				fmt.Fprintf(c.stderr, "there are no snapshots of %s\n", escape(tuck.String()))
			}
			return report(c, append([]api.Snapshot{}, snapshots...), printList)
		}),
	}
}

func printList(w io.Writer, snapshots []api.Snapshot) {
	// The last column is there only if something is in it.
	label := func(string) string { return "" }
	if slices.ContainsFunc(snapshots, func(s api.Snapshot) bool { return s.Label != "" }) {
		label = func(text string) string { return "\t" + cmp.Or(escape(text), "-") }
	}
	if len(snapshots) > 0 {
		fmt.Fprintln(w, "SNAPSHOT\tSAVED\tFILES\tSIZE\tSTATE\tBRANCH"+label("LABEL"))
	}
	for _, snapshot := range snapshots {
		fmt.Fprintf(w, "%s\t%s\t%d\t%s\t%s\t%s%s\n", escape(snapshot.ID), snapshot.Time.Local().Format(time.DateTime),
			snapshot.Files, size(snapshot.StoredBytes), standing(snapshot), cmp.Or(position(snapshot.Branch, snapshot.Commit), "-"),
			label(snapshot.Label))
	}
}
