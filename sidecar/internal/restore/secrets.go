package restore

import (
	"bytes"
	"context"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/restore/write"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Setting names one of Git's settings, or an agent's.
type Setting struct {
	// File is named as in reports.
	File api.Path
	Key  string
}

// configFiles returns the Git config files that a placement writes: the usual ones, and any that lost a secret.
func configFiles(t *target, p *placement) []string {
	var files []string
	switch {
	case p.Part.Kind == snapshot.CommonDir:
		files = []string{"config"}
	case t.manifest.Roots[p.Part.At.Root].Kind == snapshot.Home && p.at == "":
		files = []string{".gitconfig", ".config/git/config"}
	}
	p.top.Walk("", func(rel string, e *mirror.Entry) {
		if len(e.Removed) > 0 && !exclude.IsClaudeConfig(rel) {
			files = append(files, rel)
		}
	})
	return slices.DeleteFunc(sorted(files), func(rel string) bool { return p.top.Find(rel) == nil || p.top.Find(rel).Kind != 0 || p.leave(rel) })
}

// readSecrets adds to what an earlier try knew the settings by which this machine signs in, which no snapshot holds.
func readSecrets(ctx context.Context, t *target, l *layout, earlier map[api.Path][]gitops.Setting) map[api.Path][]gitops.Setting {
	secrets := map[api.Path][]gitops.Setting{}
	maps.Copy(secrets, earlier)
	read := func(file string) {
		if _, known := secrets[api.Path(file)]; known {
			return
		}
		var settings []gitops.Setting // a file that Git cannot read has none
		if file == "" {
			settings, _ = gitops.MachineSettings(ctx)
		} else if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
			settings, _ = gitops.Settings(ctx, file)
		}
		secrets[api.Path(file)] = slices.DeleteFunc(settings, func(s gitops.Setting) bool { return !isURL(s.Key) && !signsIn(s) })
	}
	read("")
	read(t.workspaceConfig())
	for _, p := range l.placements {
		for _, rel := range configFiles(t, p) {
			read(p.path(rel))
		}
	}
	return secrets
}

func (t *target) workspaceConfig() string { return filepath.Join(t.Workspace, ".git", "config") }

// signIn lets this machine's credentials win in a placement's config files. It returns the settings that still lack
// their secrets.
func signIn(ctx context.Context, t *target, p *placement, secrets map[api.Path][]gitops.Setting) (lacking []Setting, err error) {
	for _, rel := range configFiles(t, p) {
		e := p.top.Find(rel)
		file := configFile{
			removed: api.Strings(e.Removed), own: secrets[api.Path(p.path(rel))], machine: secrets[""],
			workspace: secrets[api.Path(t.workspaceConfig())], submodule: p.Part.Kind == snapshot.CommonDir && path.Base(p.at) != ".git" && strings.Contains(p.at, "/modules/"),
		}
		if len(file.removed)+len(file.own)+len(file.machine)+len(file.workspace) > 0 {
			file.saved, _ = gitops.Settings(ctx, p.path(rel)) // a file that Git cannot read stays as it was saved
		}
		edits := file.edits()
		if err := edits.write(ctx, p, rel, os.FileMode(e.Perm&0o777)); err != nil {
			return nil, err
		}
		for _, key := range edits.lacking {
			lacking = append(lacking, Setting{t.name(p, rel), key})
		}
	}
	return lacking, nil
}

func (e configEdits) write(ctx context.Context, p *placement, rel string, perm os.FileMode) error {
	if len(e.unset)+len(e.added)+len(e.urls) == 0 {
		return nil
	}
	for _, key := range e.unset {
		if err := gitops.Configure(ctx, p.path(rel), gitops.Setting{Key: key}); err != nil {
			return err
		}
	}
	// The rest holds secrets, which must not be on a command line.
	data, err := p.root.ReadFile(p.inRoot(rel))
	if err != nil {
		return err
	}
	for _, url := range e.urls {
		data = bytes.Replace(data, []byte("= "+configValue(url.was)+"\n"), []byte("= "+configValue(url.now)+"\n"), 1)
	}
	for _, s := range e.added {
		data = append(append(data, '\n'), s.Encode()...)
	}
	return write.Bytes(p.root.Root, p.inRoot(rel), data, perm)
}

// configValue spells a value as `git config` does.
func configValue(value string) string {
	text := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(value)
	if strings.ContainsAny(value, "#;") {
		return `"` + text + `"`
	}
	return text
}
