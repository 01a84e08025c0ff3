package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tuck/tuck/sidecar"
	"github.com/tuck/tuck/sidecar/api"
)

func (c *cli) agent() *cobra.Command {
	verb := &cobra.Command{
		Use:   "agent",
		Short: "Wire a coding agent to tuck",
		Args:  noArgs,
		RunE:  func(verb *cobra.Command, _ []string) error { return verb.Help() },
	}
	install := c.wire("install", "Add tuck's hooks to an agent's settings", false)
	install.Long = `Add hooks that report the agent's turns and transcript, and give it each prompt
once. All else in its settings stays, and running this again changes nothing.
The hooks get the --config, --socket and like flags that are given here.`
	verb.AddCommand(install, c.wire("uninstall", "Take tuck's hooks out of an agent's settings", true), c.agentHook())
	return verb
}

func (c *cli) wire(name, short string, remove bool) *cobra.Command {
	options := sidecar.WireOptions{Remove: remove}
	verb := &cobra.Command{
		Use:       name + " " + strings.Join(sidecar.Agents(), "|"),
		Short:     short,
		ValidArgs: sidecar.Agents(),
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("%s takes one argument: %s", name, strings.Join(sidecar.Agents(), ", "))
			}
			return nil
		},
		RunE: c.action(func(_ context.Context, tuck *sidecar.Local, args []string) error {
			options.System = options.System || options.Root != ""
			wired, err := tuck.Wire(args[0], options)
			if err != nil {
				return err
			}
			defer c.warn(wired.Warnings...)
			return report(c, wired, func(w io.Writer, wired api.Wired) { printWired(w, wired, remove) })
		}),
	}
	verb.Flags().BoolVar(&options.System, "system", false, "change the machine-wide settings under /etc, as for an image")
	verb.Flags().StringVar(&options.Root, "root", "", "as --system, in an image whose root is this `directory`")
	return verb
}

func printWired(w io.Writer, wired api.Wired, removed bool) {
	format := "tuck's hooks are in %s already\n"
	switch {
	case removed && wired.Changed:
		format = "Removed tuck's hooks from %s\n"
	case removed:
		format = "tuck has no hooks in %s\n"
	case wired.Changed:
		format = "Added tuck's hooks to %s\n"
	}
	fmt.Fprintf(w, format, escape(wired.File))
}

func (c *cli) agentHook() *cobra.Command {
	return &cobra.Command{
		Use:   "hook AGENT",
		Short: "Answer one of the agent's hooks, which run this themselves",
		Long:  "Read a hook's JSON from standard input, and report it to the sidecar. It exits 0 whatever goes wrong.",
		Args:  cobra.ExactArgs(1),
		Run: func(verb *cobra.Command, args []string) {
			if err := sidecar.AnswerHook(verb.Context(), c.flags, args[0], os.Stdin, c.stdout); err != nil {
				fmt.Fprintf(c.stderr, "tuck: %s\n", escape(err.Error()))
			}
		},
	}
}
