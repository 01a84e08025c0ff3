package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tuck/tuck/sidecar"
)

func (c *cli) prompt() *cobra.Command {
	var once bool
	verb := &cobra.Command{
		Use:   "prompt",
		Short: "Print what the agent should be told after a restore or a rewind",
		Long:  "Print the prompt of the last restore or rewind. If the service is still restoring, it waits.",
		Args:  noArgs,
		RunE: c.action(func(ctx context.Context, tuck *sidecar.Local, _ []string) error {
			get := tuck.Prompt
			if once {
				get = tuck.TakePrompt
			}
			briefing, err := get(ctx)
			if err != nil {
				return err
			}
			if c.json {
				return writeJSON(c.stdout, briefing)
			}
			return c.text(briefing.Prompt)
		}),
	}
	verb.Flags().BoolVar(&once, "once", false, "print only the prompts that have not been given yet, and mark them as given")
	return verb
}
