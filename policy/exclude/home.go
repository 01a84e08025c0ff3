package exclude

import "slices"

const (
	claudeSecrets = "{.credentials.json*,.claude.json*,backups,ide,sessions,session-env,shell-snapshots}"
	codexSecrets  = "{auth.json*,.credentials.json*,.env,secrets,shell_snapshots}"
)

var credentials = newHomePaths(
	// Keys and key rings.
	".ssh", ".gnupg", ".password-store", ".pki", ".local/share/keyrings", ".local/share/python_keyring",
	".config/{age,sops,op,Bitwarden CLI}", ".op", ".vault-token", ".Xauthority",

	// Clouds and clusters.
	".aws", ".azure", ".kube", ".oci", ".aliyun", ".bluemix", ".gsutil", ".boto", ".s3cfg", ".passwd-s3fs",
	".mc", ".mcli", ".fly", ".railway", ".doppler", ".cloudflared", ".databrickscfg", ".modal.toml", ".sentryclirc",
	".config/{gcloud,doctl,hcloud,scw,linode-cli,openstack,rclone,heroku,netlify,stripe,ngrok,argocd,.wrangler}",
	".config/configstore/firebase-tools.json", ".config/helm/{registry,repositories.yaml}",
	".wrangler/config", ".netlify/config.json", ".supabase/access-token", ".local/share/com.vercel.cli",
	".terraformrc", ".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json", ".minikube/{certs,profiles,*.key}",

	// Git and its hosts.
	"_netrc", ".authinfo*", ".gitcookies", ".git-credential-cache", ".gcm", ".cache/git/credential",
	".config/git/credentials", ".config/{gh,hub,glab-cli,tea}", ".subversion/auth",

	// Registries.
	".docker/config.json", ".dockercfg", ".config/containers/auth.json",
	".npmrc", ".yarnrc", ".yarnrc.yml", ".bunfig.toml", ".config/pnpm/{rc,auth.ini}",
	".pypirc", ".pip/pip.conf", ".config/pip/pip.conf", ".config/pypoetry/auth.toml", ".local/share/uv/credentials",
	".cargo/credentials{,.toml}", ".gem/credentials", ".local/share/gem/credentials", ".bundle/config",
	".m2/settings{,-security}.xml", ".gradle/gradle.properties", ".ivy2/.credentials", ".sbt/.credentials",
	".nuget/NuGet/NuGet.Config", ".composer/auth.json", ".config/composer/auth.json", ".hex/hex.config",
	".config/dart/pub-credentials.json", ".huggingface/token", ".cache/huggingface/{token,stored_tokens}",
	".kaggle", ".config/kaggle",

	// Databases.
	".pgpass", ".my.cnf", ".mylogin.cnf", ".snowsql/config", ".snowflake",

	// Histories of shells and prompts, which hold whatever was typed or pasted.
	".bash_history*", ".zsh_history*", ".zhistory", ".histfile", ".history", ".sh_history", ".ash_history", ".ksh_history",
	".mksh_history", ".bash_sessions", ".zsh_sessions", ".config/zsh/{.zsh_history*,.zhistory,.histfile}",
	".local/state/{bash,zsh}/history", ".local/share/fish/*_history", ".config/nushell/history.*", ".local/share/xonsh",
	".local/share/powershell/PSReadLine", ".local/share/{atuin,mcfly}", ".local/state/elvish",
	".python_history*", ".ipython/*/history.sqlite*", ".node_repl_history", ".irb_history", ".psql_history", ".mysql_history",
	".mariadb_history", ".sqlite_history", ".rediscli_history", ".dbshell", ".mongodb/mongosh/mongosh_repl_history",

	// Agents. Shell snapshots hold every exported variable, and .claude/sessions holds running processes' keys.
	// Claude Code keeps an API key and MCP servers' tokens in .claude.json, and copies of it in backups.
	".claude.json*", ".claude/"+claudeSecrets, ".config/claude/"+claudeSecrets,
	".codex/"+codexSecrets, ".config/codex/"+codexSecrets,
	".gemini/{oauth_creds.json*,gemini-credentials.json*,google_accounts.json,*-oauth-tokens*.json,.env}", ".gemini/extensions/*/.env",
	".local/share/opencode/{auth.json*,mcp-auth.json*}",
	".qwen/{oauth_creds.json*,*-oauth-tokens*.json,.env}", ".qwen/extensions/*/.env", ".config/{github-copilot,anthropic}",
	".copilot/{config.json,mcp-oauth-config*,mcp-secrets*}",
	".config/cursor/auth.json", ".local/share/amp/secrets.json", ".config/goose/secrets.yaml",
	".aider/oauth-keys.env", ".mcp-auth",
)

