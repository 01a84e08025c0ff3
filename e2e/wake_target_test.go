package e2e

import (
	"strings"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

// keptCopy finds what a restore replaced at a path.
const keptCopy = `kept() { cat "$TUCK_STATE"/replaced/*/"$(realpath -m "$1")"; }; `

func TestTheServiceReplacesAnImagesIgnoredFiles(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(`put .gitignore 'out*'; commit Ignore; git push -q; put out/app later; put out.log later; put notes; save`)
	want := m.describe()
	m.destroy()
	m.sh(`reclone; put out/app image; put out.log/part image`)
	m.fails(api.CodeTargetHasWork, "restore")
	m.launchService().await("READY=1")
	requireSame(t, "the restored machine", want, m.describe())
	m.sh(keptCopy + `is "$(kept out/app) $(kept out.log/part)" 'image image'`)
	if m.save().Side {
		t.Error("the service does not own the session")
	}
}

func TestADatabaseMeetsNoOtherCopysLog(t *testing.T) {
	t.Parallel()
	needPrograms(t, "sqlite3")
	m := newMachine(t)
	m.sh(`put .gitignore 'dev*'; commit Ignore; git push -q; mkdir ~/.codex
		for db in dev.db ~/.codex/state_5.sqlite; do sqlite3 $db 'pragma journal_mode=wal; create table t(n); insert into t values (1), (2)'; done; save`)
	m.destroy()
	m.sh(`reclone; for log in wal shm journal; do put dev.db-$log image; put ~/.codex/state_5.sqlite-$log image; done; put dev.txt-wal`)
	m.restore()
	m.sh(keptCopy + `is "$(ls dev* | xargs) $(ls ~/.codex)" 'dev.db dev.txt-wal state_5.sqlite'; is "$(kept dev.db-wal)" image
		is "$(sqlite3 ~/.codex/state_5.sqlite 'select count(*) from t')" 2`)
}

func TestAnEditNeverLooksOlderThanTheImagesBuild(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(`put .gitignore target; put Cargo.toml; commit Ignore; git push -q
		put app/main.go edited; put app/new.go; put ~/.profile; touch -d @1500000000 app/main.go app/new.go ~/.profile; save`)
	m.destroy()
	m.sh(`reclone; put target/app`)
	m.restore()
	m.sh(`test app/main.go -nt target/app -a app/new.go -nt target/app; is "$(stat -c %Y ~/.profile)" 1500000000`)
}

func TestAForcedRestoreDestroysNothing(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`capture.max_file = "4KiB"`)
	m.sh(`mkdir data; head -c 3000000 /dev/zero | tr '\0' x | split -a 3 -b 5000 - data/a-file-that-was-too-large-; put notes saved`)
	if report := verb[api.Saved](m, 3, "save").Skipped; len(report.Entries) >= report.Count {
		t.Fatalf("the report lists all %d", report.Count)
	}
	commit := m.sh(`put mine committed; git add mine; git commit -qm Mine; git rev-parse HEAD; put notes later; put README edited; put new untracked`)
	requireMentions(t, strings.Join(verb[api.Woken](m, 0, "restore", "--force").Warnings, "\n"), m.state+"/replaced")
	m.sh(keptCopy+`is "$(ls data | wc -l) $(cat notes)" '600 saved'; not test -e new -o -e mine
		is "$(kept notes) $(kept README) $(kept new)" 'later edited untracked'
		is "$(git --git-dir "$TUCK_STATE"/replaced/*/"$W/.git" rev-parse HEAD)" "$1"; is "$(git --git-dir "$TUCK_STATE"/replaced/*/"$W/.git" show HEAD:mine)" committed`, commit)
}

func TestTheNewMachinesCredentialsWin(t *testing.T) {
	t.Parallel()
	// Each script signs a machine in to the server $1 with the password $2.
	for name, provision := range map[string]string{
		"in the clone's URL": `git clone -q "http://x:$2@$1/origin.git" "$W"`,
		"in a rule":          `git config --global "url.http://x:$2@$1/.insteadOf" "http://$1/"; git clone -q "http://$1/origin.git" "$W"`,
		"in a helper":        `git config --global credential.helper "!f() { echo username=x; echo password=$2; }; f"; git clone -q "http://$1/origin.git" "$W"`,
		"in a header":        `git config --global "http.http://$1/.extraHeader" "Authorization: Basic $(printf x:$2 | base64)"; git clone -q "http://$1/origin.git" "$W"`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.sh(`git clone -q --bare "$ORIGIN" "$ROOT/lib.git"; git submodule -q add ../lib.git lib; commit Lib; git push -q`)
			remote := m.serveOrigin()
			host := strings.TrimSuffix(strings.TrimPrefix(remote.url, "http://"), "/origin.git")
			m.unsetenv("GIT_CONFIG_GLOBAL")
			boot := func(password string) {
				m.destroy()
				remote.password.Store(&password)
				m.sh(`cp "$ROOT/gitconfig" ~/.gitconfig; `+provision, host, password)
			}
			boot("first-secret")
			m.sh(`git submodule -q update --init; put lib/new; put notes; save`)
			boot("second-secret")
			m.wakesWithout("")
			m.sh(`test -f notes -a -f lib/new -a -f lib/README; git fetch -q; git -C lib fetch -q`)
		})
	}
}

