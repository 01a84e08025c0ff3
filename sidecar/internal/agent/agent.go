// Package agent wires coding agents to tuck: it puts tuck's hooks into their settings, and answers those hooks.
//
// An install changes nothing in a file but tuck's own entries, so it can be repeated or undone. A hook never fails its
// agent, and holds it up for a few seconds at most.
package agent

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tuck/tuck/sidecar/api"
)

// meaning is what an agent's event means to tuck.
type meaning int

const (
	sessionStarts meaning = iota + 1
	turnStarts
	// working renews the turn. So does workingAloud, whose hook can also speak to the model.
	working
	workingAloud
	// turnEnds is not the end while background tasks run, and stopped is.
	turnEnds
	stopped
)

type event struct {
	name   string
	moment meaning
}

// Agent is a coding agent that tuck knows. Its name is also that of its command.
type Agent struct {
	Name   string
	events []event
	// dir is its directory in home. Variable, if set, names the one that takes the place of the part before rest.
	dir, variable, rest string
	// userFile lies in that directory. SystemFile is for all the machine's users.
	userFile, systemFile string
	// plugin means that the file is a program of tuck's own, and not the agent's settings.
	plugin bool
	// pluginList is the machine's settings file that must name the plugin. A user's plugins are found by their place.
	pluginList string
}

var agents = []Agent{
	{
		Name: "claude", dir: ".claude", variable: "CLAUDE_CONFIG_DIR", userFile: "settings.json", systemFile: "/etc/claude-code/managed-settings.json",
		events: []event{
			{"SessionStart", sessionStarts}, {"UserPromptSubmit", turnStarts}, {"PreToolUse", workingAloud},
			{"Stop", turnEnds}, {"StopFailure", turnEnds}, {"SessionEnd", stopped},
		},
	},
	{
		Name: "codex", dir: ".codex", variable: "CODEX_HOME", userFile: "hooks.json", systemFile: "/etc/codex/hooks.json",
		events: []event{
			{"SessionStart", sessionStarts}, {"UserPromptSubmit", turnStarts}, {"PreToolUse", workingAloud},
			{"Stop", turnEnds}, {"Interrupt", turnEnds}, {"SessionEnd", stopped},
		},
	},
	{
		Name: "gemini", variable: "GEMINI_CLI_HOME", rest: ".gemini", userFile: "settings.json", systemFile: "/etc/gemini-cli/settings.json",
		// Not SessionStart: Gemini puts that hook's words in front of the user's, and drops both at the next resume.
		events: []event{
			{"BeforeAgent", turnStarts}, {"BeforeTool", working}, {"AfterTool", workingAloud},
			{"AfterAgent", turnEnds}, {"SessionEnd", stopped},
		},
	},
	{
		Name: "opencode", dir: ".config", variable: "XDG_CONFIG_HOME", rest: "opencode", userFile: "plugins/tuck.js", systemFile: "/etc/opencode/tuck.js",
		events: []event{{"chat.message", turnStarts}, {"tool.execute.before", working}, {"session.idle", turnEnds}},
		plugin: true, pluginList: "/etc/opencode/opencode.json",
	},
}

// Names returns the agents that tuck knows.
func Names() (names []string) {
	for _, a := range agents {
		names = append(names, a.Name)
	}
	return names
}

// Named returns the agent with a name.
func Named(name string) (Agent, error) {
	if i := slices.Index(Names(), name); i >= 0 {
		return agents[i], nil
	}
	return Agent{}, api.Errorf(api.CodeUsage, "tuck knows no agent %.40q", name).
		WithHint("name one of " + strings.Join(Names(), ", ") + "; docs/runtime.md says how to wire any other")
}

// Machine is where agents' settings are found.
type Machine struct {
	Home string
	// Root stands for "/" in the path of a machine-wide file. It may be empty.
	Root   string
	Getenv func(name string) string
}

func (a Agent) userDir(m Machine) string {
	return filepath.Join(cmp.Or(m.Getenv(a.variable), filepath.Join(m.Home, a.dir)), a.rest)
}

// File returns the file that takes the agent's hooks: the user's, or with system set the machine's.
func (a Agent) File(m Machine, system bool) string {
	if system {
		return filepath.Join(m.Root, a.systemFile)
	}
	return filepath.Join(a.userDir(m), a.userFile)
}
