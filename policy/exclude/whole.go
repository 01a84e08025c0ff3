package exclude

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// wholeRule recognises a directory that is useless, or worse, with a file missing.
type wholeRule struct {
	// at is a glob for the directory's path, or empty for any.
	at string
	// inside are names that must all be present. A "*" at one end of a name stands for any text.
	inside string
	what   string
}

const installedPackage = "installed package"

var wholeRules = []wholeRule{
	{inside: "PG_VERSION", what: "PostgreSQL data directory"},
	{inside: "ibdata1", what: "MySQL or MariaDB data directory"},
	{inside: "mysql.ibd", what: "MySQL data directory"},
	{inside: "aria_log_control", what: "MariaDB data directory"},
	{inside: "master.mdf", what: "SQL Server data directory"},
	{inside: "WiredTiger", what: "MongoDB data directory"},
	{inside: "WiredTiger.wt", what: "MongoDB data directory"},
	{inside: "*.aof.manifest", what: "Redis append-only directory"},
	{inside: "CURRENT MANIFEST-*", what: "LevelDB or RocksDB database"},
	{inside: "marker.manifest.* MANIFEST-*", what: "Pebble database"},
	{inside: "KEYREGISTRY MANIFEST", what: "Badger database"},
	{at: "**/member", inside: "snap wal", what: "etcd data directory"},
	{inside: "node.lock _state", what: "Elasticsearch or OpenSearch data directory"},
	{inside: "segments_* *.si", what: "Lucene index"},
	{inside: "metadata store format_schemas", what: "ClickHouse data directory"},
	{inside: "commitlog data saved_caches", what: "Cassandra data directory"},
	{inside: "databases transactions dbms", what: "Neo4j data directory"},
	{inside: "neostore", what: "Neo4j database"},
	{inside: "meta.properties recovery-point-offset-checkpoint", what: "Kafka log directory"},
	{inside: "chunks_head wal", what: "Prometheus data directory"},
	{inside: "influxd.bolt engine", what: "InfluxDB data directory"},
	{inside: "VERSION indexes tasks", what: "Meilisearch data directory"},
	{inside: "raft_state.json collections", what: "Qdrant data directory"},

	{inside: "conda-meta", what: "conda environment"},

	{at: "**/lib/node_modules/[^@]*", inside: "package.json", what: installedPackage},
	{at: "**/lib/node_modules/@*/*", inside: "package.json", what: installedPackage},
	{at: "**/{.bun/install/global,yarn/global,pnpm/global/*}", inside: "package.json", what: "directory of installed packages"},
	{inside: "pipx_metadata.json", what: installedPackage},
	{inside: "uv-receipt.toml", what: installedPackage},
	{inside: "INSTALL_RECEIPT.json", what: installedPackage}, // Homebrew
	{inside: "DESCRIPTION Meta", what: installedPackage},     // R
	{at: "**/.dotnet/tools/.store/*", what: installedPackage},
	// These installers keep their record of a package beside its files. With the record alone they would call it
	// installed, and refuse to mend it, so all the packages count as one.
	{at: "**/{site,dist}-packages", inside: "*.dist-info", what: "directory of installed Python packages"},
	{at: "**/{site,dist}-packages", inside: "*.egg-info", what: "directory of installed Python packages"},
	{inside: "gems specifications", what: "directory of installed gems"},
	{at: "**/{.composer,composer}/vendor", inside: "autoload.php", what: "directory of installed PHP packages"},
}

// Whole reports whether a directory works only with all of its files, and if so what it is, such as "conda
// environment". It goes by the directory's path, which may be absolute or relative, and the names in it. A checkout
// is never one. Where such directories nest, the outermost counts.
func Whole(dir string, names []string) (what string, ok bool) {
	if slices.Contains(names, ".git") {
		return "", false
	}
	for _, rule := range wholeRules {
		if rule.matches(path.Clean(dir), names) {
			return rule.what, true
		}
	}
	return "", false
}

func (rule wholeRule) matches(dir string, names []string) bool {
	for wanted := range strings.SplitSeq(rule.inside, " ") {
		if wanted != "" && !hasName(names, wanted) {
			return false
		}
	}
	return rule.at == "" || doublestar.MatchUnvalidated(rule.at, strings.TrimPrefix(dir, "/"))
}

func hasName(names []string, wanted string) bool {
	if suffix, ok := strings.CutPrefix(wanted, "*"); ok {
		return slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(name, suffix) })
	}
	if prefix, ok := strings.CutSuffix(wanted, "*"); ok {
		return slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, prefix) })
	}
	return slices.Contains(names, wanted)
}
