package restore

import (
	"bytes"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/internal/mirror"
)

// configFile is a restored Git config file, and what this machine knew before it came.
type configFile struct {
	// saved are its settings, and removed the keys of those that lost a secret or were taken out for being one.
	saved   []gitops.Setting
	removed []string
	// own were in the file that it replaced, machine in those that apply everywhere, and workspace in the workspace's.
	own, machine, workspace []gitops.Setting
	// submodule means that it is a submodule's.
	submodule bool
}

// configEdits makes this machine's credentials win in a config file.
type configEdits struct {
	// unset are the keys to remove before the added settings go at the end.
	unset []string
	added []gitops.Setting
	urls  []urlEdit
	// lacking are the removed keys that this machine has nothing for.
	lacking []string
}

type urlEdit struct{ was, now string }

func hasSecret(s gitops.Setting) bool {
	return !bytes.Equal(exclude.ScrubGitConfig(s.Encode()), s.Encode())
}

func isURL(key string) bool {
	section, _, _ := strings.Cut(key, ".")
	return (section == "remote" || section == "submodule" || section == "lfs") && strings.HasSuffix(key, "url")
}

// isRule reports whether a key is that of a rule that rewrites URLs.
func isRule(key string) bool {
	return strings.HasPrefix(key, "url.") && strings.HasSuffix(key, "insteadof")
}

func isHelper(key string) bool {
	return strings.HasPrefix(key, "credential.") && strings.HasSuffix(key, ".helper")
}

func lastName(key string) string { return key[strings.LastIndexByte(key, '.')+1:] }

// signsIn reports whether a setting is part of how a machine proves who it is.
func signsIn(s gitops.Setting) bool {
	return strings.HasPrefix(s.Key, "credential.") || isRule(s.Key) || s.Key == "core.sshcommand" || s.Key == "core.askpass" || hasSecret(s) ||
		strings.HasPrefix(s.Key, "http.") && slices.Contains([]string{"sslcert", "sslkey", "cookiefile"}, lastName(s.Key))
}

func (f configFile) edits() configEdits {
	if len(f.saved) == 0 && len(f.own) == 0 {
		return configEdits{lacking: f.removed}
	}
	var e configEdits
	var supplied []string
	for _, s := range f.own {
		if isURL(s.Key) || slices.Contains(f.saved, s) {
			continue
		}
		e.added, supplied = append(e.added, s), append(supplied, s.Key)
		if isHelper(s.Key) { // the first helper that answers wins
			e.unset = append(e.unset, s.Key)
		}
	}
	for _, s := range f.saved {
		if isRule(s.Key) && f.outranked(s) {
			e.unset, supplied = append(e.unset, s.Key), append(supplied, s.Key)
		}
		if now := f.url(s); now != s.Value {
			e.urls, supplied = append(e.urls, urlEdit{s.Value, now}), append(supplied, s.Key)
		}
	}
	e.unset = sorted(e.unset)
	for _, key := range e.unset {
		e.added = append(slices.DeleteFunc(e.added, func(s gitops.Setting) bool { return s.Key == key }), f.survivors(key)...)
	}
	e.lacking = slices.DeleteFunc(slices.Clone(f.removed), func(key string) bool { return slices.Contains(supplied, key) })
	return e
}

// survivors returns the values of a key that is unset: this machine's, and then the saved ones that do them no harm.
func (f configFile) survivors(key string) []gitops.Setting {
	kept := slices.DeleteFunc(slices.Clone(f.own), func(s gitops.Setting) bool { return s.Key != key })
	for _, s := range f.saved {
		// An empty helper would clear the list.
		if s.Key == key && s.Value != "" && !slices.Contains(kept, s) && !(isRule(key) && f.outranked(s)) {
			kept = append(kept, s)
		}
	}
	return kept
}

// outranked reports whether a saved rule would hide this machine's way of signing in.
func (f configFile) outranked(rule gitops.Setting) bool {
	here := slices.Concat(f.own, f.machine, f.workspace)
	if slices.Contains(here, rule) {
		return false
	}
	base := strings.TrimSuffix(strings.TrimPrefix(rule.Key, "url."), "."+lastName(rule.Key))
	onlySignedIn := slices.Contains(f.removed, rule.Key) && mirror.Anonymous(base) == rule.Value
	return onlySignedIn && f.signsInAt(rule.Value) || slices.ContainsFunc(here, func(s gitops.Setting) bool {
		return isRule(s.Key) && lastName(s.Key) == lastName(rule.Key) && s.Value == rule.Value
	})
}

// signsInAt reports whether this machine has a rule or a helper for a URL, or for some beneath it.
func (f configFile) signsInAt(url string) bool {
	return slices.ContainsFunc(slices.Concat(f.own, f.machine), func(s gitops.Setting) bool {
		return isHelper(s.Key) && s.Value != "" || isRule(s.Key) && (strings.HasPrefix(url, s.Value) || strings.HasPrefix(s.Value, url))
	})
}

// url returns the value that a saved setting should have here.
func (f configFile) url(s gitops.Setting) string {
	if !isURL(s.Key) {
		return s.Value
	}
	lostSecret, plain := slices.Contains(f.removed, s.Key), mirror.Anonymous(s.Value)
	for _, own := range f.own {
		if own.Key == s.Key && mirror.Anonymous(own.Value) == plain && (lostSecret || hasSecret(own)) {
			return own.Value
		}
	}
	// Git resolves a submodule's relative URL against its parent's remote, credentials and all.
	if (f.submodule || strings.HasPrefix(s.Key, "submodule.")) && (lostSecret || plain != s.Value) {
		for _, outer := range f.workspace {
			if signed, sameServer := mirror.SignedInAs(s.Value, outer.Value); sameServer && strings.HasPrefix(outer.Key, "remote.") && hasSecret(outer) {
				return signed
			}
		}
	}
	if lostSecret && f.signsInAt(plain) { // the old user's name would hide the rule, or ask the helper for the wrong password
		return plain
	}
	return s.Value
}
