package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/client"
)

// withNoSettings leaves a machine as a developer's is. A client that finds no sidecar would turn to the machine's service.
func (m *machine) withNoSettings(t *testing.T) {
	if pathExists("/run/tuck") || pathExists("/etc/tuck") {
		t.Skip("tuck is installed on this machine")
	}
	for _, name := range []string{"WORKSPACE", "HOME", "STATE", "SOCKET", "STORE", "SESSION"} {
		m.unsetenv("TUCK_" + name)
	}
	m.setenv("TMPDIR", m.root)
}

func cwd(dir string) string { return fmt.Sprintf(`,"cwd":%q`, dir) }

func TestAHookStartsASidecarThatEndsWhenIdle(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.withNoSettings(t)
	m.configure(`sleep.idle_after = "2s"`)
	fire := installHooks(m, "claude")
	m.sh(`git init -q ~; git init -q ../old; git init -q ../saved`)
	requireMentions(t, fire("UserPromptSubmit", "a", cwd(m.home)), "home directory")
	requireMentions(t, fire("UserPromptSubmit", "a", cwd(m.root)), "no Git repository")
	turnIn := func(dir, script string) (pid int) {
		requireEqual(t, "what is said", fire("UserPromptSubmit", "a", cwd(dir)), "")
		pid = verb[api.Status](m, 0, "status", "--workspace", dir).PID
		m.sh(`cd "$1"; `+script, dir)
		fire("Stop", "a", cwd(dir))
		return pid
	}
	awaitEnd := func(pids ...int) {
		for _, pid := range pids {
			eventually(t, "the sidecar to end", func() bool {
				_, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
				return err != nil
			})
		}
	}
	awaitEnd(turnIn(m.path("old"), `put file`), turnIn(m.path("saved"), `put file; tuck save`))
	requireMentions(t, m.sh(`tuck sessions`), m.path("old"))
	m.sh(`find ~/.local -exec touch -h -d '40 days ago' {} +`)

	pid := turnIn(m.workspace, `put bad`)
	m.sh(`tuck rewind; test ! -e bad`)
	awaitEnd(pid)
	requireEqual(t, "the sessions", m.sh(`tuck sessions | sed '1d; s/-.*//' | xargs`), "saved work")
}

func TestARestoreWorksBesideASidecarThatAHookStarted(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.withNoSettings(t)
	m.configure(`sleep.idle_after = "20s"`)
	installHooks(m, "claude")("UserPromptSubmit", "a", cwd(m.workspace))
	requireMentions(t, m.sh(`tuck save; tuck turns`), "not ended")
	m.sh(`put work; tuck save; cd ..; rm -rf "$W"; mkdir "$W"; cd "$W"; tuck restore; test -e work`)
}

func TestHooksAndCommandsFindASidecarByTheirDirectory(t *testing.T) {
	t.Parallel()
	m, other := newMachine(t), newMachine(t)
	m.sh(`git worktree add -q ../feature`)
	m.start(withNotify)
	other.start(withNotify)
	// This hook has the other workspace's variables.
	installHooks(other, "codex")("UserPromptSubmit", "a", cwd(m.path("feature")))
	requireEqual(t, "the other's agents", len(other.status().Agents), 0)
	m.withNoSettings(t)
	requireMentions(t, m.sh(`cd app; tuck status`), "codex:a")
}

func TestATurnLastsFromThePromptToTheLastStop(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start(withNotify)
	fire := installHooks(m, "claude")
	const notice = `,"prompt":"<task-notification>\n"`
	for _, step := range [][3]string{
		{"UserPromptSubmit", `,"prompt":"do it"`, `put one`}, {"UserPromptSubmit", notice, `put two`}, {"Stop"},
		{"PreToolUse", "", `put three`}, {"Stop", "", `put mine`}, {"UserPromptSubmit", notice, `put four`}, {"Stop", `,"session_crons":[{}]`},
	} {
		if fire(step[0], "a", step[1]); step[2] != "" {
			m.sh(step[2])
		}
	}
	turns := verb[[]api.Turn](m, 0, "turns")
	requireEqual(t, "the turns", fmt.Sprint(len(turns), turns[0].Continues, turns[0].Prompt), "2 1do it")
	requireEqual(t, "the holds for a scheduled prompt", len(m.status().Holds), 1)
	requireEqual(t, "changes", changesOf(m.rewind().Changes), "deleted four, deleted one, deleted three, deleted two")

	m.sh(`mkdir ../helper`)
	if said := fire("UserPromptSubmit", "helper", cwd(m.path("helper"))); strings.Contains(said, "rewound") {
		t.Errorf("a conversation elsewhere took the prompt")
	}
	requireEqual(t, "the turns and holds", fmt.Sprint(len(verb[[]api.Turn](m, 0, "turns")), len(m.status().Holds)), "2 2")
}

