package agent

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// Wiring is how an agent on this machine stands with tuck.
type Wiring struct {
	Agent string
	// Problem is empty if its hooks will run. Remedy mends it.
	Problem, Remedy string
}

// Survey returns the wiring of each agent that is installed.
func Survey(m Machine) (found []Wiring) {
	for _, a := range agents {
		if a.installed(m) {
			found = append(found, a.Wiring(m))
		}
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
	switch {
	case a.wired(system):
	case !a.wired(data):
		w.Problem, w.Remedy = a.Name+" is installed, and does not report to tuck", "run `tuck agent install "+a.Name+"`"
	case a.Name == "codex" && !codexTrusts(file):
		w.Problem, w.Remedy = "codex runs a user's hooks only once they are trusted", "review them with /hooks in codex, or run `tuck agent install codex --system` as root"
	case switchedOff(data):
		w.Problem, w.Remedy = fmt.Sprintf("%q turns all of %s's hooks off", file, a.Name), "remove disableAllHooks or hooksConfig.enabled there"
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

func switchedOff(data []byte) bool {
	s, err := parseSettings(data)
	is := func(pointer string, kind byte) bool {
		found := s.top.Find(pointer)
		return found != nil && byte(found.Value.Kind()) == kind
	}
	return err == nil && (is("/disableAllHooks", 't') || is("/hooksConfig/enabled", 'f'))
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
