package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/tuck/tuck/sidecar"
	"github.com/tuck/tuck/sidecar/api"
)

func (c *cli) unmount() *cobra.Command {
	return &cobra.Command{
		Use:   "unmount",
		Short: "Turn a workspace that was woken with warm.mount into a plain directory",
		Long: `Copy a mounted workspace's files into its own directory, and remove the mount and its image.
It needs root and room for the copy. Nothing may be using the workspace, the sidecar included.`,
		Args: noArgs,
		RunE: c.action(func(ctx context.Context, tuck *sidecar.Local, _ []string) error {
			unmounted, err := withProgress(ctx, c, "copying", tuck.Unmount)
			if err != nil {
				return err
			}
			return report(c, unmounted, func(w io.Writer, unmounted api.Unmounted) {
				when := map[bool]string{true: "now", false: "already"}
				fmt.Fprintf(w, "%s is a plain directory %s\n", escape(unmounted.Workspace), when[unmounted.WasMounted])
			})
		}),
	}
}
