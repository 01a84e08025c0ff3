package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/tuck/tuck/sidecar"
	"github.com/tuck/tuck/sidecar/api"
)

func (c *cli) save() *cobra.Command {
	var adopt bool
	verb := &cobra.Command{
		Use:   "save",
		Short: "Save a snapshot now",
		Long: `Save a snapshot: through the sidecar if one serves this workspace, and otherwise
by scanning it. Exit code 3 means that the snapshot is stored, but partial.
It fails if this VM does not own the session, so that the work went to a side line.`,
		Args: noArgs,
		RunE: c.action(func(ctx context.Context, tuck *sidecar.Local, _ []string) error {
			saved, err := withProgress(ctx, c, "saving", func(ctx context.Context) (api.Saved, error) { return tuck.Save(ctx, adopt) })
			if err != nil {
				return err
			}
			if err := report(c, saved, printSaved); err != nil {
				return err
			}
			c.warn(saved.Warnings...)
			if saved.Side {
				return api.Errorf(api.CodeFenced, "the work is only in the side snapshot %s, which a wake does not take", saved.ID)
			}
			if !saved.Complete {
				return exitPartial
			}
			return nil
		}),
	}
	verb.Flags().BoolVar(&adopt, "adopt", false, "take over a session that this VM does not own")
	return verb
}

func printSaved(w io.Writer, saved api.Saved) {
	if saved.Unchanged {
		fmt.Fprintf(w, "Nothing changed since snapshot %s (%s)\n", escape(saved.ID), standing(saved.Snapshot))
	} else {
		fmt.Fprintf(w, "Saved snapshot %s (%s)\n", escape(saved.ID), standing(saved.Snapshot))
		printSnapshot(w, saved.Snapshot)
		field(w, "uploaded", fmt.Sprintf("%s, after a %s scan", size(saved.UploadedBytes), escape(saved.Scan)))
	}
	printSkipped(w, saved.Skipped, false)
	if hint := saved.Skipped.Hint(); hint != "" {
		fmt.Fprintf(w, "To save it all, %s.\n", hint)
	}
}
