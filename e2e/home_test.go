package e2e

import (
	"bytes"
	"compress/zlib"
	"database/sql"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	_ "github.com/mattn/go-sqlite3"

	"github.com/tuck/tuck/sidecar/api"
)

func TestHomeIsSavedOnlyWhenNamed(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(ordinaryWork)
	m.unsetenv("TUCK_HOME")
	if saved := m.save(); saved.Home {
		t.Errorf("home was saved: %+v", saved)
	}
	m.requireRestores(m.describeTree(m.workspace, "."))

	m.setHome(m.home)
	m.sh(`put ~/.profile; save`)
	m.unsetenv("TUCK_HOME")
	m.requireRestores(m.describeTree(m.workspace, "."))
}

func TestWhatLiesInsideHomeIsSavedOnce(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		m := newEmptyMachine(t)
		m.setWorkspace(m.path("home", "src", "project"))
		m.setState(m.path("home", "tuck", "state"))
		m.setStore(m.path("home", "tuck", "store"))
		m.sh(seedWorkspace + `; noise pushed 300000; commit Big; git push -q`)
		m.start(mode)
		m.sh(ordinaryWork + `noise big 300000; put ~/src/beside; save`)
		if again := m.save(); !again.Unchanged || m.storeBytes() > 400_000 {
			t.Errorf("the store holds %d bytes, and a second save gave %+v", m.storeBytes(), again)
		}
		want := m.describe()
		m.killSidecars()
		m.sh(`mv ~/tuck/store "$ROOT"`)
		m.destroy()
		m.sh(`mkdir ~/tuck; mv "$ROOT/store" ~/tuck`)
		m.restore()
		requireSame(t, "the restored machine", want, m.describe())
	}, noSidecar, withNotify, withOverlay)
}

func TestAWorkspaceMayBeHomeItself(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.setHome(m.workspace)
	m.sh(`put notes; put .claude/projects/chat.jsonl; put .ssh/id_ed25519; put .cache/file; save`)
	want := m.describeTree(m.workspace, ".", "./.ssh", "./.cache")
	m.destroy()
	m.restore()
	requireSame(t, "the restored machine", want, m.describeTree(m.workspace, "."))
}

func TestAnExtraRootInHomeKeepsItsCredentialsThere(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(fmt.Sprintf("[capture]\nextra_roots = [%q]", filepath.Join(m.home, ".config")))
	m.sh(`put ~/.config/gh/hosts.yml; put ~/.config/hub; put ~/.config/tool/settings`)
	m.roundTrip("~/.config/gh", "~/.config/hub")
}

// storeHolds searches the directory store, and every zlib stream in it, which is how Git packs an object.
func (m *machine) storeHolds(text string) bool {
	m.t.Helper()
	for name := range m.storeFiles() {
		data, err := os.ReadFile(filepath.Join(m.store, name))
		must(m.t, err)
		if bytes.Contains(data, []byte(text)) {
			return true
		}
		for at := range data {
			if stream, err := zlib.NewReader(bytes.NewReader(data[at:])); err == nil {
				if inflated, _ := io.ReadAll(stream); bytes.Contains(inflated, []byte(text)) { // most are no stream at all
					return true
				}
			}
		}
	}
	return false
}

func TestCredentialFilesNeverLeaveTheMachine(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		files := []string{
			".ssh/id_ed25519", ".ssh/keys/deploy", ".aws/credentials", ".gnupg/private-keys-v1.d/key", ".kube/config",
			".config/gcloud/credentials.db", ".azure/msal_token_cache.json", ".config/gh/hosts.yml", ".netrc", ".git-credentials",
			".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json", ".local/share/opencode/auth.json",
		}
		m := newMachine(t)
		m.configure("[capture]\nkeep = [\"~/.ssh\", \"~/.netrc\"]")
		m.start(mode)
		m.sh(`cd; for file; do put "$file" old-vm-secret; done; put .claude/settings.json plain-text; ln -s ~/.ssh "$W/keys"`, files...)
		saved := m.save()
		if m.storeHolds("old-vm-secret") || !m.storeHolds("plain-text") {
			t.Errorf("the store holds a credential, or the search is blind")
		}
		for _, path := range []string{"~/.ssh", "~/.netrc", "~/.codex/auth.json"} {
			if skip := skipOf(t, saved.Skipped, path); skip.Reason != api.ReasonCredential || skip.Tier != api.TierNever {
				t.Errorf("reported as %+v", skip)
			}
		}
		for _, args := range [][]string{nil, {"--force"}} {
			m.destroy()
			m.sh(`cd; for file; do put "$file" new-vm-secret; done`, files...)
			m.restore(args...)
			m.sh(`cd; for file; do is "$(cat "$file")" new-vm-secret; done; is "$(cat .claude/settings.json)" plain-text`, files...)
		}
	}, noSidecar, withNotify)
}

func TestCredentialsTrackedInHomeStayThere(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.sh(`cd; git init -q; put .profile plain-text; put .netrc placeholder; commit Dotfiles; put .netrc old-vm-secret; put .ssh/key old-vm-secret`)
	if done := m.tuck("save"); done.exit != 0 && done.exit != 3 || m.storeHolds("old-vm-secret") || !m.storeHolds("plain-text") {
		t.Errorf("the store holds a credential, or the search is blind: %v", done)
	}
}

