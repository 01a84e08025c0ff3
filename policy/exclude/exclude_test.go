package exclude

import (
	"slices"
	"strings"
	"testing"
)

type listing struct{ inside, beside string }

func (l listing) Inside(name string) bool { return slices.Contains(strings.Fields(l.inside), name) }
func (l listing) Beside(name string) bool { return slices.Contains(strings.Fields(l.beside), name) }
func (l listing) CacheTag() bool          { return l.Inside("CACHEDIR.TAG") }

func place(path string) Place {
	path, inHome := strings.CutPrefix(path, "~/")
	return Place{path, inHome}
}

func newRules(t *testing.T, cfg Config) *Rules {
	t.Helper()
	r, err := New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestCachesNeedEvidence(t *testing.T) {
	const work = "(work)"
	r := newRules(t, Config{
		Caches: []CacheRule{{"**/out", "make"}, {"~/models", "fetch"}},
		Keep:   []string{"patched", "web/node_modules/mine", "~/.npm"},
	})
	for _, c := range []struct{ dir, inside, beside, want string }{
		{"node_modules", "", "", work},
		{"node_modules", "", "package.json", "npm install"},
		{"web/node_modules", "", "package.json pnpm-lock.yaml", "pnpm install --frozen-lockfile"},
		{"packages/a/node_modules", "", "package.json ../../package.json ../../pnpm-lock.yaml", "pnpm install --frozen-lockfile"},
		{"a/node_modules", "", "package.json ../pnpm-workspace.yaml", "pnpm install"},
		{"a/node_modules", "", "package.json ../yarn.lock", "yarn install"},
		{"a/b/node_modules", "", "package.json ../package-lock.json ../../pnpm-lock.yaml", "npm install"},
		{"a/node_modules", "", "package.json package-lock.json ../pnpm-lock.yaml", "npm ci"},
		{"a/node_modules", ".package-lock.json", "package.json ../pnpm-lock.yaml", "npm install"},
		{"node_modules", "", "package.json ../pnpm-lock.yaml", "npm install"},
		{"patched/node_modules", "", "package.json", work},
		{"dist", "", "package.json", work},
		{"build", "tmp", "package.json", work},
		{"vendor", "", "go.mod", work},
		{"target", "", "", work},
		{"target", "CACHEDIR.TAG", "Cargo.toml", "cargo build"},
		{"target", ".git", "Cargo.toml", work},
		{"build", "release.sh", "build.gradle", work},
		{"build", "classes", "build.gradle", "gradle assemble"},
		{".venv", "", "uv.lock", work},
		{".venv", "pyvenv.cfg", "uv.lock", "uv sync"},
		{"it's; rm", "pyvenv.cfg", "", `python3 -m venv './it'\''s; rm'`},
		{"service", "pyvenv.cfg main.py", "", work},
		{"anything", "CACHEDIR.TAG", "", ""},
		{".cache", "", "", work},
		{"~/.cache", "", "", ""},
		{"~/go/pkg", "", "", ""},
		{"~/go", "", "", work},
		{"~/project/.cache", "", "", work},
		{"~/.npm", "", "", work},
		{"a/b/out", "", "", "make"},
		{"~/out", "", "", work},
		{"~/models", "", "", "fetch"},
	} {
		got, ok := r.Cache(place(c.dir), listing{c.inside, c.beside})
		if !ok {
			got = work
		}
		if got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
	if got := r.Vouches("Cargo.toml"); !slices.Equal(got, []string{"target"}) {
		t.Errorf("Cargo.toml vouches for %q", got)
	}
}

func TestPlaces(t *testing.T) {
	r := newRules(t, Config{
		Keep:       []string{"~/.ssh", "node_modules/*/patch", "{a/b,c}/d"},
		Exclude:    []string{"**/*.log", "~/tmp/"},
		AgentState: []string{"~/.mine/chats"},
	})
	kept := func(p Place) bool { self, _ := r.Kept(p); return self }
	beneath := func(p Place) bool { _, beneath := r.Kept(p); return beneath }
	for _, c := range []struct {
		name    string
		is      func(Place) bool
		yes, no string
	}{
		{
			"credential", r.Credential,
			`~/.ssh ~/.ssh/id ~/.config/gh/hosts.yml ~/.claude/.credentials.json ~/.claude.json ~/.claude.json.backup.1 ~/.codex/auth.json
			~/.gemini/oauth_creds.json ~/.gemini/mcp-oauth-tokens-v2.json ~/.local/share/opencode/auth.json ~/.cargo/credentials
			~/.cargo/credentials.toml ~/.npmrc ~/.pypirc ~/.docker/config.json a/b/.netrc .git-credentials
			~/.codex/shell_snapshots/1.sh ~/.claude/sessions/1.json ~/.claude/shell-snapshots/1.sh ~/.qwen/mcp-oauth-tokens.json
			~/.copilot/mcp-oauth-config/a.json ~/.copilot/mcp-secrets/a ~/.gemini/extensions/e/.env
			~/.bash_history ~/.zsh_history ~/.local/share/fish/fish_history ~/.psql_history`,
			".ssh .npmrc .env ~/.sshd ~/.config ~/.config/ghostty ~/.claude ~/.claude/settings.json ~/.cargo/config.toml ~/p/.aws .history/a.go",
		},
		{
			"agent state", r.AgentState,
			"~/.claude/projects/w/chat.jsonl ~/.codex/state_5.sqlite-wal ~/.gemini/tmp/h/chats ~/.local/share/opencode/opencode.db ~/.mine/chats/1 ~/.codex/goals_1.sqlite",
			".claude/projects ~/.claude ~/.codex/log ~/.bashrc",
		},
		{"excluded", r.Excluded, "a.log a/b.log/c latin\xe9.log ~/tmp/x", "a.logs ~/a.log tmp"},
		{"work", r.Work, "node_modules/.pnpm_patches a/node_modules/.pnpm_patches/dep/index.js", "node_modules .pnpm_patches node_modules/x"},
		{"kept", kept, "a/node_modules/.pnpm_patches/dep node_modules/x/patch node_modules/x/patch/y a/b/d", "node_modules node_modules/x"},
		{"kept beneath", beneath, "node_modules node_modules/x a/b web/node_modules", "~/node_modules/x ~/tmp/node_modules"},
	} {
		for want, paths := range map[bool]string{true: c.yes, false: c.no} {
			for path := range strings.FieldsSeq(paths) {
				if c.is(place(path)) != want {
					t.Errorf("%s(%q) = %v", c.name, path, !want)
				}
			}
		}
	}
}

func TestBadPatternsAreNamed(t *testing.T) {
	for _, bad := range []string{"", "~/", "/abs", "../up", "a/[", "{a"} {
		if _, err := New(Config{Keep: []string{bad}}); err == nil || !strings.Contains(err.Error(), `"`+bad+`"`) {
			t.Errorf("%q: %v", bad, err)
		}
	}
}

func TestScrubURLs(t *testing.T) {
	for in, want := range map[string]string{
		"ssh://git@host/r git@host:r https://alice@host/r https://host/a@b": "",
		"https://alice%40example.com@host/r latin\xe9":                      "",
		"from https://alice:p@ss@host/r, and":                               "from https://alice@host/r, and",
		"https://x-access-token:s@host/r":                                   "https://host/r",
		"https://ghp_short@host/r":                                          "https://host/r",
		"https://0123456789abcdef0123456789abcdef@host":                     "https://host",
		"https://s3cr3t:x-oauth-basic@host":                                 "https://host",
		"ssh://git:s@host/r":                                                "ssh://git@host/r",
		"https://host/r?private_token=s&x=1":                                "https://host/r?private_token=&x=1",
	} {
		if want == "" {
			want = in
		}
		if got := string(ScrubURLs([]byte(in))); got != want {
			t.Errorf("%q: got %q, want %q", in, got, want)
		}
	}
}

func TestScrubGitConfig(t *testing.T) {
	for in, want := range map[string]string{
		"[core]\r\n\tbare = false ; x\n[alias]\n\ttoken = log \\\n -1\n[a]b=\\":       "",
		"[credential]\n\thelper = \"!f() { echo password=$TOKEN; }; f\"\n":            "",
		"[credential]\n\thelper = \"!f() { echo password=s; }; f\"\n\tusername = u\n": "[credential]\n\tusername = u\n",
		"[http \"https://h/]\"]\n\tExtraHeader = A: \\\n s\n\tsslVerify = true\n":     "[http \"https://h/]\"]\n\tsslVerify = true\n",
		"[HTTP] extraheader = s\n[a]\n":                                               "[HTTP]\n[a]\n",
		"[http]\n# note \\\nextraheader = s\n":                                        "[http]\n# note \\\n",
		"[url \"https://oauth2:s@h/\"]\n\tinsteadOf = https://h/\n":                   "[url \"https://h/\"]\n\tinsteadOf = https://h/\n",
		"[remote \"o\"]\n\turl = https://u:se\\\ncret@h/r\n":                          "[remote \"o\"]\n\turl = https://u@h/r\n",
		"[sendemail]\n\tsmtpPass = s\n[github]\n\ttoken = s":                          "[sendemail]\n[github]\n",
	} {
		if want == "" {
			want = in
		}
		if got := string(ScrubGitConfig([]byte(in))); got != want {
			t.Errorf("%q: got %q, want %q", in, got, want)
		}
	}
}
