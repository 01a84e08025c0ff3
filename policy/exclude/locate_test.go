package exclude

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// disk is a directory with the roots home, work and extra.
type disk struct {
	t   *testing.T
	dir string
}

func newDisk(t *testing.T) disk {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return disk{t, dir}
}

// expand makes a path absolute if it starts with a slash.
func (d disk) expand(path string) string {
	if strings.HasPrefix(path, "/") {
		return d.dir + path
	}
	return path
}

// link makes links, each given as PATH=TARGET.
func (d disk) link(links string) {
	for link := range strings.FieldsSeq(links) {
		path, target, _ := strings.Cut(link, "=")
		if err := os.MkdirAll(filepath.Dir(d.expand(path)), 0o755); err != nil {
			d.t.Fatal(err)
		}
		if err := os.Symlink(d.expand(target), d.expand(path)); err != nil {
			d.t.Fatal(err)
		}
	}
}

func (d disk) locate(workspace, environment string) *Rules {
	variables := map[string]string{}
	for variable := range strings.FieldsSeq(environment) {
		name, value, _ := strings.Cut(variable, "=")
		variables[name] = d.expand(value)
	}
	return newRules(d.t, Config{Moves: MovesIn(func(name string) string { return variables[name] })}).
		Locate(Machine{Homes: []string{"", d.dir + "/home"}, Workspace: d.expand(workspace), ReadFile: os.ReadFile, ReadDir: os.ReadDir, Readlink: os.Readlink})
}

// judge says what the rules make of ROOT:PATH.
func (d disk) judge(r *Rules, at string) string {
	root, path, _ := strings.Cut(at, ":")
	switch r, p := r.In(d.expand(root)), (Place{path, root == "/home"}); {
	case r.Credential(p):
		return "credential"
	case r.AgentState(p):
		return "state"
	}
	return "plain"
}

func TestRulesHoldWhereverTheDirectoriesAre(t *testing.T) {
	for name, c := range map[string]struct{ workspace, links, environment, credential, state, plain string }{
		"a link within home": {
			links:      "/home/.codex=dotfiles/codex",
			credential: "/home:dotfiles/codex/auth.json /home:dotfiles/codex/shell_snapshots/1.sh",
			state:      "/home:dotfiles/codex/sessions/1.jsonl",
			plain:      "/home:dotfiles/codex/config.toml /home:dotfiles/auth.json /home:dotfiles/codex2/auth.json /work:dotfiles/codex/auth.json",
		},
		"links into other roots": {
			links:      "/home/.claude=/work/agent /home/.local=../extra/caf\xe9",
			credential: "/work:agent/.credentials.json /work:agent/sessions/1.json /extra:caf\xe9/share/opencode/auth.json",
			state:      "/work:agent/projects/w/1.jsonl /extra:caf\xe9/share/opencode/opencode.db",
			plain:      "/extra:agent/.credentials.json /work:agent /work:agent/settings.json",
		},
		"links on the way, and beyond a link": {
			links:      "/home/.codex=/hop/codex /hop=extra/deep /extra/deep/codex/auth.json=../../token /home/.gemini/extensions/e=/work/e",
			credential: "/extra:deep/codex/.env /extra:token /work:e/.env",
			plain:      "/work:e/index.js /work:.env",
		},
		"a root inside a linked directory": {
			links:      "/home/.config=/extra",
			credential: "/extra/claude:.credentials.json /extra/gh:hosts.yml",
			plain:      "/extra/tool:hosts.yml",
		},
		"keys linked one by one": {
			links:      "/home/.ssh/id=../dotfiles/id /home/.bash_history=/extra/history",
			credential: "/home:dotfiles/id /extra:history",
			plain:      "/home:dotfiles/vimrc",
		},
		"variables": {
			links:       "/data=extra",
			environment: "CODEX_HOME=/work/cx/ CLAUDE_CONFIG_DIR=~/cl XDG_DATA_HOME=/data GEMINI_CLI_HOME=g HISTFILE=/extra/h",
			credential:  "/work:cx/auth.json /home:cl/.claude.json /extra:opencode/auth.json /work:g/.gemini/.env /extra:h /home:.codex/auth.json",
			state:       "/work:cx/thread_history_1.sqlite /home:cl/projects /extra:opencode/storage/1",
			plain:       "/work:auth.json /work:cx/config.toml /extra:auth.json",
		},
		"a variable that tuck does not see": {
			credential: "/work:.codex/auth.json /work:a/.codex/shell_snapshots/1.sh /home:.claude-work/.credentials.json",
			plain:      "/work:.claude/sessions/notes.md /work:.codex/config.toml /work:codex/auth.json /work:shell_snapshots/1.sh",
		},
		"no link swallows the workspace or home": {
			links:       "/home/.aws=/work /home/.ssh/all=/ /home/.kube=.",
			environment: "GNUPGHOME=.",
			plain:       "/work:main.go /home:notes",
		},
		"a workspace inside a credential": {workspace: "/home/.kube/w", credential: "/home:.kube/config", plain: "/home/.kube/w:main.go"},
		"a workspace around a credential": {workspace: "/home/.config", credential: "/home/.config:gh/hosts.yml", plain: "/home/.config:nvim"},
		"loops":                           {links: "/home/.codex=.codex /home/.config=. /home/.ssh/a=.", plain: "/home:notes"},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDisk(t)
			d.link(c.links)
			if c.workspace == "" {
				c.workspace = "/work"
			}
			r := d.locate(c.workspace, c.environment)
			for want, places := range map[string]string{"credential": c.credential, "state": c.state, "plain": c.plain} {
				for at := range strings.FieldsSeq(places) {
					if got := d.judge(r, at); got != want {
						t.Errorf("%q is %s, want %s", at, got, want)
					}
				}
			}
		})
	}
}

func TestOnlyALinkThatMattersChangesTheLocations(t *testing.T) {
	d := newDisk(t)
	before := d.locate("/work", "")
	d.link("/home/.vimrc=/extra/vimrc /home/.codex/config.toml=/extra/config.toml")
	if !d.locate("/work", "").SameLocations(before) {
		t.Error("links that no rule names changed the locations")
	}
	d.link("/home/.codex/auth.json=/extra/login")
	if d.locate("/work", "").SameLocations(before) {
		t.Error("a link to a credential went unnoticed")
	}
}

func TestAgentStateMovedIntoACacheIsKept(t *testing.T) {
	d := newDisk(t)
	r := d.locate("/work", "CODEX_HOME=~/.cache/a/codex").In(d.dir + "/home")
	for path, want := range map[string][2]bool{
		".cache": {false, true}, ".cache/a/codex": {false, true}, ".cache/a/codex/sessions": {true, true},
		".cache/pip": {}, ".cache/a/codex/log": {}, ".gemini/tmp/bin": {}, ".npm": {},
	} {
		if self, beneath := r.Kept(Place{path, true}); [2]bool{self, beneath} != want {
			t.Errorf("Kept(%q) = %v, %v", path, self, beneath)
		}
	}
}
