package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func (c *cli) docs() *cobra.Command {
	verb := &cobra.Command{Use: "docs", Short: "Write documentation for packaging", Hidden: true}
	verb.AddCommand(&cobra.Command{
		Use:   "man DIR",
		Short: "Write the man pages into a directory",
		Args:  cobra.ExactArgs(1),
		RunE: func(verb *cobra.Command, args []string) error {
			c.parsed = true
			if err := os.MkdirAll(args[0], 0o755); err != nil {
				return err
			}
			return writeManPages(verb.Root(), args[0])
		},
	})
	return verb
}

// writeManPages covers a verb and those beneath it. Cobra's own generator goes through a Markdown parser, whose
// set-up would slow the start of every command.
func writeManPages(verb *cobra.Command, dir string) error {
	var related []string
	if verb.HasParent() {
		related = append(related, manName(verb.Parent())+"(1)")
	}
	for _, child := range verb.Commands() {
		if !child.IsAvailableCommand() {
			continue
		}
		if err := writeManPages(child, dir); err != nil {
			return err
		}
		related = append(related, manName(child)+"(1)")
	}
	verb.InitDefaultHelpFlag()
	page := fmt.Sprintf(".TH %q 1 \"\" %q \"tuck manual\"\n.nh\n", strings.ToUpper(manName(verb)), "tuck "+buildVersion())
	for _, section := range []struct{ title, text string }{
		{"NAME", manName(verb) + ` \- ` + roff(verb.Short)},
		{"SYNOPSIS", `\fB` + roff(verb.UseLine()) + `\fP`},
		{"DESCRIPTION", roff(verb.Long)},
		{"OPTIONS", manFlags(verb.NonInheritedFlags())},
		{"OPTIONS OF EVERY VERB", manFlags(verb.InheritedFlags())},
		{"EXAMPLE", roff(verb.Example)},
		{"SEE ALSO", strings.Join(related, ", ")},
	} {
		if section.text != "" {
			page += ".SH " + section.title + "\n" + strings.TrimRight(section.text, "\n") + "\n"
		}
	}
	return os.WriteFile(filepath.Join(dir, manName(verb)+".1"), []byte(page), 0o644)
}

func manName(verb *cobra.Command) string { return strings.ReplaceAll(verb.CommandPath(), " ", "-") }

func manFlags(flags *pflag.FlagSet) (text string) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		names := "--" + flag.Name
		if flag.Shorthand != "" {
			names = "-" + flag.Shorthand + ", " + names
		}
		value, usage := pflag.UnquoteUsage(flag)
		switch flag.DefValue {
		case "", "false", "0", "0s", "[]":
		default:
			usage += " (default: " + flag.DefValue + ")"
		}
		text += fmt.Sprintf(".TP\n\\fB%s\\fP \\fI%s\\fP\n%s\n", roff(names), value, roff(usage))
	})
	return text
}

// roff keeps text from being taken for commands. An indented line stays a line of its own.
func roff(text string) string {
	lines := strings.Split(strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`).Replace(text), "\n")
	for i, line := range lines {
		switch {
		case strings.HasPrefix(line, "."):
			lines[i] = `\&` + line
		case strings.HasPrefix(line, " "), strings.HasPrefix(line, "\t"):
			lines[i] = ".EX\n" + line + "\n.EE"
		case line == "" && len(lines) > 1:
			lines[i] = ".PP"
		}
	}
	return strings.Join(lines, "\n")
}
