package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/tuck/tuck/sidecar"
	"github.com/tuck/tuck/sidecar/api"
)

func (c *cli) turns() *cobra.Command {
	return &cobra.Command{
		Use:        "turns",
		SuggestFor: []string{"timeline", "history"},
		Short:      "List the agents' turns, newest first, with what each asked and changed",
		Args:       noArgs,
		RunE: c.action(func(ctx context.Context, tuck *sidecar.Local, _ []string) error {
			turns, err := withProgress(ctx, c, "listing", tuck.Turns)
			if err != nil {
				return err
			}
			if len(turns) == 0 {
				fmt.Fprintf(c.stderr, "there are no turns in %s; `tuck agent install` has an agent report them\n", escape(tuck.String()))
			}
			colour := isTerminal(c.stdout) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
			return report(c, turns, func(w io.Writer, turns []api.Turn) { printTurns(w, turns, colour) })
		}),
	}
}

func printTurns(w io.Writer, turns []api.Turn, colour bool) {
	// Every row has the same escape codes, so that the columns line up.
	paint := func(code, text string) string {
		if !colour {
			return text
		}
		return "\x1b[" + code + "m" + text + "\x1b[0m"
	}
	most := 1
	for _, turn := range turns {
		if turn.Work != nil {
			most = max(most, turn.Work.LinesAdded+turn.Work.LinesRemoved)
		}
	}
	const width = 10
	bar := func(sign string, lines int) string {
		return strings.Repeat(sign, min(lines, (lines*width+most-1)/most))
	}
	if len(turns) > 0 {
		fmt.Fprintf(w, "TURN\tSTARTED\tAGENT\tFILES\tLINES%s%s\tCOMMITS\tSTATE\tPROMPT\n", paint("32", ""), paint("31", ""))
	}
	for _, turn := range turns {
		files, lines, commits, work := "-", "-", "-", cmp.Or(turn.Work, &api.Work{})
		if turn.Work != nil {
			files, lines, commits = strconv.Itoa(work.Files), fmt.Sprintf("+%d -%d ", work.LinesAdded, work.LinesRemoved), strconv.Itoa(work.CommitsTotal)
		}
		state := "done"
		if turn.TakenBack {
			state = "taken back"
		} else if turn.Late {
			state = "not protected"
		} else if turn.End == "" {
			state = "not ended"
		} else if turn.Continues > 0 {
			state = fmt.Sprint("continues ", turn.Continues)
		}
		agent, _, _ := strings.Cut(turn.Agent, ":") // the rest names a conversation
		fmt.Fprintf(w, "%d\t%s\t%s\t%s\t%s%s%s\t%s\t%s\t%s\n", turn.Number, humanize.Time(turn.Started), cmp.Or(escape(agent), "-"), files,
			lines, paint("32", bar("+", max(0, work.LinesAdded))), paint("31", bar("-", max(0, work.LinesRemoved))), commits, state, cmp.Or(escape(turn.Prompt), "-"))
	}
}
