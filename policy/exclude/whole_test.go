package exclude

import (
	"strings"
	"testing"
)

func TestWholeNeedsEvidence(t *testing.T) {
	for _, c := range []struct{ dir, names, want string }{
		{".pgdata", "PG_VERSION base global", "PostgreSQL"},
		{"db", "ibdata1 mysql", "MySQL"},
		{"db", "WiredTiger journal", "MongoDB"},
		{"data/appendonlydir", "appendonly.aof.1.base.rdb appendonly.aof.manifest", "Redis"},
		{"chain", "000003.log CURRENT LOCK MANIFEST-000002", "LevelDB"},
		{"etcd/member", "snap wal", "etcd"},
		{"/home/a/miniconda3/envs/x", "bin conda-meta lib", "conda"},
		{"/home/a/.npm-global/lib/node_modules/tsx", "package.json dist", "package"},
		{"lib/node_modules/@openai/codex", "package.json", "package"},
		{".local/share/pipx/venvs/black", "pipx_metadata.json lib", "package"},
		{".local/lib/python3.11/site-packages", "six.py six-1.16.0.dist-info", "Python"},
		{".gem/ruby/3.1.0", "gems specifications cache", "gems"},

		{"notes", "CURRENT MANIFEST", ""},
		{"pgdata", "notes", ""},
		{"audio", "snap wal", ""},
		{"lib/node_modules", "package.json tsx", ""},
		{"lib/node_modules/@openai", "package.json codex", ""},
		{"site-packages", "notes", ""},
		{"project", ".git conda-meta", ""},
		{"empty", "", ""},
	} {
		if what, ok := Whole(c.dir, strings.Fields(c.names)); ok != (c.want != "") || !strings.Contains(what, c.want) {
			t.Errorf("%+v: got %q, %v", c, what, ok)
		}
	}
}
