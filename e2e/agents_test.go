package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

// installHooks returns a function that runs an installed hook as its agent would, and returns what the model or the user is told.
func installHooks(m *machine, agent string) (fire func(event, session, more string) string) {
	m.t.Helper()
	data, err := os.ReadFile(string(verb[api.Wired](m, 0, "agent", "install", agent).File))
	must(m.t, err)
	var settings struct {
		Hooks map[string][]struct{ Hooks []struct{ Command string } }
	}
	must(m.t, json.Unmarshal(data, &settings))
	return func(event, session, more string) string {
		m.t.Helper()
		hook := m.command("sh", "-c", settings.Hooks[event][0].Hooks[0].Command)
		hook.Stdin = strings.NewReader(`{"hook_event_name":"` + event + `","session_id":"` + session + `"` + more + `}`)
		done := m.run(hook)
		if done.exit == 0 && done.stdout == "" {
			return ""
		}
		said := decode[struct {
			SystemMessage      string
			HookSpecificOutput struct{ HookEventName, AdditionalContext string }
		}](m.t, done, 0)
		if said.SystemMessage == "" && said.HookSpecificOutput.HookEventName != event {
			m.t.Errorf("%v", done)
		}
		return said.SystemMessage + said.HookSpecificOutput.AdditionalContext
	}
}

func TestHooksReportTurnsAndGiveEachPromptOnce(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(`put notes; save`)
	m.destroy()
	m.restore()
	m.start(withNotify)
	fire := installHooks(m, "claude")
	const transcript = "/home/a b/$(x).jsonl"
	if said := fire("PreToolUse", "a", `,"agent_id":"helper"`); said != "" {
		t.Errorf("a subagent took the prompt")
	}
	requireMentions(t, fire("SessionStart", "a", ""), "git status")
	for _, step := range []struct{ event, session, more, busy string }{
		{"UserPromptSubmit", "a", `,"transcript_path":"` + transcript + `"`, "claude:a"},
		{"SessionStart", "a", `,"source":"compact"`, "claude:a"},
		{"PreToolUse", "b", `,"tool_input":{"content":"` + strings.Repeat("x", 1<<20) + `"}`, "claude:a claude:b"},
		{"StopFailure", "b", "", "claude:a"},
		{"Stop", "a", `,"background_tasks":[{"id":"1"}]`, "claude:a"},
		{"Stop", "a", `,"background_tasks":[{"type":"shell"}]`, ""},
		{"PreToolUse", "a", "", "claude:a"},
		{"Interrupt", "a", `,"background_tasks":[{"id":"1"}]`, ""},
		{"PreToolUse", "a", "", "claude:a"},
		{"SessionEnd", "a", `,"background_tasks":[{"id":"1"}]`, ""},
	} {
		said := fire(step.event, step.session, step.more)
		if status := m.status(); said != "" || strings.Join(status.Agents, " ") != step.busy || status.Transcript != transcript {
			t.Fatalf("%s of %s said %q, and left %+v", step.event, step.session, said, status.SleepStatus)
		}
	}
}

func TestAHookSaysOnceThatATurnIsNotProtected(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.setenv("TMPDIR", m.root)
	fire := installHooks(m, "gemini")
	requireMentions(t, fire("BeforeAgent", "a", ""), "cannot take this turn back", "TUCK_WORKSPACE")
	requireEqual(t, "the second time", fire("BeforeAgent", "a", ""), "")
	requireEqual(t, "with bad input", fire("BeforeAgent", "b", "nonsense"), "")
	m.configure("nonsense")
	requireMentions(t, fire("BeforeAgent", "a", ""), "tuck.toml")
	m.configure("")
	m.freeze(m.start(withNotify))
	requireEqual(t, "a tool, with a frozen sidecar", fire("BeforeTool", "a", ""), "")
}

func TestDoctorNoticesAnAgentThatIsNotWired(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(`put ~/.local/bin/opencode; chmod +x ~/.local/bin/opencode`)
	complains := func() bool {
		return strings.Contains(m.tuck("doctor").stdout, "tuck agent install opencode")
	}
	for _, step := range []string{"install", "uninstall"} {
		before := complains()
		m.sh(`tuck agent "$1" opencode`, step)
		if installed := step == "install"; before != installed || complains() == installed {
			t.Errorf("%s did not change the doctor's mind", step)
		}
	}
	m.start(withNotify)
	for script, problem := range map[string]string{
		`true`: "wired to tuck: claude",
		`sed -i 's|"/[^ ]*tuck |"/old/tuck |' ~/.claude/settings.json`: "/old/tuck",
		`put .claude/settings.local.json '{"disableAllHooks": true}'`:  "settings.local.json",
		`tuck agent install gemini`:                                    "until it is trusted",
	} {
		m.sh(`rm -rf .claude ~/.claude ~/.gemini ~/.local/bin; tuck agent install claude; ` + script)
		requireMentions(t, m.tuck("doctor").stdout, problem)
	}
	image := m.path("image")
	if wired := verb[api.Wired](m, 0, "agent", "install", "codex", "--root", image); string(wired.File) != filepath.Join(image, "etc/codex/hooks.json") {
		t.Errorf("%+v", wired)
	}
	m.fails(api.CodeUsage, "agent", "install", "emacs")
}

func TestClaudesServersComeBackWithoutTheirSecrets(t *testing.T) {
	t.Parallel()
	for name, padding := range map[string]string{"small": "10", "large enough for chunks": "9000000"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.start(withNotify)
			m.sh(`cd; { printf '{"primaryApiKey": "old-secret", "theme": "plain-text", "cached": "'; head -c "$1" /dev/zero | tr '\0' ' '
				echo '", "mcpServers": {"db": {"command": "serve", "env": {"DSN": "old-secret"}}, "web": {"headers": {"X-Id": "old-secret"}}}}'; } >.claude.json
				cp .claude.json .claude.json.backup; mkdir -p .claude/backups; cp .claude.json .claude/backups; tuck sleep`, padding)
			if m.storeHolds("old-secret") || !m.storeHolds("plain-text") {
				t.Errorf("the store holds a secret, or lacks the settings")
			}
			m.destroy()
			m.sh(`put ~/.claude.json '{"primaryApiKey": "new-secret"}'`)
			prompt := verb[api.Woken](m, 0, "restore").Prompt
			requireMentions(t, prompt, "mcpServers.db.env.DSN", "mcpServers.web.headers.X-Id")
			requireEqual(t, "whether the key is called missing", strings.Contains(prompt, "primaryApiKey"), false)
			requireMentions(t, m.sh(`tr -s ' ' <~/.claude.json`), `"serve"`, "plain-text", "new-secret")
		})
	}
}
