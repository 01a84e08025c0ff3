package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/tuck/tuck/sidecar"
	"github.com/tuck/tuck/sidecar/api"
)

func (c *cli) rewind() *cobra.Command {
	var request api.RewindRequest
	verb := &cobra.Command{
		Use:        "rewind [PATH...]",
		SuggestFor: []string{"undo", "revert", "reset"},
		Short:      "Take a turn back: files, the index, refs and an operation in progress",
		Long: `Put the workspace back to the start of the last turn, of another, or to a snapshot.
With paths, only those files go back. It saves first, so it can be rewound too.
Home, transcripts, caches, remote-tracking refs and whatever no snapshot holds
stay as they are. Pushes and deployments are not taken back.`,
		Args: func(verb *cobra.Command, _ []string) error {
			// A script's empty variable must not choose the last turn.
			if verb.Flags().Changed("snapshot") && request.Snapshot == "" {
				return errors.New("--snapshot needs an id")
			}
			return checkTurn(verb, request.Turn)
		},
		RunE: c.action(func(ctx context.Context, tuck *sidecar.Local, args []string) error {
			request.Paths = asPaths(args)
			rewound, err := withProgress(ctx, c, "rewinding", func(ctx context.Context) (api.Rewound, error) { return tuck.Rewind(ctx, request) })
			if err != nil {
				return err
			}
			defer c.warn(rewound.Warnings...)
			return report(c, rewound, printRewound)
		}),
	}
	verb.Flags().IntVar(&request.Turn, "turn", 0, "go back to the start of the turn with this `number` (default: the last)")
	verb.Flags().StringVar(&request.Snapshot, "snapshot", "", "go back to the snapshot with this `id`, or the start of one")
	verb.Flags().BoolVar(&request.Force, "force", false, "rewind although an agent is busy")
	return verb
}

func checkTurn(verb *cobra.Command, turn int) error {
	if verb.Flags().Changed("turn") && turn < 1 {
		return errors.New("--turn needs a number from 1 on, as `tuck list` shows them")
	}
	return nil
}

func asPaths(args []string) (paths []api.Path) {
	for _, arg := range args {
		paths = append(paths, api.Path(arg))
	}
	return paths
}

// summaryPaths is how many paths of each list a rewind's summary names.
const summaryPaths = 20

func printRewound(w io.Writer, rewound api.Rewound) {
	target := "snapshot " + escape(rewound.Snapshot)
	if rewound.Turn > 0 {
		target = fmt.Sprintf("the start of turn %d (%s)", rewound.Turn, target)
	}
	if rewound.Prompt == "" {
		fmt.Fprintf(w, "Nothing to take back since %s\n", target)
	} else {
		fmt.Fprintf(w, "Rewound to %s\n", target)
	}
	more := func(total int) {
		if total > summaryPaths {
			field(w, "", fmt.Sprintf("and %d more", total-summaryPaths))
		}
	}
	for _, change := range rewound.Changes[:min(len(rewound.Changes), summaryPaths)] {
		field(w, escape(change.Kind), escape(change.Path))
	}
	more(rewound.ChangesTotal)
	if rewound.Git {
		field(w, "git", "refs, the index and any operation in progress are as they were")
	}
	fields(w, "not saved, so kept", rewound.Kept[:min(len(rewound.Kept), summaryPaths)])
	more(rewound.KeptTotal)
	if rewound.Prompt != "" {
		field(w, "undo", "tuck rewind --snapshot "+escape(rewound.Undo))
	}
}
