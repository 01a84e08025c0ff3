package service

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/host/access"
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/session"
	"github.com/tuck/tuck/sidecar/internal/session/engine"
	"github.com/tuck/tuck/sidecar/internal/store"
	"github.com/tuck/tuck/sidecar/internal/wake"
)

// The boot's steps run in children, because each becomes the owner for good, and the service needs root after them:
// to make the workspace only if there is something to put in it, to learn its owner, and to mount the overlay.
const bootName = "tuck-boot"

type bootStep string

const (
	stepCheck   bootStep = "check"
	stepRestore bootStep = "restore"
	// stepReplace is for a disk that was kept while another VM went on with the session. Its own work has been saved.
	stepReplace bootStep = "restore over the earlier work"
	// stepRefill is for a VM that has kept its state and lost some roots, as when they are on a scratch disk.
	stepRefill bootStep = "refill"
)

type bootRequest struct {
	Step  bootStep
	Flags config.Flags
	// Replaced are the roots to refill.
	Replaced []string
}

type bootReply struct {
	// Next is the step that the check calls for, if any.
	Next     bootStep
	Replaced []string
	Woken    api.Woken
	Error    *api.Error
}

func (r *runner) inChild(ctx context.Context, step bootStep, replaced []string) (bootReply, error) {
	var reply bootReply
	child := exec.CommandContext(ctx, "/proc/self/exe")
	child.Args, child.Env, child.Stderr = []string{bootName}, access.HelperEnvironment(), os.Stderr
	// The child stops when its input closes, as it also does if this process is killed.
	input, err := child.StdinPipe()
	if err != nil {
		return reply, err
	}
	child.Cancel, child.WaitDelay = input.Close, 10*time.Second
	go func() { _ = json.NewEncoder(input).Encode(bootRequest{Step: step, Flags: r.Flags, Replaced: replaced}) }()
	output, err := child.Output()
	if err == nil {
		err = json.Unmarshal(output, &reply)
	}
	if err != nil {
		return reply, fmt.Errorf("run the %s: %w", step, errors.Join(err, ctx.Err()))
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
	case request.Step == stepCheck:
		reply, err = check(ctx, settings)
	case request.Step == stepRefill:
		reply.Woken, err = refill(ctx, settings.Config, request.Replaced)
	default:
		reply.Woken, err = engine.Restore(ctx, settings, session.RestoreOptions{Image: true, Force: request.Step == stepReplace})
	}
	if err != nil {
		reply.Error = api.ErrorOf(err)
	}
	return json.NewEncoder(os.Stdout).Encode(reply)
}

// check finds which restore, if any, this VM needs.
func check(ctx context.Context, settings *access.Settings) (reply bootReply, err error) {
	cfg := settings.Config
	release, _ := settings.ReadRelease() // a restore reads it again, and reports the failure
	e, err := engine.Open(cfg, access.Needs{Hook: true}, engine.Options{})
	if err != nil {
		return reply, err
	}
	defer e.Close()
	claimed, err := e.Session.Claimed(ctx)
	if err != nil {
		return reply, err
	}
	// A release proves that there was work: if the store has none, the restore must fail, not the session start afresh.
	released := len(bytes.TrimSpace(release)) > 0
	needed, err := e.Session.NeedsRestore(ctx)
	if err != nil { // the network may have been slow to come up
		needed, err = e.Session.NeedsRestore(ctx)
	}
	switch {
	case err != nil:
		return reply, e.Waker.Fail(ctx, err)
	case needed, released && !claimed:
		reply.Next = stepRestore
	case claimed && outrun(ctx, e, release):
		reply.Next = stepReplace
	case claimed:
		reply.Replaced, err = e.Session.ReplacedRoots(ctx)
		if len(reply.Replaced) > 0 {
			reply.Next = stepRefill
		}
	}
	if err == nil && reply.Next == "" { // no agent must start on work that could never be saved
		err = cmp.Or(e.Session.CheckKey(ctx), store.Supported(ctx, e.Session.Options().Store))
	}
	return reply, err
}

// outrun reports whether the release event is another VM's, which took the session from this disk, and whether all that is
// here has now been saved to one side.
func outrun(ctx context.Context, e *engine.Engine, event []byte) bool {
	released := e.Waker.Released(event)
	if released == "" {
		return false
	}
	if elsewhere, err := e.Session.SleptElsewhere(ctx, released); err != nil || !elsewhere {
		return false // if the store is down, the work that is here is the best there is
	}
	saved, err := e.Session.Save(ctx, session.SaveOptions{})
	return err == nil && saved.Complete
}

// refill restores the replaced roots from the newest snapshot, since a release event would be that of an earlier boot.
// It leaves alone the roots that have survived, which may hold newer work.
func refill(ctx context.Context, cfg *config.Config, replaced []string) (woken api.Woken, err error) {
	e, err := engine.Open(cfg, access.Needs{Roots: true, Hook: true}, engine.Options{})
	if err != nil {
		return woken, err
	}
	defer e.Close()
	if slices.Contains(replaced, cfg.Workspace) {
		surviving := slices.DeleteFunc(append([]string{cfg.Home}, cfg.Capture.ExtraRoots...), func(root string) bool { return slices.Contains(replaced, root) })
		options := session.RestoreOptions{Image: true, Surviving: surviving}
		// Work in the workspace shows that it has survived after all.
		if woken, err = e.Wake(ctx, wake.Options{RestoreOptions: options}); api.CodeOf(err) != api.CodeTargetHasWork {
			return woken, err
		}
	}
	if others := slices.DeleteFunc(replaced, func(root string) bool { return root == cfg.Workspace }); len(others) > 0 {
		woken.Warnings, err = e.Session.Refill(ctx, others)
		return woken, err
	}
	return api.Woken{}, nil
}
