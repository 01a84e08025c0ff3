package e2e

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

// addLaptop clones the project to $ROOT/laptop, with the session as its remote "chat".
func (m *machine) addLaptop() {
	m.setenv("GIT_ALLOW_PROTOCOL", "file:tuck")
	m.sh(`git clone -q "file://$ORIGIN" "$ROOT/laptop"; git -C "$ROOT/laptop" remote add chat "tuck::$TUCK_STORE/$TUCK_SESSION"`)
}

func TestAFetchedWorktreeIsWhatGitAddWouldCommit(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ needs, work string }{
		"files":        {work: `put new/a; rm -r docs; put docs; rm README; put README/inner; ln -s app link; chmod +x app/main.go; mkfifo pipe; mkdir empty; put $'odd\n"name'; noise large 9M`},
		"ignored":      {work: `put .gitignore $'*.log\n.env\nout/'; put .env; put a.log; put out/x; put forced.log; git add -f forced.log; echo mine >>.git/info/exclude; put mine`},
		"untracked":    {work: `git rm -q --cached README; put .gitignore README`},
		"line endings": {work: `put .gitattributes '*.txt text'; printf 'a\r\nb\r\n' | tee app/x.txt >x.bin`},
		"autocrlf":     {work: `git config core.autocrlf true; printf 'a\r\n' >x`},
		"sparse":       {work: `git sparse-checkout set app; put app/new`},
		"nested":       {work: `git init -q lib; (cd lib; put x; commit X); put top`},
		"LFS":          {needs: "git-lfs", work: `git lfs install --local; git lfs track '*.bin'; noise one.bin 1K; commit One; noise two.bin 1K`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if c.needs != "" {
				needPrograms(t, c.needs)
			}
			m := newMachine(t)
			m.addLaptop()
			m.sh(c.work + `; save; git -C "$ROOT/laptop" fetch -q chat; git add -A 2>/dev/null
				list() { git -C "$1" ls-tree -r "$2"; }; diff <(list . "$(git write-tree)") <(list "$ROOT/laptop" chat/tuck/worktree)
				is "$(git -C "$ROOT/laptop" rev-parse chat/tuck/worktree^)" "$(git rev-parse @)"; git -C "$ROOT/laptop" fsck --no-dangling --no-progress
				if [ -d .git/lfs ]; then diff -r .git/lfs/objects "$ROOT/laptop/.git/lfs/objects"; fi`)
		})
	}
}

func TestGitFetchesASessionsTurns(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.useIdentity(newIdentity(t))
	m.addLaptop()
	sidecar := m.start(withNotify)
	const ask = `ask() { tuck activity busy --prompt "$1"; put "$2"; tuck activity idle; }; there() { git -C "$ROOT/laptop" "$@"; }; `
	m.sh(ask + `git switch -qc topic; put one; commit Unpushed; git tag -am Tag v1; ask 'add a cart' cart; put mine; ask 'fix the login' login; save`)
	sidecar.stop()
	before := m.footprint(m.store)
	requireEqual(t, "the log", m.sh(ask+`there fetch -q chat; there log -4 --format=%s chat/tuck/turns | paste -sd,`), "fix the login,Work before turn 2,add a cart,Unpushed")
	requireEqual(t, "the last turn", m.sh(ask+`there show --format= --name-only chat/tuck/turns; there log -1 --format=%s v1`), "login\nUnpushed")
	m.sh(ask + `git clone -q "tuck::$TUCK_STORE/test" "$ROOT/clone"; test -e "$ROOT/clone/login"; git -C "$ROOT/clone" fsck --no-progress
		is "$(git -C "$ROOT/clone" rev-parse @ origin/tuck/turns)" "$(there rev-parse chat/tuck/worktree chat/tuck/turns)"`)
	requireSame(t, "the store", before, m.footprint(m.store))

	m.start(withNotify)
	m.sh(ask + `was=$(there rev-parse chat/tuck/turns); ask 'one more' more; save; there fetch -q chat; is "$(there rev-parse chat/tuck/turns^)" $was`)
	m.configure("")
	for script, cause := range map[string]string{`push chat main`: "can only be fetched", `fetch chat`: "wrong_key", `fetch "tuck::$TUCK_STORE/tset"`: `did you mean "test"`} {
		requireMentions(t, m.run(m.script(ask+`there `+script)).stderr, cause)
	}
}

func TestAForkStartsBeforeATurnAndOutlivesItsParent(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	sidecar := m.start(withNotify)
	for _, name := range []string{"one", "two", "three"} {
		m.turn(`put ` + name + `; echo ` + name + ` >>~/chat`)
	}
	sidecar.stop()
	m.destroy()
	requireMentions(t, fmt.Sprint(verb[api.Woken](m, 0, "restore").Warnings), "never released", "--fork", "git fetch")
	m.destroy()
	m.setenv("TUCK_SESSION", "fork")
	m.fails(api.CodeUnknownTurn, "restore", "--fork", "test", "--turn", "9")
	m.sh(`tuck restore --fork test --turn 1`)
	m.destroy()
	m.sh(`tuck restore --fork test --turn 3`)
	requireMentions(t, m.sh(`is "$(xargs <~/chat)" "one two"; test ! -e three; tuck sessions`), "fork (fork of test)")

	m.destroy()
	m.setenv("TUCK_SESSION", "booted")
	m.setenv("TUCK_FORK", "test")
	m.setenv("TUCK_FORK_TURN", "2")
	m.enter(`test -e one -a ! -e two; put own`).requireExit(0)
	m.sh(`tuck remove test`)
	m.destroy()
	m.enter(`test -e own; tuck rewind; test ! -e one -a -e own`).requireExit(0)
}

func BenchmarkFetch(b *testing.B) {
	m := newLinuxMachine(b, "linux")
	linux := m.newEditor()
	m.startWarm()
	m.setenv("GIT_ALLOW_PROTOCOL", "file:tuck")
	m.sh(`git clone -q --no-checkout "$ORIGIN" "$ROOT/laptop"`)
	fetch := func(name string) *contender {
		return &contender{name: name, m: m, prepare: func() *exec.Cmd {
			m.sh(`cd "$ROOT/laptop"; rm -rf .git/tuck-remotes .git/refs/remotes/chat .git/logs .git/FETCH_HEAD; git prune`)
			return m.command("git", "-C", m.path("laptop"), "fetch", "-q", "tuck::"+m.store+"/test", "refs/heads/*:refs/remotes/chat/*")
		}}
	}
	status := &contender{name: "git status", m: m, prepare: func() *exec.Cmd {
		m.sh(settleIndex)
		return m.command("git", "-C", m.workspace, "status")
	}}
	linux.edit()
	m.save()
	files := fetch("git fetch, 15 changed files, Linux")
	contest(b, 5, files, status)
	printWithin(b, files, status, 2)
	for range 50 {
		m.sh(`tuck activity busy`)
		linux.edit()
		m.sh(`tuck activity idle`)
	}
	m.save()
	turns := fetch("the same, with 50 turns")
	contest(b, 3, turns)
	printWithin(b, turns, files, 5)
}
