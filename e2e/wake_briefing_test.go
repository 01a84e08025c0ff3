package e2e

import (
	"strconv"
	"strings"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

func TestTheBriefingIsTrue(t *testing.T) {
	t.Parallel()
	const chat = `put ~/.claude/projects/chat.jsonl; `
	for name, c := range map[string]struct {
		settings, before, transcript string
		// between runs on the new machine.
		between func(*machine)
		agent   api.Agent
		// says is what the prompt names. With nothing, it must say that all is as it was.
		says []string
	}{
		"nothing differs":            {before: chat, transcript: "$HOME/.claude/projects/chat.jsonl", agent: api.AgentResume},
		"a transcript behind a link": {before: chat + `ln -s .claude/projects ~/chats`, transcript: "file://$HOME/chats/chat.jsonl", agent: api.AgentResume},
		"a transcript on the web":    {transcript: "https://chat.example.invalid/42", agent: api.AgentResume},
		"a transcript in no root":    {before: `put "$ROOT/chat"`, transcript: "$ROOT/chat", agent: api.AgentFresh, says: []string{"/chat", "was not saved"}},
		"an excluded transcript": {
			settings: `capture.exclude = ["*.log"]`, before: `put chat.log`, transcript: "$W/chat.log", agent: api.AgentFresh, says: []string{"was not saved"},
		},
		"a filter's password": {
			before: `git config transcrypt.password made-up; git init -q inner; git -C inner config api.token made-up`, agent: api.AgentResume,
			says: []string{"transcrypt.password", "api.token", "inner/.git/config"},
		},
		"a password that this machine has": {
			before: `git config transcrypt.password made-up`, between: func(m *machine) { m.sh(`reclone -c transcrypt.password=again`) }, agent: api.AgentResume,
		},
		"another path": {between: func(m *machine) { m.setWorkspace(m.path("moved")) }, agent: api.AgentFresh, says: []string{`/work"`, `/moved"`}},
		"another home": {
			before: chat, transcript: "$HOME/.claude/projects/chat.jsonl", between: func(m *machine) { m.setHome(m.path("moved")) },
			agent: api.AgentFresh, says: []string{`/home"`, "/moved/.claude/projects/chat.jsonl"},
		},
		"a home that is not restored": {before: chat, between: func(m *machine) { m.unsetenv("TUCK_HOME") }, agent: api.AgentResume, says: []string{`/home"`}},
		"an ignored directory in part": {
			settings: `capture.max_optional = "20KB"`, before: `put .gitignore out; put out/a/small; noise out/a/large 50000`, agent: api.AgentResume,
			says: []string{"incomplete", "`\"out\"`"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.configure(c.settings)
			m.start(withNotify)
			if m.sh(c.before); c.transcript != "" {
				m.sh(`"$TUCK" activity idle --transcript "` + c.transcript + `"`)
			}
			m.sh(`"$TUCK" sleep`)
			if m.destroy(); c.between != nil {
				c.between(m)
			}
			woken := m.wakesWithout("")
			requireMentions(t, woken.Prompt, c.says...)
			if woken.Agent != c.agent || strings.Contains(woken.Prompt, "as you left it") != (c.says == nil) || strings.Contains(woken.Prompt, "made-up") {
				t.Errorf("the agent is %s, and is told:\n%s", woken.Agent, woken.Prompt)
			}
		})
	}
}

func TestAnotherUserWakesAFreshAgent(t *testing.T) {
	m := newOwnedMachine(t)
	m.sh(`"$TUCK" sleep`)
	m.destroy()
	m.sh(`chown -R "$1:$1" ~ "$ORIGIN" "$TUCK_STORE"`, strconv.Itoa(strangerUID))
	woken := m.wakesWithout("", "--user", strconv.Itoa(strangerUID))
	if requireMentions(t, woken.Prompt, strconv.Itoa(ownerUID), strconv.Itoa(strangerUID)); woken.Agent != api.AgentFresh {
		t.Errorf("the agent is %s", woken.Agent)
	}
}
