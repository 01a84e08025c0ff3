package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/tuck/tuck/policy/brief"
	"github.com/tuck/tuck/sidecar"
	"github.com/tuck/tuck/sidecar/api"
)

func (c *cli) rewind() *cobra.Command {
	var request api.RewindRequest
	verb := &cobra.Command{
		Use:        "rewind [PATH...]",
		SuggestFor: []string{"undo", "revert", "reset"},
		Short:      "Take back what an agent did in a turn, and nothing else",
		Long: `Take back the newest turn that changed something: its files, commits, branches,
stashes and staged changes. Run again, it takes back the turn before. What anyone
else did stays, and if that conflicts, nothing changes. With paths, only those
files go back. It saves first, so it can be undone.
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
			return report(c, rewound, func(w io.Writer, r api.Rewound) { printRewound(w, r, len(args) > 0) })
		}),
	}
	verb.Flags().IntVar(&request.Turn, "turn", 0, "take back the turn with this `number`, and those after it")
	verb.Flags().BoolVar(&request.Only, "only", false, "take back only the turn that is named, and not those after it")
	verb.Flags().BoolVarP(&request.DryRun, "dry-run", "n", false, "say what would be done, and change nothing")
	verb.Flags().StringVar(&request.Snapshot, "snapshot", "", "put everything back to the snapshot with this `id`, or the start of one")
	verb.Flags().BoolVar(&request.Force, "force", false, "rewind although an agent is busy, or turns overlapped")
	return verb
}

func checkTurn(verb *cobra.Command, turn int) error {
	if verb.Flags().Changed("turn") && turn < 1 {
		return errors.New("--turn needs a number from 1 on, as `tuck turns` shows them")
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

func rewindHeadline(r api.Rewound, onlyPaths bool) string {
	changed := r.ChangesTotal > 0 || r.Git || r.Prompt != ""
	if len(r.Turns) == 0 && r.Snapshot == r.Undo && !changed {
		return "Nothing to take back"
	}
	if len(r.Turns) == 0 {
		verb := map[bool]string{false: "Rewound to", true: "Would rewind to"}[r.DryRun]
		if !changed {
			verb = "Nothing to take back since"
		}
		return fmt.Sprintf("%s snapshot %s", verb, escape(r.Snapshot))
	}
	verb := map[bool]string{false: "Took back", true: "Would take back"}[r.DryRun]
	if !changed {
		verb = "Nothing to take back of"
	} else if onlyPaths {
		verb += " part of"
	}
	first := r.Turns[0]
	text := fmt.Sprintf("%s turn %d (%s)", verb, first.Number, humanize.Time(first.Started))
	if len(r.Turns) > 1 {
		text += " and " + count(len(r.Turns)-1, "later turn")
	}
	if first.Prompt != "" {
		text += ": " + escape(first.Prompt)
	}
	return text
}

// inTense turns a sentence that starts with what was done into one on what a dry run would do.
func inTense(sentence string, dryRun bool) string {
	if !dryRun {
		return sentence
	}
	done, rest, _ := strings.Cut(sentence, " ")
	verbs := map[string]string{"Took": "take", "Left": "leave", "Brought": "bring", "Switched": "switch", "Put": "put"}
	return "Would " + cmp.Or(verbs[done], strings.TrimSuffix(strings.ToLower(done), "d")) + " " + rest
}

func printRewound(w io.Writer, rewound api.Rewound, onlyPaths bool) {
	fmt.Fprintln(w, rewindHeadline(rewound, onlyPaths))
	more := func(shown, total int) {
		if total > shown {
			field(w, "", fmt.Sprintf("and %d more", total-shown))
		}
	}
	for _, change := range rewound.Changes[:min(len(rewound.Changes), summaryPaths)] {
		if slices.Contains(rewound.Merged, change.Path) {
			field(w, "merged", escape(change.Path)+" (later edits are kept)")
		} else {
			field(w, escape(change.Kind), escape(change.Path))
		}
	}
	more(summaryPaths, rewound.ChangesTotal)
	for _, ref := range rewound.Refs[:min(len(rewound.Refs), summaryPaths)] {
		change := brief.RefChange{Repository: string(ref.Repository), Ref: string(ref.Ref), Kind: ref.Kind, To: string(ref.To), Commits: ref.CommitsTotal}
		field(w, "git", inTense(change.Sentence(escape), rewound.DryRun))
		for _, commit := range ref.Commits {
			field(w, "", "  "+shortCommit(commit.ID)+" "+escape(commit.Subject))
		}
		more(len(ref.Commits), ref.CommitsTotal)
	}
	if more(summaryPaths, len(rewound.Refs)); rewound.Git && len(rewound.Refs) == 0 {
		field(w, "git", inTense("Put back the index or other state, but no branch.", rewound.DryRun))
	}
	for _, kept := range rewound.KeptBecause[:min(len(rewound.KeptBecause), summaryPaths)] {
		field(w, "kept", escape(kept.Path)+": "+escape(kept.Why))
	}
	if more(summaryPaths, rewound.KeptTotal); rewound.Prompt != "" {
		field(w, "undo", "tuck rewind --snapshot "+escape(rewound.Undo))
	}
}
