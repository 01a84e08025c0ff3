// Package sidecar is what the tuck command does: each verb asks the running sidecar, or opens the session itself.
//
// It serves that command, and takes the process for its own: it may change the process's user for good, replace it, or
// start its binary again as a helper. A runtime talks to a sidecar through package client.
package sidecar

import (
	"context"
	"fmt"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/client"
	"github.com/tuck/tuck/sidecar/internal/host/access"
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/progress"
)

// Flags holds what the command line said.
type Flags = config.Flags

// Local is tuck on this machine, with its settings checked. A process may call Client and String freely, and one other method once.
type Local struct {
	settings *access.Settings
}

// Load reads the flags, the environment and the config file.
func Load(flags Flags) (*Local, error) {
	settings, err := access.Load(flags)
	if err != nil {
		return nil, err
	}
	return &Local{settings: settings}, nil
}

func (l *Local) config() *config.Config { return l.settings.Config }

// Client returns a client of the socket that the settings lead to.
func (l *Local) Client() *client.Client { return client.New(l.config().ClientSocket()) }

// String names the session and its store.
func (l *Local) String() string {
	return fmt.Sprintf("the session %q in %q", l.config().Session, l.config().Store)
}

type progressKey struct{}

// WithProgress returns a context under which long work calls report, from any goroutine.
func WithProgress(ctx context.Context, report func(api.Progress)) context.Context {
	return progress.With(context.WithValue(ctx, progressKey{}, report), report)
}