// agentLogins are credentials in any root, since a variable that tuck never sees can put an agent's directory at
// ./.codex or ~/.claude-work. A project may have such a directory of its own, so only unmistakable names are here.
var agentLogins = []struct {
	dirPrefix string
	names     []string
}{
	{".claude", []string{".credentials.json", ".claude.json", "shell-snapshots", "session-env"}},
	{".codex", []string{"auth.json", ".credentials.json", "shell_snapshots"}},
	{".gemini", []string{"oauth_creds.json"}},
	{".qwen", []string{"oauth_creds.json"}},
}

// variables move places that the lists here name. The usual place keeps its rules, since not every process need have
// the variable. The empty place is home itself.
var variables = []struct{ name, usual string }{
	{"CLAUDE_CONFIG_DIR", ".claude"}, {"CODEX_HOME", ".codex"}, {"CODEX_SQLITE_HOME", ".codex"}, {"GEMINI_CLI_HOME", ""},
	{"QWEN_HOME", ".qwen"}, {"COPILOT_HOME", ".copilot"}, {"MCP_REMOTE_CONFIG_DIR", ".mcp-auth"},

	{"XDG_CONFIG_HOME", ".config"}, {"XDG_DATA_HOME", ".local/share"},
	{"XDG_STATE_HOME", ".local/state"}, {"XDG_CACHE_HOME", ".cache"},

	{"HISTFILE", ".bash_history"}, {"ZDOTDIR", ".config/zsh"},

	{"GNUPGHOME", ".gnupg"}, {"PASSWORD_STORE_DIR", ".password-store"}, {"GH_CONFIG_DIR", ".config/gh"},
	{"GLAB_CONFIG_DIR", ".config/glab-cli"}, {"CLOUDSDK_CONFIG", ".config/gcloud"}, {"AZURE_CONFIG_DIR", ".azure"},
	{"DOCKER_CONFIG", ".docker"}, {"CARGO_HOME", ".cargo"}, {"GRADLE_USER_HOME", ".gradle"}, {"HF_HOME", ".cache/huggingface"},
	{"NPM_CONFIG_USERCONFIG", ".npmrc"}, {"PGPASSFILE", ".pgpass"}, {"GIT_CONFIG_GLOBAL", ".gitconfig"},
}

// gitConfigs are saved less their secrets.
var gitConfigs = newHomePaths(".gitconfig", ".config/git/config")

var agentState = newHomePaths(
	".claude/{projects,todos,tasks,plans,file-history,history.jsonl}", ".config/claude/projects",
	".codex/{sessions,archived_sessions,memories,history.jsonl,session_index.jsonl,*.sqlite*}",
	".gemini/{tmp,history,projects.json}",
	".local/share/opencode/{storage,project,snapshot,opencode*.db*}",
)

// refills stands where no command is needed: the tool that owns the cache fills it as it runs.
const refills = ""

// homeCaches are caches by their place in home, each as a whole.
var homeCaches = map[string]string{
	".cache": refills,

	".npm": refills, ".node-gyp": refills, ".nvm/.cache": refills, ".pnpm-store": refills,
	".local/share/pnpm/store": refills, ".yarn/cache": refills, ".yarn/berry/cache": refills, ".bun/install/cache": refills,

	".conda/pkgs": refills, ".pyenv/cache": refills, ".local/share/virtualenv": refills,
	".local/share/uv/python": "uv python install",

	".cargo/registry": refills, ".cargo/git": refills, ".rustup/downloads": refills, ".rustup/tmp": refills,
	".rustup/toolchains": "rustup toolchain install",

	"go/pkg": refills,

	".m2/repository": refills, ".m2/wrapper": refills, ".ivy2/cache": refills, ".sbt/boot": refills,
	".gradle/caches": refills, ".gradle/wrapper": refills, ".gradle/daemon": refills, ".gradle/native": refills,
	".gradle/jdks": refills,

	".nuget/packages": refills, ".ccache": refills, ".composer/cache": refills, ".terraform.d/plugin-cache": refills,
	".vscode-server/bin": refills, ".vscode-server/cli": refills,

	".local/share/claude/versions": "claude install", ".claude/statsig": refills, ".gemini/tmp/bin": refills,
	".local/share/opencode/bin": refills, ".codex/packages": refills,
	// Codex would take the record of a daemon on another machine for one that is starting.
	".codex/app-server-daemon": refills, ".codex/app-server-control": refills,
}

// agentPrograms are where agents install themselves, other than as a global npm package, which [Whole] knows.
var agentPrograms = []string{".claude/local", ".opencode", ".bun/install/global", ".local/share/pnpm/global", ".local/share/cursor-agent"}

// IsAgentProgram reports whether a directory in home is such a program, which works only with all of its files.
func IsAgentProgram(rel string) bool { return slices.Contains(agentPrograms, rel) }
