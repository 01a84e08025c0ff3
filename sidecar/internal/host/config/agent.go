package config

import "cmp"

// AgentHome returns the directory in which coding agents look for their settings, or "" if it is not known.
func (c *Config) AgentHome() string { return cmp.Or(c.Home, c.userHome()) }
