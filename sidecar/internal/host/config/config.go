// Package config turns flags, the environment, systemd credentials and the config files into one checked Config.
//
// They take precedence in that order, and an empty value counts as unset. Every path in a loaded Config is absolute.
// Loading writes nothing, starts no process and reads no secret. Its errors say where the bad value came from.
package config

import (
	"math"
	"os"
	"time"

	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/internal/agent"
	"github.com/tuck/tuck/sidecar/internal/save/budget"
	"github.com/tuck/tuck/sidecar/internal/store"
)

const (
	// systemFile is the config file that is read, if it exists, when no other is named. The user's own goes on top.
	systemFile = "/etc/tuck/tuck.toml"
	// ServiceSocket is where the packaged service listens.
	ServiceSocket = "/run/tuck/tuck.sock"
)

// Config holds every setting. The TOML tags are the file's keys.
type Config struct {
	// Workspace is empty when none is named and the current directory is in no repository.
	Workspace string `toml:"workspace"`
	// Store is an s3:// URL or a directory.
	Store string `toml:"store"`
	// Session is empty when none is named or can be derived; so then are the default State and Socket.
	Session string `toml:"session"`
	Home    string `toml:"home"`
	State   string `toml:"state"`
	Socket  string `toml:"socket"`
	User    string `toml:"user"`
	// Release is the file that holds the manager's release event.
	Release string `toml:"release"`
	Overlay bool   `toml:"overlay"`
	Runtime string `toml:"runtime"`

	Capture    Capture    `toml:"capture"`
	Sleep      Sleep      `toml:"sleep"`
	Transfer   Transfer   `toml:"transfer"`
	Retention  Retention  `toml:"retention"`
	Hook       Hook       `toml:"hook"`
	Encryption Encryption `toml:"encryption"`
	S3         S3         `toml:"s3"`
	Wake       Wake       `toml:"wake"`
	Warm       Warm       `toml:"warm"`
	Service    Service    `toml:"service"`

	// File is the last config file that was read, if any.
	File string `toml:"-"`
	// Archives are where the agents keep their conversations, unless that is in the workspace or an extra root.
	Archives []agent.Archive `toml:"-"`
	// Owner is nil unless root is acting for another user.
	Owner *Owner `toml:"-"`
	// DefaultStore, DefaultSession and DefaultSocket say that nothing named the setting.
	DefaultStore   bool `toml:"-"`
	DefaultSession bool `toml:"-"`
	DefaultSocket  bool `toml:"-"`

	// limits are the limits on size that were set. The others are as large as can be.
	limits budget.Limits
	// overridden maps a key to the flag, variable or credential that set it, and entries to its line in a file.
	overridden map[string]string
	entries    map[string]entry
	// written maps a directory to the path that named it, where the two differ by links.
	written map[string]string
	// moves are read at the start, since becoming the owner removes the XDG variables.
	moves []exclude.Move
	// tokenFiles hold what buys the store's keys. They too are read at the start.
	tokenFiles []string
}

// Capture says what is saved, and how often.
type Capture struct {
	Interval      Duration            `toml:"interval"`
	MaxFile       Size                `toml:"max_file"`
	MaxTotal      Size                `toml:"max_total"`
	MaxOptional   Size                `toml:"max_optional"`
	ExtraRoots    []string            `toml:"extra_roots"`
	SelfContained bool                `toml:"self_contained"`
	Keep          []string            `toml:"keep"`
	Exclude       []string            `toml:"exclude"`
	AgentState    []string            `toml:"agent_state"`
	Caches        []exclude.CacheRule `toml:"caches"`
}

// Sleep sets the sleep policy.
type Sleep struct {
	IdleAfter     Duration `toml:"idle_after"`
	Attempts      int      `toml:"attempts"`
	Window        Duration `toml:"window"`
	RetryDelay    Duration `toml:"retry_delay"`
	BusyFor       Duration `toml:"busy_for"`
	Fallback      string   `toml:"fallback"`
	VerifyTimeout Duration `toml:"verify_timeout"`
}

// Transfer bounds requests to the store.
type Transfer struct {
	Stall Duration `toml:"stall"`
}

// Retention says how many snapshots stay.
type Retention struct {
	Keep int `toml:"keep"`
	// Turns is how many turns keep their snapshots besides. With 0, turns make none.
	Turns int `toml:"turns"`
}

