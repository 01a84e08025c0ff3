package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/tuck/tuck/sidecar"
	"github.com/tuck/tuck/sidecar/api"
)

func (c *cli) gc() *cobra.Command {
	var discard, dryRun bool
	var olderThan time.Duration
	verb := &cobra.Command{
		Use:        "gc",
		SuggestFor: []string{"prune", "clean"},
		Short:      "Delete what dead VMs left in the store",
		Long: `Delete the session's objects that no snapshot needs, and all but the newest snapshot of
each side line that has been quiet for a week. It is safe beside a running save.`,
		Args: noArgs,
		RunE: c.action(func(ctx context.Context, tuck *sidecar.Local, _ []string) error {
			if olderThan < 0 {
				return api.Errorf(api.CodeUsage, "--older-than must not be negative").WithHint("see `tuck gc --help`")
			}
			collected, err := withProgress(ctx, c, "collecting", func(ctx context.Context) (api.Collected, error) {
				return tuck.GC(ctx, olderThan, discard, dryRun)
			})
			if err != nil {
				return err
			}
			collected.Objects = append([]string{}, collected.Objects...)
			return report(c, collected, printCollected)
		}),
	}
	verb.Flags().BoolVarP(&dryRun, "dry-run", "n", false, "only say what would be deleted")
	verb.Flags().BoolVar(&discard, "discard", false, "also delete side lines, and the files that restores and rewinds set aside, which may be only copies")
	verb.Flags().DurationVar(&olderThan, "older-than", time.Hour, "spare objects younger than this, such as 30m or 48h")
	return verb
}

func printCollected(w io.Writer, collected api.Collected) {
	did := "Deleted"
	if collected.DryRun {
		did = "Would delete"
	}
	fmt.Fprintf(w, "%s %s, %s\n", did, count(len(collected.Objects), "object"), size(collected.Bytes))
	for _, key := range collected.Objects {
		fmt.Fprintf(w, "  %s\n", escape(key))
	}
}
