package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/tuck/tuck/sidecar"
	"github.com/tuck/tuck/sidecar/api"
)

func (c *cli) warm() *cobra.Command {
	return &cobra.Command{
		Use:   "warm",
		Short: "Publish pushed history and caches, for every VM's wake",
		Long: `Publish to warm.store (TUCK_WARM_STORE) the default branch of this clone's remote,
and this clone's caches by their lock files. Run it in CI or an image build,
after the install, and never on an agent's VM.`,
		Args: noArgs,
		RunE: c.action(func(ctx context.Context, tuck *sidecar.Local, _ []string) error {
			warmed, err := withProgress(ctx, c, "publishing", tuck.Warm)
			if err != nil {
				return err
			}
			defer c.warn(warmed.Warnings...)
			return report(c, warmed, printWarmed)
		}),
	}
}

func printWarmed(w io.Writer, warmed api.Warmed) {
	fmt.Fprintf(w, "Published %s of %s, at %.12s\n", escape(warmed.Branch), escape(warmed.Remote), warmed.Commit)
	for _, path := range warmed.Caches {
		fmt.Fprintf(w, "  with the cache %s\n", escape(path))
	}
	fmt.Fprintf(w, "Uploaded %s and deleted %s; the store holds %s for this remote\n",
		size(warmed.UploadedBytes), size(warmed.DeletedBytes), size(warmed.StoredBytes))
}
