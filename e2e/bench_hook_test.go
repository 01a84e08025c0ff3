package e2e

import (
	"os/exec"
	"strings"
	"testing"
)

func BenchmarkHook(b *testing.B) {
	m := newLinuxMachine(b, "linux")
	m.startWarm()
	hook := func(event string) *exec.Cmd {
		command := m.command(m.binary, "agent", "hook", "claude")
		command.Stdin = strings.NewReader(`{"hook_event_name":"` + event + `","session_id":"a"` + cwd(m.workspace) + `}`)
		return command
	}
	after := func(name, earlier, event string) *contender {
		return &contender{name: name, m: m, prepare: func() *exec.Cmd {
			m.run(hook(earlier))
			m.sh(`save`)
			return hook(event)
		}}
	}
	prompt, tool := after("the hook at a prompt, Linux", "Stop", "UserPromptSubmit"), after("the hook at a tool call", "UserPromptSubmit", "PreToolUse")
	status := &contender{name: "git status", m: m, prepare: func() *exec.Cmd {
		m.sh(settleIndex)
		return m.command("git", "-C", m.workspace, "status")
	}}
	contest(b, 11, prompt, tool, status)
	printWithin(b, prompt, status, 0.05)
	printWithin(b, tool, status, 0.05)
}
