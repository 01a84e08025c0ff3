package config

import (
	"cmp"
	"path/filepath"
	"syscall"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/store"
	"github.com/tuck/tuck/sidecar/internal/store/awskeys"
)

// StoreOptions returns what opens the store. Credentials is an [awskeys.Fetcher], or asks a process that has one.
func (c *Config) StoreOptions(credentials func() (awskeys.Keys, error)) store.Options {
	return store.Options{
		Location:    c.Store,
		Endpoint:    c.S3.Endpoint,
		Region:      c.S3.Region,
		CABundle:    c.S3.CABundle,
		Credentials: credentials,
		Stall:       c.Transfer.Stall.Duration,
	}
}

// KeyOptions says where the store's keys are found. It must be called before the process becomes the owner.
func (c *Config) KeyOptions() awskeys.Options {
	// Root's HOME can be the owner's, as under sudo -E or in an image that sets it.
	home := ownHome()
	alone := func(name string) bool { return RootsAlone(filepath.Join("/", home, ".aws", name)) }
	return awskeys.Options{
		Profile: c.S3.Profile, CredentialsFile: c.S3.CredentialsFile, ConfigFile: c.S3.ConfigFile,
		Home: home, ForeignHome: c.Owner != nil && (!alone("config") || !alone("credentials")),
		Endpoint: c.S3.Endpoint, Region: c.S3.Region, CABundle: c.S3.CABundle,
		// A source that hangs must give up before the request does, or the store would get the blame.
		Timeout: c.Transfer.Stall.Duration * 2 / 3,
	}
}

// fillFromProfile takes from the AWS config file what nothing else has said of the server.
func (l *loader) fillFromProfile() error {
	if !l.UsesS3() {
		return nil
	}
	server := l.KeyOptions().Server()
	l.S3.Endpoint, l.S3.CABundle = cmp.Or(l.S3.Endpoint, server.Endpoint), cmp.Or(l.S3.CABundle, server.CABundle)
	// On Amazon a profile's region is only its user's usual one, and the bucket knows better.
	if l.S3.Endpoint != "" {
		l.S3.Region = cmp.Or(l.S3.Region, server.Region)
	}
	if err := store.CheckEndpoint(l.S3.Endpoint); err != nil {
		return l.errorf("s3.profile", "the endpoint_url of %q %w", l.S3.Profile, err)
	}
	return nil
}

// LocalStore says why the store will be lost with this machine, or is nil. No VM is released on such a store.
func (c *Config) LocalStore() *api.Error {
	if c.DefaultStore || c.Store != "" && c.Store == paths.FollowLinks(filepath.Join("/", c.defaultStore())) {
		return api.Errorf(api.CodeStoreLocal, "the default store %q is on this machine, and will not outlive it", c.Store).
			WithHint("name another with --store or TUCK_STORE")
	}
	for _, root := range append([]string{c.Workspace, c.Home}, c.Capture.ExtraRoots...) {
		if paths.Within(c.Store, root) && nearestStatus(c.Store).Dev == nearestStatus(root).Dev {
			return api.Errorf(api.CodeStoreLocal, "the store %q lies inside %q, and would be lost with it", c.Store, root).
				WithHint("name a store that outlives this machine; a bucket is written s3://BUCKET/PREFIX")
		}
	}
	return nil
}

// nearestStatus lets the nearest existing parent stand for a path that is yet to be made.
func nearestStatus(path string) (stat syscall.Stat_t) {
	for syscall.Stat(path, &stat) != nil && path != "/" {
		path = filepath.Dir(path)
	}
	return stat
}
