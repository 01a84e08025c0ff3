package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/tuck/tuck/sidecar/internal/paths"
)

// Wiring is how an agent on this machine stands with tuck.
type Wiring struct {
	Agent string
	// Problem is empty if its hooks will run. Remedy mends it.
	Problem, Remedy string
}

// Survey returns the wiring of each agent that is installed or wired. It runs their hooks, so the process must be their user's.
func Survey(ctx context.Context, m Machine) (found []Wiring) {
	for _, a := range agents {
		settings, _ := os.ReadFile(a.File(m, true))
		if !a.wired(settings) {
			settings, _ = os.ReadFile(a.File(m, false))
		}
		if !a.installed(m) && !a.wired(settings) {
			continue
		}
		w := a.Wiring(m)
		if w.Problem == "" && m.Workspace != "" {
			w.Problem, w.Remedy = a.try(ctx, settings, m.Workspace)
		}
		found = append(found, w)
	}
	return found
}

// installed also looks where agents' installers put them, since a service's PATH is not the user's.
func (a Agent) installed(m Machine) bool {
	return slices.ContainsFunc([]string{"", ".local/bin", ".npm-global/bin", ".opencode/bin"}, func(dir string) bool {
		if dir != "" {
			dir = filepath.Join(m.Home, dir)
		}
		_, err := exec.LookPath(filepath.Join(dir, a.Name))
		return err == nil
	})
}

// Wiring says whether the agent will call tuck.
func (a Agent) Wiring(m Machine) Wiring {
	w, file := Wiring{Agent: a.Name}, a.File(m, false)
	data, _ := os.ReadFile(file)              // what cannot be read wires nothing
	system, _ := os.ReadFile(a.File(m, true)) // likewise
	off := a.switchedOffIn(m, a.wired(system))
	switch {
	case off != "":
		w.Problem, w.Remedy = fmt.Sprintf("%q turns %s's hooks off", off, a.Name), "remove disableAllHooks, allowManagedHooksOnly, hooksConfig.enabled or features.hooks there"
	case a.Name == "gemini" && m.Workspace != "" && !geminiTrusts(filepath.Dir(file), m.Workspace, system, data):
		w.Problem, w.Remedy = "gemini runs no hook in this folder until it is trusted", "trust it when gemini asks, or with /permissions"
	case a.wired(system):
	case !a.wired(data):
		w.Problem, w.Remedy = a.Name+" is installed, and does not report to tuck", "run `tuck agent install "+a.Name+"`"
	case a.Name == "codex" && !codexTrusts(file):
		w.Problem, w.Remedy = "codex runs a user's hooks only once they are trusted", "review them with /hooks in codex, or run `tuck agent install codex --system` as root"
	case strings.Contains(string(data), `"tuck activity `):
		w.Problem, w.Remedy = fmt.Sprintf("%q also has hooks that run `tuck activity`, so each turn counts twice", file), "remove those"
	}
	return w
}

func (a Agent) wired(data []byte) bool {
	if a.plugin {
		return bytes.HasPrefix(data, []byte(pluginMark))
	}
	s, err := parseSettings(data)
	return err == nil && !slices.ContainsFunc(a.events, func(e event) bool { return len(a.ownCommands(s, e.name)) == 0 })
}

// switchedOffIn returns the file, if any, that keeps tuck's hooks from running. Those of the machine obey only its own settings.
func (a Agent) switchedOffIn(m Machine, machineWide bool) string {
	files := []string{a.File(m, true)}
	if !machineWide {
		project := filepath.Join(m.Workspace, "."+a.Name)
		files = append(files, a.File(m, false), project+"/settings.json", project+"/settings.local.json")
	}
	for i, file := range files {
		data, _ := os.ReadFile(file)
		if filepath.IsAbs(file) && (is(data, "/disableAllHooks", 't') || is(data, "/hooksConfig/enabled", 'f') || i == 0 && !machineWide && is(data, "/allowManagedHooksOnly", 't')) {
			return file
		}
	}
	var config struct{ Features struct{ Hooks *bool } }
	file := filepath.Join(a.userDir(m), "config.toml")
	if data, _ := os.ReadFile(file); toml.Unmarshal(data, &config) == nil && config.Features.Hooks != nil && !*config.Features.Hooks {
		return file
	}
	return ""
}

// is reports whether settings have a value of a kind, such as 't' for true, at a JSON pointer.
func is(data []byte, pointer string, kind byte) bool {
	s, err := parseSettings(data)
	if err != nil {
		return false
	}
	found := s.top.Find(pointer)
	return found != nil && byte(found.Value.Kind()) == kind
}

// geminiTrusts goes by the longest of the user's rules that covers the workspace.
func geminiTrusts(dir, workspace string, settings ...[]byte) (trusted bool) {
	if slices.ContainsFunc(settings, func(data []byte) bool { return is(data, "/security/folderTrust/enabled", 'f') }) {
		return true
	}
	var rules map[string]string
	data, _ := os.ReadFile(filepath.Join(dir, "trustedFolders.json"))
	_ = json.Unmarshal(data, &rules) // with none, nothing is trusted
	for _, folder := range slices.Sorted(maps.Keys(rules)) {
		if paths.Within(workspace, folder) || rules[folder] == "TRUST_PARENT" && paths.Within(workspace, filepath.Dir(folder)) {
			trusted = rules[folder] != "DO_NOT_TRUST"
		}
	}
	return trusted
}

// codexTrusts reports whether the user has reviewed any hook in a file. Whether one has changed since, only Codex knows.
func codexTrusts(hooksFile string) bool {
	var config struct {
		Hooks struct {
			State map[string]struct {
				Hash string `toml:"trusted_hash"`
			}
		}
	}
	data, err := os.ReadFile(filepath.Join(filepath.Dir(hooksFile), "config.toml"))
	if err != nil || toml.Unmarshal(data, &config) != nil {
		return false
	}
	for key, state := range config.Hooks.State {
		if strings.Contains(key, hooksFile) && state.Hash != "" {
			return true
		}
	}
	return false
}
