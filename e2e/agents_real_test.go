package e2e

import (
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

// A realAgent is a coding agent as npm installs it. Its scripts have the packages in $AGENTS, and the mock at $MODEL.
type realAgent struct {
	name string
	// setUp points it at the mock, and defines the functions begin and resume, which each run one turn.
	// The function chat starts the interactive mode, with more arguments if it is given any, and shows ready once it takes a prompt.
	setUp, functions, ready string
}

var realAgents = []realAgent{
	{
		name: "claude", ready: "for shortcuts",
		setUp: `put ~/.claude.json '{"hasCompletedOnboarding": true, "theme": "dark", "projects": {"'$W'": {"hasTrustDialogAccepted": true}}}'`,
		functions: `export ANTHROPIC_BASE_URL=$MODEL ANTHROPIC_AUTH_TOKEN=mock CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1
			agent() { "$AGENTS"/@anthropic-ai/claude-code-linux-*/claude "$@"; }
			begin() { agent -p "$@" --allowedTools Bash --permission-mode default; }
			resume() { begin "$1" --continue; }
			chat() { agent "$@" --allowedTools Bash --permission-mode default; }`,
	},
	{
		name: "codex", ready: "mock default",
		setUp: `put ~/.codex/config.toml "model = 'mock'
			model_provider = 'mock'
			sandbox_mode = 'danger-full-access'
			approval_policy = 'never'
			check_for_update_on_startup = false
			projects.'$W'.trust_level = 'trusted'
			model_providers.mock = { name = 'mock', base_url = '$MODEL/v1', wire_api = 'responses' }"`,
		// The flag stands in for the user's review of their hooks, which takes a terminal. The machine's need none.
		functions: `agent() { "$AGENTS"/.bin/codex "$@"; }
			begin() { agent exec $([ -e /etc/codex/hooks.json ] || echo --dangerously-bypass-hook-trust) "$@"; }
			resume() { begin resume --last "$1"; }
			chat() { agent "$@"; }`,
	},
	{
		name: "gemini", ready: "Type your message",
		setUp: `put ~/.gemini/settings.json '{
			"security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": false}},
			"privacy": {"usageStatisticsEnabled": false}, // comments are allowed here
			"general": {"enableAutoUpdate": false}}'`,
		functions: `export GOOGLE_GEMINI_BASE_URL=$MODEL GEMINI_API_KEY=mock
			agent() { "$AGENTS"/.bin/gemini "$@"; }
			begin() { agent --yolo --model gemini-2.5-flash -p "$@"; }
			resume() { begin "$1" --resume latest; }
			chat() { agent --yolo --model gemini-2.5-flash "$@"; }`,
	},
	{
		name: "opencode", ready: "ctrl+p",
		setUp: `put ~/.config/opencode/opencode.json '{"model": "mock/mock", "autoupdate": false, "provider": {"mock": {
			"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": "'$MODEL'/v1", "apiKey": "mock"}, "models": {"mock": {}}}}}'`,
		functions: `export OPENCODE_DISABLE_MODELS_FETCH=1 npm_config_offline=true
			agent() { set -- "$(ls "$AGENTS"/opencode-linux-*/bin/opencode | head -1)" "$@"; "$@"; }
			begin() { agent run "$@"; }
			resume() { begin --continue "$1"; }
			chat() { agent "$@"; }`,
	},
}

// isolate requires the namespaces that `make test-agents` makes, in which an agent can reach nothing but the mock.
func isolate(t *testing.T) {
	t.Helper()
	if os.Getenv("TUCK_AGENTS") == "" {
		t.Skip("`make test-agents` installs the agents and runs this")
	}
	interfaces, err := net.Interfaces()
	must(t, err)
	if slices.ContainsFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagUp != 0 }) {
		t.Fatalf("this is not a new network namespace: %v", interfaces)
	}
	newEmptyMachine(t).sh(`ip link set lo up`)
}

