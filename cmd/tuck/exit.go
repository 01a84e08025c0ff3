package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tuck/tuck/sidecar/api"
)

// An exitCode ends a verb that has already printed its result.
type exitCode int

const (
	exitFailed exitCode = iota + 1
	exitUsage
	exitPartial
	exitBlocked
	exitBusy
)

func (e exitCode) Error() string { return fmt.Sprintf("exit %d", int(e)) }

// exit reports err and returns the process's exit code.
func (c *cli) exit(err error) int {
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	failure := api.ErrorOf(err)
	if c.json {
		_ = writeJSON(c.stderr, failure)
	} else {
		fmt.Fprintf(c.stderr, "tuck: %s [%s]\n", indented(failure.Message, "  "), escape(failure.Code))
		fmt.Fprintf(c.stderr, "hint: %s\n", indented(failure.Hint, "  "))
	}
	switch failure.Code {
	case api.CodeUsage, api.CodeConfig:
		return int(exitUsage)
	case api.CodePartial:
		return int(exitPartial)
	}
	return int(exitFailed)
}

func usageError(verb *cobra.Command, err error) error {
	// Cobra spreads its suggestions over several lines.
	message := strings.Join(strings.Fields(strings.Replace(err.Error(), "\n\nDid you mean this?", "; did you mean:", 1)), " ")
	return api.Errorf(api.CodeUsage, "%s", message).WithHint(fmt.Sprintf("see `%s --help`", verb.CommandPath()))
}

func noArgs(verb *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("%s takes no arguments, but got %q", verb.Name(), args[0])
	}
	return nil
}

// asksForJSON finds --json in a command line that was refused before the parser reached it.
func asksForJSON(args []string) bool {
	if end := slices.Index(args, "--"); end >= 0 {
		args = args[:end]
	}
	return slices.Contains(args, "--json")
}
