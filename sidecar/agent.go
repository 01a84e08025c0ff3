package sidecar

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/client"
	"github.com/tuck/tuck/sidecar/internal/agent"
	"github.com/tuck/tuck/sidecar/internal/daemon/ondemand"
	"github.com/tuck/tuck/sidecar/internal/host/beacon"
	"github.com/tuck/tuck/sidecar/internal/host/privilege"
	"github.com/tuck/tuck/sidecar/internal/paths"
)

// Agents returns the names of the coding agents whose hooks tuck can install.
func Agents() []string { return agent.Names() }

// WireOptions says which of an agent's settings to change, and how.
type WireOptions struct {
	// System chooses the machine-wide settings, as an image needs, over the user's. Root then stands for "/".
	System bool
	Root   string
	// Remove takes tuck's hooks out.
	Remove bool
}

// Wire puts tuck's hooks into an agent's settings. The hooks get the flags that these settings were loaded from.
func (l *Local) Wire(name string, o WireOptions) (api.Wired, error) {
	a, err := agent.Named(name)
	if err != nil {
		return api.Wired{}, err
	}
	tuck, err := l.hookCommand()
	if err != nil {
		return api.Wired{}, err
	}
	machine := agent.Machine{Home: l.config().AgentHome(), Workspace: l.config().Workspace, Root: o.Root, Getenv: os.Getenv}
	if o.Root != "" {
		machine.Workspace = ""
	}
	if owner := l.config().Owner; !o.System && owner != nil {
		if err := privilege.Drop(owner); err != nil {
			return api.Wired{}, err
		}
	}
	if !o.System && machine.Home == "" {
		return api.Wired{}, api.Errorf(api.CodeConfig, "the user's home directory is not known").WithHint("name it with --home, or use --system")
	}
	file := a.File(machine, o.System)
	wired := api.Wired{Agent: name, File: api.Path(file)}
	if o.Remove {
		wired.Changed, err = a.Uninstall(file)
	} else {
		wired.Changed, err = a.Install(file, tuck)
	}
	if err == nil && o.System {
		var listed bool
		listed, err = a.ListPlugin(machine, !o.Remove)
		wired.Changed = wired.Changed || listed
	}
	if err != nil || o.Remove {
		return wired, err
	}
	if wiring := a.Wiring(machine); wiring.Problem != "" {
		wired.Warnings = append(wired.Warnings, wiring.Problem+": "+wiring.Remedy)
	}
	return wired, nil
}

// hookCommand returns this program, by its name on PATH if it has one, since that outlasts an upgrade.
func (l *Local) hookCommand() ([]string, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if named, err := exec.LookPath("tuck"); err == nil && filepath.IsAbs(named) {
		if real, _ := filepath.EvalSymlinks(named); real == program {
			program = named
		}
	}
	argv, given, cfg := []string{program}, l.settings.Flags, l.config()
	for _, flag := range []struct{ name, given, value string }{
		{"config", given.Config, cfg.File}, {"workspace", given.Workspace, cfg.Workspace}, {"store", given.Store, cfg.Store},
		{"session", given.Session, cfg.Session}, {"state", given.State, cfg.State}, {"socket", given.Socket, cfg.Socket},
	} {
		if flag.given == "" {
			continue
		}
		if flag.name == "config" { // the other paths are absolute already
			if flag.value, err = filepath.Abs(flag.value); err != nil {
				return nil, err
			}
		}
		argv = append(argv, "--"+flag.name+"="+flag.value)
	}
	return argv, nil
}

// AnswerHook handles one call of the hooks that Wire installs. An error is for a log only: the agent must go on.
func AnswerHook(ctx context.Context, flags Flags, name string, stdin io.Reader, stdout io.Writer) error {
	a, err := agent.Named(name)
	if err != nil {
		return err
	}
	return a.Answer(ctx, func(ctx context.Context, dir string) (agent.Sidecar, error) { return findSidecar(ctx, flags, dir) }, stdin, stdout)
}

// findSidecar goes by the agent's directory before any variable, since the hooks of several workspaces may share one environment.
func findSidecar(ctx context.Context, flags Flags, dir string) (agent.Sidecar, error) {
	_ = os.Chdir(dir) // without it, the hook's own directory will do
	if flags.Socket == "" && flags.State == "" && flags.Session == "" && flags.Workspace == "" {
		here, _ := os.Getwd()
		asking, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		socket, found := beacon.Find(asking, here)
		if found && socket == "" {
			if l, err := Load(flags); err != nil || !paths.Exists(l.config().Socket) {
				socket, _ = beacon.Find(ctx, here) // it is slow, and the settings do not lead to it
			}
		}
		if socket != "" {
			return hooked{Client: client.New(socket)}, nil
		}
	}
	l, err := Load(flags)
	if err != nil {
		return nil, err
	}
	return hooked{l.Client(), l}, nil
}

// hooked is a client that can start its sidecar, and finds the prompt without one, if it has the settings.
type hooked struct {
	*client.Client
	local *Local
}

func (h hooked) TakePrompt(ctx context.Context) (api.Briefing, error) {
	if h.local == nil {
		return h.Client.TakePrompt(ctx)
	}
	return h.local.TakePrompt(ctx)
}

func (h hooked) Start(ctx context.Context, dryRun bool) error {
	if h.local == nil {
		return errors.New("the sidecar has just ended")
	}
	if why := h.local.config().WhyNotOnDemand(); why != "" {
		return errors.New(why)
	}
	if dryRun {
		return nil
	}
	if err := ondemand.Start(ctx, h.local.config()); err != nil {
		return fmt.Errorf("start a sidecar: %w", err)
	}
	return nil
}