func TestTokensInGitSettingsNeverLeaveTheMachine(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	remote := m.serveOrigin()
	withPassword := func(password string) string {
		remote.password.Store(&password)
		return strings.Replace(remote.url, "://", "://agent:"+password+"@", 1)
	}
	m.sh(`rm -rf "$W"; cd "$ROOT"; git clone -q "$1" "$W"; cd "$W"; noise big 300000; commit Big; git push -q
		git pull -q "$1" main; git config http.extraHeader 'X-Token: old-vm-secret'; git config "url.$1.insteadOf" short:
		git remote add mirror "$1"; git config remote.mirror.pushurl "$1"; git config plain.text plain-text
		git config -f ~/.gitconfig "http.$2.extraheader" 'Authorization: Bearer old-vm-secret'
		git init -q nested; git -C nested remote add origin "$1"
		git worktree add -q tree; git config extensions.worktreeConfig true; git -C tree config --worktree http.extraHeader 'X: old-vm-secret'
		put mine; git add mine; git commit -qm Mine`, withPassword("old-vm-secret"), remote.url)
	done := m.tuck("save", "--json")
	if saved := decode[api.Saved](t, done, 0); saved.UploadedBytes > 100_000 {
		t.Errorf("the remote was not asked with the repository's password: %+v", saved)
	}
	if told := done.stdout + done.stderr + m.tuck("show").stdout; m.storeHolds("old-vm-secret") || strings.Contains(told, "old-vm-secret") {
		t.Errorf("a token is in the store, or in: %s", told)
	}
	const settings = `config|FETCH_HEAD|logs/|: log `
	want := m.describe().without(settings)

	t.Log("into a clone, whose own password must stay")
	m.destroy()
	m.sh(`git clone -q "$1" "$W"; git -C "$W" config http.extraHeader 'X-Token: new-vm-secret'`, withPassword("new-vm-secret"))
	m.restore()
	requireSame(t, "the restored machine", want, m.describe().without(settings))
	m.sh(`git fetch -q origin; is "$(git config plain.text), $(git config http.extraHeader)" 'plain-text, X-Token: new-vm-secret'
		not grep -r old-vm-secret . ~`)

	t.Log("into nothing, with the new VM's credential helper")
	m.destroy()
	m.sh(`git config --global credential.helper '!echo username=agent; echo password=new-vm-secret; :'`)
	m.restore()
	requireSame(t, "the restored machine", want, m.describe().without(settings))
}

func TestAnAgentsSecretsStayWhereverItsDirectoryIs(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ variable, dir, prepare string }{
		"in home":                 {dir: "home/.codex"},
		"linked in home":          {dir: "home/dotfiles/codex", prepare: `ln -s dotfiles/codex ~/.codex`},
		"linked to the workspace": {dir: "work/agent", prepare: `ln -s "$W/agent" ~/.codex`},
		"named by its variable":   {variable: "CODEX_HOME", dir: "home/tools/cx"},
		"named, in the workspace": {variable: "CODEX_HOME", dir: "work/.agent"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			if c.variable != "" {
				m.setenv(c.variable, m.path(c.dir))
			}
			m.start(withNotify)
			m.save()
			m.sh(c.prepare+`
				put "$1/auth.json" old-vm-secret; put "$1/shell_snapshots/1.sh" 'export KEY=old-vm-secret'
				put ~/.bash_history 'KEY=old-vm-secret make'; put "$1/sessions/chat.jsonl" plain-text`, m.path(c.dir))
			if m.save(); m.storeHolds("old-vm-secret") || !m.storeHolds("plain-text") {
				t.Errorf("the store holds a credential, or lacks the transcript")
			}
		})
	}
}

func TestRestoreLeavesNoStrangeLogBesideADatabase(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	// The copy is taken while the database is open, so it keeps its write-ahead log.
	plant := func(owner string) {
		dir := t.TempDir()
		db, err := sql.Open("sqlite3", dir+"/state_5.sqlite?_journal=wal")
		must(t, err)
		defer db.Close()
		_, err = db.Exec(`CREATE TABLE vm (owner); INSERT INTO vm VALUES (?)`, owner)
		must(t, err)
		m.sh(`cp -r "$1" ~/.codex`, dir)
	}
	plant("old")
	m.save()
	m.destroy()
	plant("image")
	m.restore()
	db, err := sql.Open("sqlite3", filepath.Join(m.home, ".codex", "state_5.sqlite"))
	must(t, err)
	defer db.Close()
	var owner string
	if must(t, db.QueryRow(`SELECT owner FROM vm`).Scan(&owner)); owner != "old" {
		t.Errorf("the database is the %s's", owner)
	}
}

func TestTokensStayWhereverGitReadsThem(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	const provision = `provision() {
		mkdir -p ~/dotfiles; ln -s dotfiles/settings ~/.gitconfig
		git config -f ~/dotfiles/settings "url.https://x:$1@example.invalid/.insteadOf" https://example.invalid/
	};`
	m.sh(provision + `provision old-secret
		for file in .git/extra .gitconfig.local; do git config -f $file http.extraHeader 'X: old-secret'; done; git config include.path extra
		echo https://x:old-secret@example.invalid | tee .git/credentials >.git/.git-credentials`)
	if m.save(); m.storeHolds("old-secret") {
		t.Error("a token is in the store")
	}
	m.destroy()
	m.sh(provision + `provision new-secret; git clone -q "$ORIGIN" "$W"; put "$W/.git/credentials" new-secret`)
	requireMentions(t, verb[api.Woken](m, 0, "restore").Prompt, ".git/extra")
	m.sh(`grep -q new-secret ~/.gitconfig; grep -q new-secret .git/credentials; not grep -r old-secret . ~`)
}
