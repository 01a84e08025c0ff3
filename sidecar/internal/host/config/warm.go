package config

import (
	"github.com/tuck/tuck/sidecar/internal/store"
)

// Warm says what is kept beside the snapshots, to make a wake fast.
type Warm struct {
	Caches bool `toml:"caches"`
	// Store is an s3:// URL or a directory, or empty.
	Store   string   `toml:"store"`
	MaxSize Size     `toml:"max_size"`
	Timeout Duration `toml:"timeout"`
	// Mount has a wake mount what is warm, and fetch it afterwards.
	Mount bool `toml:"mount"`
}

// UsesS3 says whether either store is in a bucket.
func (c *Config) UsesS3() bool { return store.IsS3(c.Store) || store.IsS3(c.Warm.Store) }
