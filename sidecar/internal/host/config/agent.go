package config

import (
	"cmp"
	"os"
	"slices"

	"github.com/tuck/tuck/sidecar/internal/agent"
	"github.com/tuck/tuck/sidecar/internal/paths"
)

// AgentHome returns the directory in which coding agents look for their settings, or "" if it is not known.
func (c *Config) AgentHome() string { return cmp.Or(c.Home, c.userHome()) }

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
