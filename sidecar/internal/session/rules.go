package session

import (
	"os"

	"github.com/tuck/tuck/policy/exclude"
)

// locateRules returns the rules as this machine's links now place them. The user's own home counts even when it is not
// saved, since a link in it can lead into a root that is.
func (o Options) locateRules() *exclude.Rules {
	return o.Rules.Locate(exclude.Machine{
		Homes: []string{o.Home, os.Getenv("HOME")}, Workspace: o.Workspace, ReadDir: os.ReadDir, Readlink: os.Readlink,
	})
}
