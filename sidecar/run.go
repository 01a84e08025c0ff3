package sidecar

import (
	"context"
	"fmt"
	"os"

	"github.com/tuck/tuck/sidecar/internal/daemon/service"
)

// RunOptions says how the sidecar runs.
type RunOptions struct {
	// Service restores the session if this VM has not, waits for the workspace, and refuses the default store.
	Service bool
	// OnDemand is for a sidecar that a hook started. It ends once it has been idle.
	OnDemand bool
	JSONLog  bool
}

// Run is the sidecar. When ctx ends it makes a last save, and returns an error if that fails.
func (l *Local) Run(ctx context.Context, options RunOptions) error {
	return service.Run(ctx, l.settings, service.Options{Boot: options.Service, OnDemand: options.OnDemand, JSONLog: options.JSONLog})
}

// Enter is a container's entry point: it runs the sidecar as a child, then the command, and ends the sidecar after it.
// The command, which may be empty, must be the last of the process's arguments. The process must exit with code.
func (l *Local) Enter(options RunOptions, command []string) (code int, err error) {
	return service.Enter(l.settings, service.Options{Boot: options.Service, JSONLog: options.JSONLog}, command)
}

// RunHelper must be the first call in main. If tuck started this process as one of its helpers, it does that job, and
// the process must then exit with code.
func RunHelper() (ran bool, code int) {
	ran, err := service.RunHelper()
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %q\n", os.Args[0], err)
		return true, 1
	}
	return ran, 0
}
