package main

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/tuck/tuck/sidecar"
	"github.com/tuck/tuck/sidecar/api"
)

func (c *cli) activity() *cobra.Command {
	var activity api.ActivityReport
	verb := &cobra.Command{
		Use:   "activity busy|idle",
		Short: "Report that an agent's turn has begun, or ended",
		Long: `Busy keeps the VM awake until the same agent reports idle, or sleep.busy_for has
passed. The state at a turn's start and end is captured before this returns, and
becomes a snapshot. Nothing is printed without --json.`,
		ValidArgs: []string{string(api.ActivityBusy), string(api.ActivityIdle)},
		Args: func(verb *cobra.Command, args []string) error {
			if len(args) != 1 || cobra.OnlyValidArgs(verb, args) != nil {
				return errors.New(`activity takes one argument: "busy" or "idle"`)
			}
			return nil
		},
		RunE: c.action(promptly(func(ctx context.Context, tuck *sidecar.Local, args []string) error {
			activity.State = api.Activity(args[0])
			dir, _ := os.Getwd()                                                             // the turn may have removed it
			if activity.Prompt = api.FirstLine(activity.Prompt); activity.Transcript == "" { // a transcript from elsewhere would be ignored
				activity.Directory = api.Path(dir)
			}
			if err := tuck.Client().Report(ctx, activity); err != nil {
				return err
			}
			// A runtime's hooks often feed what is printed to the model.
			return report(c, activity, func(io.Writer, api.ActivityReport) {})
		})),
	}
	verb.Flags().StringVar(&activity.Transcript, "transcript", "", "register the chat transcript's `location`, a path or URL, for the wake prompt")
	verb.Flags().StringVar(&activity.Agent, "agent", "", "the agent's `id`, if several share the workspace")
	verb.Flags().StringVar(&activity.Prompt, "prompt", "", "with busy: what the user asked, as `text`; its first line names the turn")
	verb.Flags().BoolVar(&activity.NewTurn, "new-turn", false, "with busy: start a turn even if the agent's last one has not ended")
	return verb
}
