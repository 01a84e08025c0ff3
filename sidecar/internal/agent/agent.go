// Package agent wires coding agents to tuck: it puts tuck's hooks into their settings, and answers those hooks.
//
// An install changes nothing in a file but tuck's own entries, so it can be repeated or undone. A hook never fails its
// agent, and holds it up only while the start of a turn is being captured.
package agent

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tuck/tuck/sidecar/api"
)

// meaning is what an agent's event means to tuck.
type meaning int

const (
	sessionStarts meaning = iota + 1
	turnStarts
	// These renew the turn. The hooks of all but the first can also speak to the model.
	toolStarts
	toolStartsAloud
	toolEnds
	// turnEnds is not the end while subagents run, and stopped is.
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
	// patience is a little less than the agent lets a hook take.
	patience time.Duration
	// endMarks, if it has any, are what it adds to its transcript when a turn ends and no hook runs.
	endMarks []string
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
		patience: 28 * time.Second,
		events: []event{
			{"SessionStart", sessionStarts}, {"UserPromptSubmit", turnStarts}, {"PreToolUse", toolStartsAloud},
			{"Stop", turnEnds}, {"StopFailure", turnEnds}, {"Interrupt", stopped}, {"SessionEnd", stopped},
		},
	},
	{
		Name: "codex", dir: ".codex", variable: "CODEX_HOME", userFile: "hooks.json", systemFile: "/etc/codex/hooks.json",
		patience: 58 * time.Second, endMarks: []string{`"type":"task_complete"`, `"type":"turn_aborted"`},
		events: []event{
			{"SessionStart", sessionStarts}, {"UserPromptSubmit", turnStarts}, {"PreToolUse", toolStartsAloud},
			{"Stop", turnEnds}, {"Interrupt", stopped}, {"SessionEnd", stopped},
		},
	},
	{
		Name: "gemini", variable: "GEMINI_CLI_HOME", rest: ".gemini", userFile: "settings.json", systemFile: "/etc/gemini-cli/settings.json",
		patience: 58 * time.Second, endMarks: []string{`"Request cancelled."`},
		// Not SessionStart: Gemini puts that hook's words in front of the user's, and drops both at the next resume.
		events: []event{
			{"BeforeAgent", turnStarts}, {"BeforeTool", toolStarts}, {"AfterTool", toolEnds},
			{"AfterAgent", turnEnds}, {"SessionEnd", stopped},
		},
	},
	{
		Name: "opencode", dir: ".config", variable: "XDG_CONFIG_HOME", rest: "opencode", userFile: "plugins/tuck.js", systemFile: "/etc/opencode/tuck.js",
		events:   []event{{"chat.message", turnStarts}, {"tool.execute.before", toolStarts}, {"session.idle", turnEnds}},
		patience: 58 * time.Second,
		plugin:   true, pluginList: "/etc/opencode/opencode.json",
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
	// Workspace, if not empty, is where the agent will work.
	Workspace string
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
