package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tuck/tuck/sidecar/api"
)

// A terminal is an agent in its interactive mode, under a tmux server of its own.
type terminal struct {
	*machine
	t *testing.T
}

const tmux = `tmux() { command tmux -S "$ROOT/tmux" "$@"; }; `

func (a realAgent) openTerminal(t *testing.T, m *machine, args ...string) terminal {
	m.sh(`put "$ROOT/chat" "$1"`, a.functions+"\nchat "+strings.Join(args, " ")+"\nsleep 60") // so that its last words stay on the screen
	m.sh(tmux + `tmux new-session -d -x 200 -y 50 bash "$ROOT/chat"`)
	term := terminal{m, t}
	term.await("the agent to start", func() bool { return strings.Contains(term.screen(), a.ready) })
	return term
}

func (term terminal) screen() string {
	return term.run(term.script(tmux + `tmux capture-pane -p`)).stdout
}

// await shows the screen if it gives up.
func (term terminal) await(what string, done func() bool) {
	term.t.Helper()
	for deadline := time.Now().Add(40 * time.Second); !done(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			term.t.Fatalf("waited for %s:\n%s", what, term.screen())
		}
	}
}

// ask pauses, since a TUI takes keys that come together for a paste.
func (term terminal) ask(prompt string) {
	term.sh(tmux+`sleep 1; tmux send-keys -l "$1"; sleep 1; tmux send-keys Enter`, prompt)
}

func (term terminal) awaitEnd(turn int) {
	term.t.Helper()
	term.await("the turn to end", func() bool {
		turns := verb[[]api.Turn](term.machine, 0, "turns")
		return len(turns) == turn && turns[0].End != "" && term.status().Activity == api.ActivityIdle
	})
}

// close ends the agent, and the daemon in which Codex runs its hooks.
func (term terminal) close() {
	term.run(term.script(tmux + `tmux kill-server; sleep 1
		for p in /proc/[0-9]*; do if readlink $p/exe | grep -qF "$HOME/.codex/"; then kill ${p#/proc/}; fi; done; sleep 1`))
}

func (a realAgent) chats(t *testing.T) {
	needPrograms(t, "tmux")
	m, model := a.install(t, "system")
	m.start(withNotify)
	term := a.openTerminal(t, m)
	defer term.close()

	thinking := make(chan struct{}, 16)
	model.plan(`echo bad >>README`, func(_ http.ResponseWriter, r *http.Request) {
		thinking <- struct{}{}
		<-r.Context().Done()
	})
	term.ask("the-interrupted-task")
	term.await("the edit", func() bool { return len(thinking) > 0 })
	m.sh(tmux+`sleep 1; tmux send-keys Escape; if [ "$1" = opencode ]; then sleep 0.5; tmux send-keys Escape; fi`, a.name)
	interrupted := time.Now()
	term.awaitEnd(1)
	t.Logf("the turn ended %s after Esc", time.Since(interrupted).Round(100*time.Millisecond))
	requireMentions(t, m.sh(`tuck rewind; is "$(cat README)" readme`), "the-interrupted-task")

	model.plan(`echo served >served; setsid sleep 600 >/dev/null 2>&1 </dev/null & true`, nil)
	term.ask("the-server-task")
	term.awaitEnd(2)
	requireMentions(t, model.lastAsked(), rewindPrompt)

	model.plan(`echo bad >failed`, func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"error":{"type":"invalid_request_error","message":"refused","code":400}}`, http.StatusBadRequest)
	})
	term.ask("the-failing-task")
	term.await("the edit", func() bool { return pathExists(m.workspace + "/failed") })
	failed := time.Now()
	term.awaitEnd(3)
	t.Logf("the turn ended %s after the API's error", time.Since(failed).Round(100*time.Millisecond))
	m.sh(`tuck rewind; test ! -e failed; test -e served`)
	requireEqual(t, "the decision", verb[api.Decided](m, 0, "sleep").Decision, api.DecisionSleep)

	term.close()
	m.destroy()
	requireEqual(t, "the agent", verb[api.Woken](m, 0, "restore").Agent, api.AgentResume)
	m.start(withNotify)
	a.openTerminal(t, m, (*verb[api.Briefing](m, 0, "prompt").ResumeCommand)[1:]...)
	model.plan(`echo woken >woken`, nil)
	term.ask("the-last-task")
	term.awaitEnd(4)
	requireMentions(t, model.lastAsked(), "the-server-task", wakePrompt, "the-last-task")
}