func TestAReplacedRootIsRefilledBeforeASave(t *testing.T) {
	t.Parallel()
	for name, replace := range map[string]string{
		"an absent home":            `rm -rf ~`,
		"an emptied home":           `find ~ -mindepth 1 -delete`,
		"a new user's home":         `rm -rf ~; put ~/.profile stock`,
		"a home with no transcript": `rm -rf ~/.claude`,
		"an extra root":             `rm -rf "$ROOT/data"; put "$ROOT/data/stock"`,
		"a fresh clone":             `reclone`,
		"all of them":               `reclone; rm -rf ~ "$ROOT/data"; put ~/.profile stock`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.configure(`capture.extra_roots = ["data"]`)
			m.sh(ordinaryWork + `put "$ROOT/data/mine"; save; sleep 0.05`)
			want := m.describe()
			m.sh(replace)
			m.launchService().await("READY=1").requireStops()
			requireSame(t, "the machine after the boot", want, m.describe())
			m.sh(`test -f "$ROOT/data/mine"; rm -r "$ROOT/data"`)
			m.requireRestores(want)
		})
	}
}

func TestAnotherHomeIsRefilledWithoutTheService(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		m := newMachine(t)
		m.sh(ordinaryWork + `save; sleep 0.05; put notes/today later`)
		want := m.describe()
		m.sh(`rm -rf ~; mkdir ~`)
		sidecar := m.start(mode)
		told := strings.Join(m.save().Warnings, "\n")
		if sidecar != nil {
			told += sidecar.log()
		}
		requireMentions(t, told, "filled again")
		requireSame(t, "the machine after the save", want, m.describe())
		m.requireRestores(want)
	}, noSidecar, withNotify)
}

func TestARootThatSurvivedIsLeftAsItIs(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]string{
		"files were deleted":        `rm ~/.profile notes/today; put ~/.claude/projects/chat.jsonl later`,
		"the disk was copied":       `cd "$ROOT"; put work/notes/today later; put ~/.profile later; for d in work home; do cp -a $d copy; rm -rf $d; mv copy $d; done`,
		"only the home was wiped":   `put notes/today later; put README later; mv ~ "$ROOT/old"`,
		"another clone has work in": `reclone; put mine`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.sh(ordinaryWork + `save; sleep 0.05; ` + change)
			home := m.home
			if pathExists(m.path("old")) {
				home = m.path("old")
			}
			want := append(m.describeTree(m.workspace, "."), m.describeTree(home, "~")...)
			m.launchService().await("READY=1")
			requireSame(t, "the machine after the boot", want, m.describe())
		})
	}
}

func TestSparseFilesComeBackSparse(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(`for size in 4M 64M; do truncate -s $size $size.img; echo data | dd of=$size.img bs=1 seek=1000001 conv=notrunc status=none; done`)
	m.roundTrip()
	m.sh(`test "$(du -kc *.img | tail -1 | cut -f1)" -le 64`)
}

func TestASparseFileMayBeLargerThanTheDisk(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(`truncate -s 64M disk.img; echo end >>disk.img; save`)
	want := m.describe()
	m.destroy()
	m.mountTmpfs(m.workspace, "8m")
	m.restore()
	requireSame(t, "the restored machine", want, m.describe())
}

func TestRestoreWithNoSettingsFindsAWorkspaceThatIsGone(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"deleted under the shell": `rm -rf "$W"; "$TUCK" restore`,
		"made again":              `rm -rf "$W"; mkdir "$W"; cd "$W"; "$TUCK" restore`,
		"named from above":        `cd ..; rm -rf "$W"; not "$TUCK" restore 2>error; grep -q -- --workspace error; "$TUCK" restore --workspace work`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.sh(`put notes`)
			want := m.describeTree(m.workspace, ".")
			m.sh(`unset ${!TUCK_@}; export TUCK_SOCKET=$ROOT/sock; save; ` + script)
			requireSame(t, "the restored workspace", want, m.describeTree(m.workspace, "."))
		})
	}
}
