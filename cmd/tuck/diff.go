package main

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/tuck/tuck/sidecar"
	"github.com/tuck/tuck/sidecar/api"
)

func (c *cli) diff() *cobra.Command {
	var patch bool
	var turn int
	verb := &cobra.Command{
		Use:   "diff [FROM [TO]] | diff --turn N [PATH...]",
		Short: "Compare two snapshots, or a snapshot with the workspace, or show a turn's work",
		Long: `List the paths that differ. FROM defaults to the newest snapshot, and TO to the
workspace. With --turn, list what that turn changed outside home.`,
		Args: func(verb *cobra.Command, args []string) error {
			if verb.Flags().Changed("turn") {
				return checkTurn(verb, turn)
			}
			return cobra.MaximumNArgs(2)(verb, args)
		},
		RunE: c.action(func(ctx context.Context, tuck *sidecar.Local, args []string) error {
			compare := func(ctx context.Context, patch io.Writer) (api.Diff, error) {
				if turn > 0 {
					return tuck.DiffTurn(ctx, turn, asPaths(args), patch)
				}
				ids := append(args, "", "")
				return tuck.Diff(ctx, ids[0], ids[1], patch)
			}
			if patch {
				return c.printPatch(ctx, compare)
			}
			diff, err := withProgress(ctx, c, "comparing", func(ctx context.Context) (api.Diff, error) { return compare(ctx, nil) })
			if err != nil {
				return err
			}
			diff.Changes = append([]api.Change{}, diff.Changes...)
			return report(c, diff, printDiff)
		}),
	}
	verb.Flags().BoolVarP(&patch, "patch", "p", false, "print the changes as a Git patch")
	verb.Flags().IntVar(&turn, "turn", 0, "show the work of the turn with this `number`")
	return verb
}

func (c *cli) printPatch(ctx context.Context, compare func(context.Context, io.Writer) (api.Diff, error)) error {
	if c.json {
		return api.Errorf(api.CodeUsage, "--patch and --json cannot be used together").WithHint("a patch is bytes, and JSON holds only text")
	}
	var out io.Writer = c.stdout
	if isTerminal(c.stdout) {
		escaping := &escapingWriter{to: c.stdout}
		defer escaping.Close()
		out = escaping
	}
	_, err := compare(ctx, out)
	return err
}

func printDiff(w io.Writer, diff api.Diff) {
	for _, change := range diff.Changes {
		fmt.Fprintf(w, "%s\t%s\n", escape(change.Kind), escape(change.Path))
	}
	if diff.Work == nil {
		return
	}
	for _, commit := range diff.Work.Commits {
		fmt.Fprintf(w, "commit\t%s %s\n", shortCommit(commit.ID), escape(commit.Subject))
	}
	if more := diff.Work.CommitsTotal - len(diff.Work.Commits); more > 0 {
		fmt.Fprintf(w, "commit\tand %d more\n", more)
	}
	for _, s := range diff.Work.Switches {
		where := ""
		if s.Repository != "." {
			where = " in " + escape(s.Repository)
		}
		fmt.Fprintf(w, "switched\tfrom %s to %s%s\n", cmp.Or(escape(s.From), "a detached HEAD"), cmp.Or(escape(s.To), "a detached HEAD"), where)
	}
}
