package exclude

import (
	"path"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

var (
	secretName = lazily(`(?i)(key|token|secret|password|passwd|passphrase|credentials?|authorization|bearer|cookie|(^|[-_])(pat|auth|sig|pwd|pass))$`)
	// These flags of a server's command carry a variable or a header, as those of docker and mcp-remote do.
	carrierFlag = lazily(`^(-e|--env|-H|--headers?)$`)
	// An assignment is NAME=VALUE as a word, in a query or in a connection string. A name in capitals is a variable's.
	assignment = lazily(`([A-Za-z_-][\w.-]*)=("[^"]*"|'[^']*'|[^\s&;"']+)`)
	variable   = lazily(`^[A-Z][A-Z0-9_]*$`)
	flagValue  = lazily(`(--[\w-]+)\s+("[^"]*"|'[^']*'|[^\s-]\S*)`)
	jsonMember = lazily(`"([\w-]+)"\s*:\s*("[^"]*")`)
	// Hosted servers often put the key in the URL's path, as a long word of letters and digits.
	webAddress = lazily(`https?://[^\s"']+`)
	opaqueWord = lazily(`/[\w=+-]{24,}`)
	knownToken = lazily(`(?i)\b(bearer|basic)\s+[\w.~+/=-]{8,}|\b(sk|rk|pk)[-_][\w-]{16,}|\b(gh[pousr]|github_pat|hf|sbp|ntn|figd)_\w{16,}|\b(glpat|xox[a-z])-[\w-]{10,}|\bAKIA\w{16}|\bAIza[\w-]{30,}|\beyJ[\w-]+\.[\w-]+\.[\w-]+`)
)

// IsClaudeConfig reports whether a file is the one in which Claude Code keeps its MCP servers and settings beside its
// keys. It must not be stored but through [ScrubClaudeConfig].
func IsClaudeConfig(file string) bool { return path.Base(file) == ".claude.json" }

// ScrubClaudeConfig returns a .claude.json without its keys, its sign-in, and its servers' variables and headers. It
// names what it removed or took a secret out of. Of a file that is not JSON it keeps nothing.
func ScrubClaudeConfig(data []byte) (scrubbed []byte, removed []string) {
	top, err := hujson.Parse(data)
	if _, isObject := top.Value.(*hujson.Object); err != nil || !isObject {
		return []byte("{}\n"), []string{"everything, since it is not a JSON object"}
	}
	top.Standardize() // a comment could hold anything
	removed = scrubJSON(&top, nil)
	top.Standardize()
	return top.Pack(), removed
}

// wholeSecret reports whether a member of the object at a place is removed whole.
func wholeSecret(at []string, name string, value hujson.Value) bool {
	within := func(depth int, names ...string) bool {
		return len(at) >= depth && slices.Contains(names, at[len(at)-depth])
	}
	// Beneath these, people choose the names.
	chosen := func(depth int) bool { return within(depth, "mcpServers", "projects") }
	switch {
	case within(1, "env", "headers") && !chosen(2):
		return true
	case chosen(1):
		return false
	case value.Value.Kind() == '"':
		return secretName().MatchString(name)
	}
	// Earlier versions kept each project's prompts, with all that was pasted into them, as its history.
	return slices.Contains([]string{"oauthAccount", "customApiKeyResponses", "mcpOAuth", "history"}, name)
}

func memberName(member hujson.ObjectMember) string {
	name, _ := member.Name.Value.(hujson.Literal)
	return name.String()
}

func scrubJSON(v *hujson.Value, at []string) (removed []string) {
	switch value := v.Value.(type) {
	case *hujson.Object:
		var kept []hujson.ObjectMember
		for _, member := range value.Members {
			inner := append(slices.Clip(at), memberName(member))
			if wholeSecret(at, memberName(member), member.Value) {
				removed = append(removed, strings.Join(inner, "."))
				continue
			}
			removed = append(removed, scrubJSON(&member.Value, inner)...)
			kept = append(kept, member)
		}
		value.Members = kept
	case *hujson.Array:
		flag := ""
		for i := range value.Elements {
			word, _ := value.Elements[i].Value.(hujson.Literal)
			if kept := withoutFlagValue(flag, word.String()); word.Kind() == '"' && kept != word.String() {
				value.Elements[i].Value, removed = hujson.String(kept), append(removed, strings.Join(at, "."))
			}
			removed, flag = append(removed, scrubJSON(&value.Elements[i], at)...), word.String()
		}
	case hujson.Literal:
		if kept := scrubText(value.String()); value.Kind() == '"' && kept != value.String() {
			v.Value, removed = hujson.String(kept), []string{strings.Join(at, ".")}
		}
	}
	return slices.Compact(removed)
}

// withoutFlagValue returns what may be kept of the word that follows a flag.
func withoutFlagValue(flag, word string) string {
	switch {
	case carrierFlag().MatchString(flag):
		if end := strings.IndexAny(word, "=:"); end >= 0 {
			return word[:end+1]
		}
	case strings.HasPrefix(flag, "-") && secretName().MatchString(flag) && !strings.HasPrefix(word, "-"):
		return ""
	}
	return word
}

// scrubText takes the secrets out of a URL, an argument or a whole command line.
func scrubText(text string) string {
	text = assignment().ReplaceAllStringFunc(string(ScrubURLs([]byte(text))), func(match string) string {
		name, value, _ := strings.Cut(match, "=")
		if secretName().MatchString(name) || variable().MatchString(name) {
			return name + "="
		}
		return name + "=" + withoutFlagValue(name, scrubText(value))
	})
	text = flagValue().ReplaceAllStringFunc(text, func(match string) string {
		parts := flagValue().FindStringSubmatch(match)
		return strings.TrimSuffix(match, parts[2]) + withoutFlagValue(parts[1], parts[2])
	})
	text = jsonMember().ReplaceAllStringFunc(text, func(match string) string {
		if parts := jsonMember().FindStringSubmatch(match); secretName().MatchString(parts[1]) {
			return strings.TrimSuffix(match, parts[2]) + `""`
		}
		return match
	})
	return knownToken().ReplaceAllString(webAddress().ReplaceAllStringFunc(text, withoutOpaqueWords), "")
}

func withoutOpaqueWords(url string) string {
	host := strings.Index(url, "//") + len("//")
	return url[:host] + opaqueWord().ReplaceAllStringFunc(url[host:], func(word string) string {
		if strings.ContainsAny(word, "0123456789") || strings.ToLower(word) != word {
			return "/"
		}
		return word
	})
}

// KeepClaudeSecrets returns a restored .claude.json with what [ScrubClaudeConfig] would remove from this machine's
// own, so that a restore does not sign the machine out. Servers that only this machine has stay too.
func KeepClaudeSecrets(restored, own []byte) []byte {
	into, intoErr := hujson.Parse(restored)
	from, fromErr := hujson.Parse(own)
	if intoErr != nil || fromErr != nil {
		return restored
	}
	keepSecrets(&into, from, nil)
	into.Standardize()
	return into.Pack()
}

func keepSecrets(into *hujson.Value, own hujson.Value, at []string) {
	scrubbed := own.Clone()
	hasSecret := len(scrubJSON(&scrubbed, at)) > 0
	target, bothObjects := into.Value.(*hujson.Object)
	source, isObject := own.Value.(*hujson.Object)
	if !bothObjects || !isObject {
		saved := into.Clone()
		saved.Minimize()
		if scrubbed.Minimize(); hasSecret && saved.String() == scrubbed.String() {
			into.Value = own.Value
		}
		return
	}
	for _, member := range source.Members {
		name := memberName(member)
		if i := slices.IndexFunc(target.Members, func(m hujson.ObjectMember) bool { return memberName(m) == name }); i >= 0 {
			keepSecrets(&target.Members[i].Value, member.Value, append(slices.Clip(at), name))
		} else {
			target.Members = append(target.Members, member)
		}
	}
}
