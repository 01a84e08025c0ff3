package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/tuck/tuck/sidecar/api"
)

// shellPrelude starts every script. Scripts also have $ROOT, $W (the workspace), $ORIGIN and $TUCK.
const shellPrelude = `set -eu
parents() { [[ $1 != ?*/* || -d ${1%/*} ]] || mkdir -p -- "${1%/*}"; }
put() { parents "$1"; printf '%s\n' "${2-$1}" >"$1"; }
noise() { parents "$1"; head -c "$2" /dev/urandom >"$1"; }
commit() { git add -A; git commit -qm "$1"; }
save() { "$TUCK" save >/dev/null; }
not() { if "$@"; then echo "succeeded, but should have failed: $*" >&2; return 1; fi; }
is() { if [ "$1" != "$2" ]; then echo "got '$1', want '$2'" >&2; return 1; fi; }
publish() {
	git init -q --bare --object-format="$(git rev-parse --show-object-format)" "$ORIGIN"
	git remote add origin "file://$ORIGIN"; git push -qu origin main; git remote set-head origin main
}
stops() { not "$@" >/dev/null 2>&1; }
forget() { git reflog expire --expire=now --all; git update-ref -d ORIG_HEAD; }
reclone() { cd "$ROOT"; rm -rf "$W"; git clone -q "$@" "file://$ORIGIN" "$W"; cd "$W"; }
colleague() { rm -rf "$ROOT/other"; git clone -q "file://$ORIGIN" "$ROOT/other"; (cd "$ROOT/other"; eval "$1"); }
expunge() { git -C "$ORIGIN" reflog expire --expire=now --all; git -C "$ORIGIN" gc -q --prune=now; }
library() { git init -q "$ROOT/$1"; (cd "$ROOT/$1"; put lib.c one; commit One; put lib.c two; commit Two); }
fork() { git switch -qc topic; echo ours >README; commit Ours; git switch -q main; echo theirs >README; commit Theirs; git switch -q topic; }
trap 'echo "failed: $BASH_COMMAND" >&2' ERR
cd "$W" 2>/dev/null || cd "$ROOT"
`

// An outcome is how a process ended. Exit is -1 if a signal killed it.
type outcome struct {
	args           []string
	stdout, stderr string
	exit           int
}

func (o outcome) String() string {
	tail := func(text string) string { return text[max(0, len(text)-3000):] }
	return fmt.Sprintf("%s: exit %d\nstdout: %s\nstderr: %s",
		strings.TrimPrefix(tail(strings.Join(o.args, " ")), "bash -c "+shellPrelude), o.exit, tail(o.stdout), tail(o.stderr))
}

// command prepares a program to run on the machine, in a process group of its own.
func (m *machine) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = m.root, append([]string(nil), m.env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// begin starts a command, and returns a function that waits for it. That one may be called from any goroutine.
func (m *machine) begin(cmd *exec.Cmd) (wait func() outcome) {
	m.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	must(m.t, cmd.Start())
	limit := patience
	if _, timed := m.t.(interface{ ResetTimer() }); timed || soaking() {
		limit *= 10
	}
	hung := time.AfterFunc(limit, func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) })
	return func() outcome {
		if err := cmd.Wait(); errors.Is(err, exec.ErrWaitDelay) {
			stderr.WriteString("\n(a child outlived the command)")
		}
		if !hung.Stop() {
			m.t.Errorf("%q hung, and was killed", cmd.Args)
		}
		return outcome{cmd.Args, stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
	}
}

func (m *machine) run(cmd *exec.Cmd) outcome {
	m.t.Helper()
	return m.begin(cmd)()
}

// script prepares a Bash script that starts in the workspace, if there is one. Args become $1 and so on.
func (m *machine) script(script string, args ...string) *exec.Cmd {
	return m.command("bash", append([]string{"-c", shellPrelude + script, "script"}, args...)...)
}

// sh runs a script that must succeed, and returns its output without the last newlines.
func (m *machine) sh(script string, args ...string) string {
	m.t.Helper()
	done := m.run(m.script(script, args...))
	if done.exit != 0 {
		m.t.Fatalf("%v", done)
	}
	return strings.TrimRight(done.stdout, "\n")
}

// tuck runs a verb, however it ends.
func (m *machine) tuck(args ...string) outcome {
	m.t.Helper()
	return m.run(m.command(m.binary, args...))
}

// verb runs a verb with --json, requires the exit code, and decodes the result.
func verb[T any](m *machine, exit int, args ...string) T {
	m.t.Helper()
	return decode[T](m.t, m.tuck(withJSON(args)...), exit)
}

func withJSON(args []string) []string {
	return append([]string{args[0], "--json"}, args[1:]...)
}

func decode[T any](t tester, done outcome, exit int) T {
	t.Helper()
	if done.exit != exit {
		t.Fatalf("want exit %d from %v", exit, done)
	}
	var result T
	if err := json.Unmarshal([]byte(done.stdout), &result); err != nil {
		t.Fatalf("%v, in the output of %v", err, done)
	}
	return result
}

// save requires a complete snapshot.
func (m *machine) save(args ...string) api.Saved {
	m.t.Helper()
	saved := decodeSaved(m.t, m.tuck(append([]string{"save", "--json"}, args...)...))
	if !saved.Complete || saved.ID == "" {
		m.t.Fatalf("save exited 0 with %+v", saved)
	}
	return saved
}

// decodeSaved requires exit code 0, or 1 for a side snapshot.
func decodeSaved(t tester, done outcome) api.Saved {
	t.Helper()
	if strings.Contains(done.stdout, `"side":true`) {
		return decode[api.Saved](t, done, 1)
	}
	return decode[api.Saved](t, done, 0)
}

// restore requires success, and returns the snapshot's id.
func (m *machine) restore(args ...string) string {
	m.t.Helper()
	return verb[api.Snapshot](m, 0, append([]string{"restore"}, args...)...).ID
}

// fails requires a verb to fail with the given code.
func (m *machine) fails(code api.Code, args ...string) api.Error {
	m.t.Helper()
	done := m.tuck(withJSON(args)...)
	failure := failureOf(m.t, done)
	if failure.Code != code {
		m.t.Fatalf("want code %s from %v", code, done)
	}
	return failure
}

// failureOf decodes the error of a verb that was run with --json.
func failureOf(t tester, done outcome) api.Error {
	t.Helper()
	if done.exit != 1 && done.exit != 2 {
		t.Fatalf("want exit 1 or 2 from %v", done)
	}
	for _, text := range []string{done.stdout, done.stderr[max(0, strings.Index(done.stderr, "{")):]} {
		var failure struct {
			api.Error
			Nested *api.Error `json:"error"`
		}
		if json.NewDecoder(strings.NewReader(text)).Decode(&failure) != nil {
			continue
		}
		if failure.Nested != nil {
			return *failure.Nested
		}
		if failure.Code != "" {
			return failure.Error
		}
	}
	t.Fatalf("no error in JSON from %v", done)
	return api.Error{}
}

func requireMentions(t tester, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from: %s", part, text)
		}
	}
}

func pathExists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