func TestATurnEndsWithNoReport(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start(withNotify)
	ends := func(why string) {
		eventually(t, "the turn to end for "+why, func() bool { return m.status().Activity == api.ActivityIdle })
	}
	m.sh(`cp "$BASH" ../claude; ../claude -c 'echo "$0" | tuck agent hook claude; tuck status | grep claude:a; true' '{"hook_event_name":"UserPromptSubmit","session_id":"a"}'`)
	ends("the agent's death")

	m.sh(`put ../chat '"Request cancelled."'`)
	installHooks(m, "gemini")("BeforeTool", "a", fmt.Sprintf(`,"transcript_path":%q`, m.path("chat")))
	m.sh(`echo more >>../chat; sleep 0.5; tuck status | grep gemini:a; echo '{"content":"Request cancelled."}' >>../chat`)
	ends("a mark in the transcript")

	must(t, client.New(m.socket).Report(t.Context(), api.ActivityReport{State: api.ActivityBusy, EndsWith: &api.EndSigns{QuietSeconds: 0.1}}))
	ends("quiet")
}

func TestATurnWhoseStartCameLateIsNotTakenBack(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	sidecar := m.start(withNotify)
	m.turn(`put good`)
	m.sh(`put bad`)
	must(t, client.New(m.socket).Report(t.Context(), api.ActivityReport{State: api.ActivityBusy, Deadline: time.Now()}))
	m.sh(`tuck activity idle`)
	requireMentions(t, m.fails(api.CodeTurnUnclear, "rewind").Message, "turn 2 cannot be taken back")

	// A hook waits for a sidecar that is only slow.
	m.freeze(sidecar)
	defer time.AfterFunc(5*time.Second, func() { sidecar.signal(syscall.SIGCONT) }).Stop()
	fire := installHooks(m, "claude")
	fire("UserPromptSubmit", "a", "")
	m.sh(`put worse`)
	fire("Stop", "a", "")
	requireEqual(t, "changes", changesOf(m.rewind().Changes), "deleted worse")
}

func TestSignsOfWorkKeepTheVMAwakeUntilTheyLapse(t *testing.T) {
	t.Parallel()
	needPrograms(t, "python3", "curl")
	const server = `python3 -um http.server -b 127.0.0.1 0 >../served 2>&1 & until url=$(grep -o 'http://[^)]*' ../served); do sleep 0.1; done; `
	for name, c := range map[string]struct{ script, named string }{
		"a build":        {`while :; do :; done`, "was computing"},
		"a new file":     {`while sleep 0.5; do echo line >>feature.py; done`, "feature.py"},
		"a preview":      {server + `while sleep 0.5; do curl -so /dev/null "$url"; done`, "port "},
		"an idle server": {server + `while sleep 0.5; do echo line >>dev.log; done`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.configure("sleep.idle_after = \"3s\"\nsleep.busy_for = " + map[bool]string{false: `"8s"`, true: `"1h"`}[c.named == ""])
			m.sh(`put .gitignore '*.log'; commit Ignore`)
			m.start(withNotify)
			m.sh(`tuck activity busy`)
			job := m.script(c.script)
			job.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			must(t, job.Start())
			defer func() { _, _ = syscall.Kill(-job.Process.Pid, syscall.SIGKILL), job.Wait() }()
			m.sh(`tuck activity idle`)
			eventually(t, "the sign", func() bool { return strings.Contains(fmt.Sprint(m.status().Awake), c.named) })
			eventually(t, "the release", func() bool { return m.status().Release != nil })
		})
	}
}

func TestAnInstallKeepsTheFormOfTheSettings(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(`mkdir ~/.claude ~/.codex; ln -s ../dotfiles/claude.json ~/.claude/settings.json; printf '{\r\n  "a": 1\r\n}\r\n' | tee ../was >~/.codex/hooks.json
		tuck agent install claude; test -L ~/.claude/settings.json; grep -q 'agent hook' ~/dotfiles/claude.json
		tuck agent install codex; is "$(grep -vc $'\r$' ~/.codex/hooks.json)" 0; tuck agent uninstall codex; cmp ../was ~/.codex/hooks.json`)
}
