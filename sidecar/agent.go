package sidecar

import (
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/client"
	"github.com/tuck/tuck/sidecar/internal/agent"
	"github.com/tuck/tuck/sidecar/internal/host/privilege"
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
	machine := agent.Machine{Home: l.config().AgentHome(), Root: o.Root, Getenv: os.Getenv}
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
func (l *Local) AnswerHook(ctx context.Context, name string, stdin io.Reader, stdout io.Writer) error {
	a, err := agent.Named(name)
	if err != nil {
		return err
	}
	return a.Answer(ctx, hooked{l.Client(), l}, stdin, stdout)
}

// hooked is a client that finds the prompt with no sidecar too.
type hooked struct {
	*client.Client
	local *Local
}

func (h hooked) TakePrompt(ctx context.Context) (api.Briefing, error) { return h.local.TakePrompt(ctx) }