func TestRealAgents(t *testing.T) {
	isolate(t)
	for _, a := range realAgents {
		t.Run(a.name+"/interactive", a.chats)
		for _, form := range []string{"user", "system"} {
			t.Run(a.name+"/"+form, func(t *testing.T) { a.sleepsAndResumes(t, form) })
		}
	}
}

const wakePrompt, rewindPrompt = "Carry on where you stopped", "to take back"

// install returns a machine on which the agent is wired to tuck and to the mock.
func (a realAgent) install(t *testing.T, form string) (*machine, *mockModel) {
	m, model := newMachine(t), startMockModel(t)
	// No key or proxy of the person who runs the test may reach an agent.
	m.env = slices.DeleteFunc(m.env, func(entry string) bool {
		return slices.Contains(os.Environ(), entry) && !strings.HasPrefix(entry, "LC_ALL=")
	})
	m.setenv("AGENTS", os.Getenv("TUCK_AGENTS"))
	m.setenv("MODEL", model.url)
	m.sh(a.setUp)
	if form == "system" {
		m.sh(`mkdir "$ROOT/etc" "$ROOT/etc.work"; mount -t overlay -o "lowerdir=/etc,upperdir=$ROOT/etc,workdir=$ROOT/etc.work" etc /etc`)
		t.Cleanup(func() { must(t, syscall.Unmount("/etc", syscall.MNT_DETACH)) })
		m.sh(`tuck agent install --system "$1"`, a.name)
	} else {
		m.sh(`tuck agent install "$1"`, a.name)
	}
	return m, model
}

func (a realAgent) sleepsAndResumes(t *testing.T, form string) {
	m, model := a.install(t, form)
	turn := func(how, task string) (conversation string) {
		t.Helper()
		requireMentions(t, m.sh(a.functions+"\n"+how+` "$1" </dev/null`, task), modelsAnswer)
		if status := m.status(); status.Activity != api.ActivityIdle || !pathExists(status.Transcript) {
			t.Fatalf("after %s: %+v", task, status.SleepStatus)
		}
		return model.lastAsked()
	}
	requireOnce := func(conversation, prompt string) {
		t.Helper()
		if n := strings.Count(conversation, prompt); n != 1 {
			t.Fatalf("the model was told %q %d times", prompt, n)
		}
		m.fails(api.CodeNoPrompt, "prompt", "--once")
	}

	m.start(withNotify)
	turn("begin", "the-first-task")
	if changes := verb[api.Diff](m, 0, "diff", "--turn", "1").Changes; !slices.Equal(changes, []api.Change{{Path: "README", Kind: "modified"}}) {
		t.Errorf("the first turn changed %v", changes)
	}
	if decided := verb[api.Decided](m, 0, "sleep"); decided.Decision != api.DecisionSleep {
		t.Fatalf("%+v", decided)
	}

	m.destroy()
	if woken := verb[api.Woken](m, 0, "restore"); woken.Agent != api.AgentResume {
		t.Fatalf("%+v", woken)
	}
	m.sh(`is "$(tail -1 README)" edited`)
	m.start(withNotify)
	conversation := turn("resume", "the-second-task")
	requireMentions(t, conversation, "the-first-task", commandsMark, "the-second-task")
	requireOnce(conversation, wakePrompt)

	m.sh(`tuck rewind --turn 1; is "$(cat README)" readme`)
	conversation = turn("resume", "the-third-task")
	requireMentions(t, conversation, "the-first-task", "the-second-task", "the-third-task")
	requireOnce(conversation, rewindPrompt)
	if n := strings.Count(conversation, wakePrompt); n > 1 { // the first may be in the history
		t.Errorf("the wake prompt was given again")
	}
	t.Logf("%s %s: edited, slept, woke on an empty disk, resumed, and got each prompt once", a.name, m.sh(a.functions+"\nagent --version"))
}