// Hook says how the manager is told. At most one of URL and Command is set.
type Hook struct {
	URL        string   `toml:"url"`
	Command    []string `toml:"command"`
	SecretFile string   `toml:"secret_file"`
	Timeout    Duration `toml:"timeout"`
}

// Encryption names the key, if there is one.
type Encryption struct {
	IdentityFile string `toml:"identity_file"`
	// Required makes a missing key an error.
	Required bool `toml:"required"`
	// AllowClear lets a VM with no key start a session in a bucket, or save to one that is encrypted.
	AllowClear bool `toml:"allow_clear"`
}

// S3 says how an s3:// store is reached.
type S3 struct {
	Endpoint        string `toml:"endpoint"`
	Region          string `toml:"region"`
	CredentialsFile string `toml:"credentials_file"`
	ConfigFile      string `toml:"config_file"`
	Profile         string `toml:"profile"`
	CABundle        string `toml:"ca_bundle"`
}

// Wake shapes the wake prompt.
type Wake struct {
	// Template is a file.
	Template string `toml:"template"`
}

// Service bounds the sidecar's shutdown.
type Service struct {
	ShutdownDeadline Duration `toml:"shutdown_deadline"`
}

func defaults() *Config {
	return &Config{
		written:    map[string]string{},
		overridden: map[string]string{},
		entries:    map[string]entry{},
		moves:      exclude.MovesIn(os.Getenv),
		tokenFiles: []string{os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE"), os.Getenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")},
		Runtime:    "vm",
		Capture:    Capture{Interval: Duration{30 * time.Second}, MaxFile: 1 << 30, MaxTotal: 4 << 30, MaxOptional: 256 << 20},
		Sleep: Sleep{
			IdleAfter:     Duration{15 * time.Minute},
			Attempts:      3,
			Window:        Duration{15 * time.Minute},
			RetryDelay:    Duration{6 * time.Minute},
			BusyFor:       Duration{2 * time.Hour},
			Fallback:      "always",
			VerifyTimeout: Duration{5 * time.Minute},
		},
		Transfer:  Transfer{Stall: Duration{store.DefaultStall}},
		Retention: Retention{Keep: 20, Turns: 50},
		Hook:      Hook{Timeout: Duration{30 * time.Second}},
		S3:        S3{Profile: "default"},
		Warm:      Warm{MaxSize: 4 << 30, Timeout: Duration{2 * time.Minute}},
		Service:   Service{ShutdownDeadline: Duration{time.Minute}},
	}
}

// Rules compiles the rules for caches, exclusions and agent state.
func (c *Config) Rules() (*exclude.Rules, error) {
	return exclude.New(exclude.Config{
		Caches:     c.Capture.Caches,
		Keep:       c.Capture.Keep,
		Exclude:    c.Capture.Exclude,
		AgentState: c.Capture.AgentState,
		Moves:      c.moves,
	})
}

// Budget returns the limits on size that checkpoints and turns keep to.
func (c *Config) Budget() budget.Limits {
	return budget.Limits{File: int64(c.Capture.MaxFile), Total: int64(c.Capture.MaxTotal), Optional: int64(c.Capture.MaxOptional)}
}

// Limits returns the limits on size that every save keeps to: those that were set. No release ever rests on a store that
// is lost with the machine, so there every save keeps to the budget.
func (c *Config) Limits() budget.Limits {
	if c.LocalStore() != nil {
		return c.Budget()
	}
	return c.limits
}

// deriveUnset works out what depends on whether a key was set.
func (l *loader) deriveUnset() {
	limit := func(key string, size Size) int64 {
		if l.entries[key].line == 0 {
			return math.MaxInt64
		}
		return int64(size)
	}
	l.limits = budget.Limits{
		File: limit("capture.max_file", l.Capture.MaxFile), Total: limit("capture.max_total", l.Capture.MaxTotal),
		Optional: limit("capture.max_optional", l.Capture.MaxOptional),
	}
	if l.entries["sleep.retry_delay"].line == 0 { // the last try starts when a fifth of the window is left
		l.Sleep.RetryDelay.Duration = l.Sleep.Window.Duration * 4 / 5 / time.Duration(max(1, l.Sleep.Attempts-1))
	}
}

// Chosen reports whether the caller chose a setting. One in the system's config file does not count: the service may
// override that from an environment that the caller cannot read.
func (c *Config) Chosen(key string) bool { return c.overridden[key] != "" || c.entries[key].chosen }
