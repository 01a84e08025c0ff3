package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/host/access"
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/session/engine"
	"github.com/tuck/tuck/sidecar/internal/wake"
)

// The boot's steps run in children, because each becomes the owner for good, and the service needs root after them:
// to make the workspace only if there is something to put in it, to learn its owner, and to mount the overlay.
const bootName = "tuck-boot"

// bootRequest asks a child to carry out a plan or, if that is nil, to make one.
type bootRequest struct {
	Flags config.Flags
	Plan  *wake.Plan
}

type bootReply struct {
	Plan  wake.Plan
	Woken api.Woken
	Error *api.Error
}

func (r *runner) inChild(ctx context.Context, plan *wake.Plan) (bootReply, error) {
	var reply bootReply
	child := exec.CommandContext(ctx, "/proc/self/exe")
	child.Args, child.Env, child.Stderr = []string{bootName}, access.HelperEnvironment(), os.Stderr
	// The child stops when its input closes, as it also does if this process is killed.
	input, err := child.StdinPipe()
	if err != nil {
		return reply, err
	}
	child.Cancel, child.WaitDelay = input.Close, 10*time.Second
	go func() { _ = json.NewEncoder(input).Encode(bootRequest{Flags: r.Flags, Plan: plan}) }()
	output, err := child.Output()
	if err == nil {
		err = json.Unmarshal(output, &reply)
	}
	if err != nil {
		return reply, fmt.Errorf("run %s: %w", bootName, errors.Join(err, ctx.Err()))
	}
	if reply.Error != nil {
		return reply, reply.Error
	}
	return reply, nil
}

func runBootStep() error {
	slog.SetDefault(newLog(false))
	var request bootRequest
	if err := json.NewDecoder(os.Stdin).Decode(&request); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()
	var reply bootReply
	settings, err := access.Load(request.Flags)
	switch {
	case err != nil:
	case request.Plan == nil:
		reply.Plan, err = engine.PlanBoot(ctx, settings)
	default:
		reply.Woken, err = engine.Boot(ctx, settings, *request.Plan)
	}
	if err != nil {
		reply.Error = api.ErrorOf(err)
	}
	return json.NewEncoder(os.Stdout).Encode(reply)
}
