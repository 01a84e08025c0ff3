package config

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/tuck/tuck/sidecar/internal/agent"
	"github.com/tuck/tuck/sidecar/internal/paths"
)

// AgentHome returns the directory in which coding agents look for their settings, or "" if it is not known.
func (c *Config) AgentHome() string { return cmp.Or(c.Home, c.userHome()) }

// WhyNotOnDemand says why a hook may not start a sidecar with these settings, or returns "".
func (c *Config) WhyNotOnDemand() string {
	for _, key := range []string{"workspace", "store", "session", "state", "socket", "hook.url", "hook.command"} {
		if origin := cmp.Or(c.overridden[key], c.entries[key].file); origin != "" {
			return fmt.Sprintf("no sidecar is running, and a hook starts none while %s sets %s; start it with `tuck run`, or start its service", origin, key)
		}
	}
	switch {
	case slices.ContainsFunc([]string{filepath.Dir(ServiceSocket), filepath.Join(filepath.Dir(systemFile), "tuck.env")}, paths.Exists):
		return "this machine runs tuck as a service, which does not serve this directory now; see `systemctl status tuck`"
	case c.Workspace == "":
		return "this directory is in no Git repository"
	case c.Workspace == "/" || paths.Within(paths.FollowLinks(c.userHome()), c.Workspace):
		return "the repository here holds your whole home directory; to protect that, run `tuck run` yourself"
	}
	return ""
}

// findArchives must come before the process becomes the owner, which removes the XDG variables.
func (c *Config) findArchives() {
	for _, archive := range agent.Archives(agent.Machine{Home: c.AgentHome(), Getenv: os.Getenv}) {
		archive.Dir = paths.FollowLinks(archive.Dir)
		overlaps := func(root string) bool {
			return paths.Within(root, archive.Dir) || root != c.Home && paths.Within(archive.Dir, root)
		}
		if !slices.ContainsFunc(append([]string{c.Workspace, c.Home}, c.Capture.ExtraRoots...), overlaps) {
			c.Archives = append(c.Archives, archive)
		}
	}
}
