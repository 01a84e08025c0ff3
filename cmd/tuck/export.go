package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/spf13/cobra"

	"github.com/tuck/tuck/sidecar"
	"github.com/tuck/tuck/sidecar/api"
)

func (c *cli) export() *cobra.Command {
	var id, output string
	verb := &cobra.Command{
		Use:   "export --output TARGET [PATH...]",
		Short: "Write a snapshot out as one Git bundle, or as chosen files",
		Long: `With no paths, write the snapshot to the file TARGET as one Git bundle. With paths,
write those files and directories beneath the directory TARGET.
An export takes nothing over, and only its owner can read it. If the history is gone from
the remote, an export of paths writes what it can, names the rest, and exits 3.`,
		Example: `  tuck export -o work.bundle
  tuck export -o rescued src/main.go docs`,
		Args: cobra.ArbitraryArgs,
		RunE: c.action(func(ctx context.Context, tuck *sidecar.Local, paths []string) error {
			if output == "" {
				return api.Errorf(api.CodeUsage, "export needs --output").WithHint("see `tuck export --help`")
			}
			if output == "-" {
				return api.Errorf(api.CodeUsage, "export cannot write to standard output").WithHint("give --output a path; ./- names a file called -")
			}
			exported, err := withProgress(ctx, c, "exporting", func(ctx context.Context) (api.Exported, error) {
				return tuck.Export(ctx, id, output, paths)
			})
			if errors.Is(err, fs.ErrExist) {
				return api.ErrorOf(err).WithHint("an export overwrites nothing: remove that file, or give another --output")
			}
			if err != nil {
				return err
			}
			return cmp.Or(report(c, exported, printExported), exitFor(exported.Missing))
		}),
	}
	snapshotFlag(verb, &id)
	verb.Flags().StringVarP(&output, "output", "o", "", "the `TARGET`: the bundle's file, or the directory for chosen files")
	return verb
}

func printExported(w io.Writer, exported api.Exported) {
	what := "a bundle"
	if len(exported.Refs) == 0 {
		what = count(exported.Files, "file")
	}
	fmt.Fprintf(w, "Exported %s from snapshot %s to %s\n", what, escape(exported.Snapshot), escape(exported.Output))
	for _, ref := range exported.Refs {
		fmt.Fprintf(w, "  %s\n", escape(ref))
	}
	printMissing(w, exported.Missing)
}
