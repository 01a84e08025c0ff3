package restore

import (
	"bytes"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/agent"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/restore/write"
)

// agentSettings returns a placement's files in which an agent keeps its sign-in beside its settings. A committed one
// is saved as it is.
func agentSettings(p *placement) (files []string) {
	p.top.Walk("", func(rel string, e *mirror.Entry) {
		if e.Kind == 0 && e.Mtime != nil && exclude.IsClaudeConfig(e.Name) && (len(e.Removed) > 0 || p.Part.GitDir == "") && !p.leave(rel) {
			files = append(files, rel)
		}
	})
	return files
}

// hookFiles returns a placement's files that hold an agent's hooks.
func hookFiles(t *target, p *placement) map[string]agent.Agent {
	files := map[string]agent.Agent{}
	for file, a := range agent.UserFiles(agent.Machine{Home: t.Home, Getenv: os.Getenv}) {
		if rel, inside := p.relative(file); inside && p.top.Find(rel) != nil && p.top.Find(rel).Kind == 0 && !p.leave(rel) {
			files[rel] = a
		}
	}
	return files
}

// keepWiring puts tuck's hooks back into those files, as this machine had them.
func keepWiring(t *target, p *placement, own map[api.Path][]byte) error {
	for rel, a := range hookFiles(t, p) {
		restored, err := p.root.ReadFile(p.inRoot(rel))
		if wired := a.KeepWiring(restored, own[api.Path(p.path(rel))]); err == nil && !bytes.Equal(wired, restored) {
			err = write.Bytes(p.root.Root, p.inRoot(rel), wired, fs.FileMode(p.top.Find(rel).Perm))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readAgentSettings adds this machine's own copies of both kinds of file to what an earlier try knew.
func readAgentSettings(t *target, l *layout, earlier map[api.Path][]byte) map[api.Path][]byte {
	own := map[api.Path][]byte{}
	for _, p := range l.placements {
		for _, rel := range slices.AppendSeq(agentSettings(p), maps.Keys(hookFiles(t, p))) {
			if info, err := os.Stat(p.path(rel)); err == nil && info.Mode().IsRegular() {
				own[api.Path(p.path(rel))], _ = os.ReadFile(p.path(rel)) // one that cannot be read signs no one in
			}
		}
	}
	maps.Copy(own, earlier)
	return own
}

// signAgentsIn puts this machine's secrets back into those files. It returns the settings that still lack theirs.
func signAgentsIn(t *target, p *placement, own map[api.Path][]byte) (lacking []Setting, err error) {
	for _, rel := range agentSettings(p) {
		var supplied []string
		if before := own[api.Path(p.path(rel))]; len(before) > 0 {
			restored, err := p.root.ReadFile(p.inRoot(rel))
			if err != nil {
				return nil, err
			}
			merged := exclude.KeepClaudeSecrets(restored, before)
			_, supplied = exclude.ScrubClaudeConfig(merged)
			if len(supplied) > 0 {
				if err := write.Bytes(p.root.Root, p.inRoot(rel), merged, 0o600); err != nil {
					return nil, err
				}
			}
		}
		for _, key := range api.Strings(p.top.Find(rel).Removed) {
			if !slices.Contains(supplied, key) {
				lacking = append(lacking, Setting{t.name(p, rel), key})
			}
		}
	}
	return lacking, keepWiring(t, p, own)
}
