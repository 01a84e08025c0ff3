package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/tuck/tuck/sidecar"
	"github.com/tuck/tuck/sidecar/api"
)

func (c *cli) keygen() *cobra.Command {
	return &cobra.Command{
		Use:   "keygen FILE",
		Short: "Make a key that encrypts snapshots",
		Long: `Write a new age identity to FILE, which only you can read. It never overwrites a file.
Name the file in TUCK_IDENTITY_FILE, --identity-file or encryption.identity_file.`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" || args[0] == "-" {
				return errors.New("keygen takes the path of the file to write")
			}
			return nil
		},
		RunE: func(_ *cobra.Command, args []string) error {
			c.parsed = true
			key, err := sidecar.Keygen(args[0])
			if err != nil {
				return err
			}
			return report(c, key, printKey)
		},
	}
}

func printKey(w io.Writer, key api.Key) {
	fmt.Fprintf(w, "Wrote a key to %s\n", escape(key.File))
	fmt.Fprintln(w, "Name that file in TUCK_IDENTITY_FILE. Keep a copy off this machine: nothing can be restored without it.")
}
