// Tuck saves the work that exists only on a coding agent's VM, decides when the VM may sleep, and puts the work back
// on a fresh one. docs/commands.md describes each verb.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/tuck/tuck/sidecar"
)

// version is set by the linker in a packaged build.
var version string

func main() {
	if ran, code := sidecar.RunHelper(); ran {
		os.Exit(code)
	}
	os.Exit(run(os.Args[1:]))
}

func run(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second Ctrl-C kills. SIGTERM stays caught, since some supervisors repeat it, and would cut the last save short.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM)
	context.AfterFunc(ctx, stop)

	c := &cli{stdout: os.Stdout, stderr: os.Stderr}
	root := c.root()
	root.SetArgs(args)
	verb, err := root.ExecuteContextC(ctx)
	if err != nil && !c.parsed {
		c.json = c.json || asksForJSON(args)
		err = usageError(verb, err)
	}
	return c.exit(err)
}

// cli holds what every verb shares.
type cli struct {
	flags sidecar.Flags
	json  bool
	// parsed says that the command line was accepted, so an error is the verb's own.
	parsed         bool
	stdout, stderr *os.File
}

func (c *cli) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "tuck",
		Short: "Save a coding agent's work, decide when its VM may sleep, and restore it on a fresh one",
		Long: `tuck saves the work that exists only on this VM, decides when the VM may sleep,
and puts the work back on a fresh one.

Flags beat the environment, which beats the config file.
Exit codes: 0 done, 1 failed, 2 usage or config, 3 partial, 4 blocked, 5 busy.`,
		Version:           buildVersion(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		DisableAutoGenTag: true,
	}
	flags := root.PersistentFlags()
	flags.BoolVar(&c.json, "json", false, "print the result, or the error, as JSON")
	flags.StringVar(&c.flags.Workspace, "workspace", "", "the `directory` to save (TUCK_WORKSPACE; default: the repository around this one)")
	flags.StringVar(&c.flags.Store, "store", "", "the `location` of snapshots: a directory or s3://bucket/prefix (TUCK_STORE)")
	flags.StringVar(&c.flags.Session, "session", "", "the session's `name` in the store (TUCK_SESSION; required with s3://)")
	flags.StringVar(&c.flags.Home, "home", "", "a home `directory` to save and restore too (TUCK_HOME)")
	flags.StringVar(&c.flags.State, "state", "", "the `directory` of tuck's own state (TUCK_STATE)")
	flags.StringVar(&c.flags.Socket, "socket", "", "the `path` of the sidecar's socket (TUCK_SOCKET)")
	flags.StringVar(&c.flags.User, "user", "", "the `user` for whom root acts (TUCK_USER; default: the workspace's owner)")
	flags.StringVar(&c.flags.Config, "config", "", "the config `file` (TUCK_CONFIG; default: /etc/tuck/tuck.toml, then ~/.config/tuck/tuck.toml)")
	flags.StringVar(&c.flags.IdentityFile, "identity-file", "", "the `file` of the key that encrypts snapshots (TUCK_IDENTITY_FILE)")

	cobra.EnableCommandSorting = false
	group := func(title string, verbs ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, verb := range verbs {
			verb.GroupID = title
		}
		root.AddCommand(verbs...)
	}
	group("Save and restore", c.run(), c.status(), c.save(), c.restore(), c.rewind(), c.prompt(), c.warm(), c.unmount())
	group("Sleep", c.sleep(), c.activity(), c.hold(), c.events(), c.agent())
	group("Work on the store, from any machine", c.list(), c.turns(), c.show(), c.diff(), c.export(), c.verify(), c.gc(), c.doctor(), c.keygen())
	group("Look after all of a store's sessions", c.sessions(), c.remove(), c.expire())
	root.AddCommand(c.docs())
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		// Cobra checks arguments only if there is something to run, and would answer an unknown shell with help and exit 0.
		completion.RunE = func(verb *cobra.Command, _ []string) error { return verb.Help() }
	}
	return root
}

type actionFunc func(ctx context.Context, tuck *sidecar.Local, args []string) error

// action makes a verb's body from a function that needs the settings.
func (c *cli) action(body actionFunc) func(*cobra.Command, []string) error {
	return func(verb *cobra.Command, args []string) error {
		c.parsed = true
		tuck, err := sidecar.Load(c.flags)
		if err != nil {
			return err
		}
		return body(verb.Context(), tuck, args)
	}
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
