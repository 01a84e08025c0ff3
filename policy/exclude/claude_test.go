package exclude

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

const claudeConfig = `{
  "theme": "dark",
  "primaryApiKey": "HUSH1",
  "customApiKeyResponses": {"approved": ["HUSH2"]},
  "oauthAccount": {"emailAddress": "HUSH3"},
  "mcpServers": {
    "token": {"command": "npx", "args": ["server", "--port", "80", "--api-key", "HUSH4", "--token=HUSH5"], "env": {"A": "HUSH6", "B": "HUSH7"}},
    "env": {"command": "docker", "args": ["run", "-e", "name=HUSH8", "-e", "PASSED", "--header", "X-Team: HUSH9", "postgres://app:HUSH10@db/x"]},
    "hosted": {"url": "https://example.invalid/s/HUSHaGVsbG8td29ybGQtMTIzNDU2/mcp"},
    "web": {"type": "http", "url": "https://example.invalid/mcp?team=blue&apiKey=HUSH11", "headers": {"X-Id": "HUSH12"}, "oauth": {"clientSecret": "HUSH13"}},
    "shell": {"command": "sh", "args": ["-c", "DB=HUSH14 serve --password 'HUSH15 x' ghp_HUSH16aaaaaaaaaaaaaaaa", "{\"apiKey\":\"HUSH17\"}"]}
  },
  "projects": {
    "/work/key": {"hasTrustDialogAccepted": true, "lastTotalInputTokens": 7, "history": [{"display": "HUSH18"}],
      "mcpServers": {"db": {"command": "db", "env": {"URL": "HUSH19"}}}}
  }
}`

func TestClaudeConfigKeepsItsServersAndLosesItsSecrets(t *testing.T) {
	scrubbed, removed := ScrubClaudeConfig([]byte(claudeConfig))
	if !json.Valid(scrubbed) || strings.Contains(string(scrubbed)+strings.Join(removed, " "), "HUSH") {
		t.Fatalf("scrubbed to\n%s\nnaming %q", scrubbed, removed)
	}
	for _, kept := range []string{
		`"theme": "dark"`, `"server", "--port", "80", "--api-key"`, `"command": "docker"`, `"PASSED"`, "postgres://app@db/x",
		"https://example.invalid/mcp?team=blue", `"hasTrustDialogAccepted": true, "lastTotalInputTokens": 7`, `"command": "db"`,
	} {
		if !strings.Contains(string(scrubbed), kept) {
			t.Errorf("%s was lost:\n%s", kept, scrubbed)
		}
	}
	for _, name := range []string{"primaryApiKey", "mcpServers.token.env.B", "mcpServers.token.args", "mcpServers.web.headers.X-Id", "mcpServers.web.url"} {
		if !slices.Contains(removed, name) {
			t.Errorf("%s is not among %q", name, removed)
		}
	}
	if again, more := ScrubClaudeConfig(scrubbed); string(again) != string(scrubbed) || len(more) > 0 {
		t.Errorf("a second scrub removed %q", more)
	}
}

func TestNothingIsKeptOfAClaudeConfigThatIsNotJSON(t *testing.T) {
	for _, text := range []string{claudeConfig[:200], `"HUSH"`, "", "{} // HUSH"} {
		if scrubbed, _ := ScrubClaudeConfig([]byte(text)); !json.Valid(scrubbed) || strings.Contains(string(scrubbed), "HUSH") {
			t.Errorf("%q became %q", text, scrubbed)
		}
	}
}

func TestARestoredClaudeConfigGetsThisMachinesSecrets(t *testing.T) {
	saved, _ := ScrubClaudeConfig([]byte(strings.Replace(claudeConfig, "dark", "light", 1)))
	merged := KeepClaudeSecrets(saved, []byte(claudeConfig))
	if !json.Valid(merged) || strings.Count(string(merged), "HUSH") != strings.Count(claudeConfig, "HUSH") || !strings.Contains(string(merged), "light") {
		t.Errorf("merged to\n%s", merged)
	}
}
