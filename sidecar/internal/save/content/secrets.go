package content

import (
	"bytes"
	"path"
	"strings"

	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
)

// Secrets is the kind of secret that a file may hold, and that can be taken out of it.
type Secrets uint8

// The kinds.
const (
	NoSecrets Secrets = iota
	// InURLs is for Git's logs, which quote remotes' addresses.
	InURLs
	InGitConfig
	InClaudeConfig
)

// largestScrubbed bounds a file that is held in memory to be scrubbed.
const largestScrubbed = 64 << 20

// SecretsInGitDir returns the kind for a path in a Git directory.
func SecretsInGitDir(rel string) Secrets {
	switch first, _, _ := strings.Cut(rel, "/"); {
	case first == "logs" || first == "FETCH_HEAD" || first == "remotes" || first == "branches":
		return InURLs
	case first == rel && (strings.Contains(rel, "config") || path.Ext(rel) == ".inc"):
		return InGitConfig
	}
	return NoSecrets
}

// Scrub returns data without its secrets, and a Content that says what was taken out.
func (s Secrets) Scrub(data []byte) (clean []byte, c Content) {
	var removed []string
	switch s {
	case NoSecrets:
		return data, c
	case InURLs:
		clean = exclude.ScrubURLs(data)
	case InGitConfig:
		clean, removed = exclude.ScrubGitConfig(data), exclude.RemovedSettings(data)
	case InClaudeConfig:
		clean, removed = exclude.ScrubClaudeConfig(data)
	}
	c.Scrubbed = !bytes.Equal(clean, data)
	if len(removed) > 0 {
		c.Details = &Details{}
		for _, key := range removed {
			c.Details.Removed = append(c.Details.Removed, api.Path(key))
		}
	}
	return clean, c
}
