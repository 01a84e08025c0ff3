package rewind

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// setAside starts a line of a Git config that a rewind took back, and that stays for its secret's sake.
const setAside = "# taken back by tuck rewind: "

// withSecrets returns a saved Git config with the secrets of the present one, which no snapshot holds. A secret whose
// setting the saved config lacks, as in the URL of a remote that was added since, is kept in a comment.
func withSecrets(saved, present string) string {
	lines, header := slices.Collect(strings.Lines(saved)), ""
	var added []string
	for line := range strings.Lines(present) {
		line = strings.TrimSuffix(strings.TrimPrefix(line, setAside), "\n") + "\n"
		context := header
		if strings.HasPrefix(strings.TrimSpace(line), "[") {
			header, context = line, ""
		}
		bare := strings.TrimPrefix(string(exclude.ScrubGitConfig([]byte(context+line))), string(exclude.ScrubGitConfig([]byte(context))))
		switch i := slices.Index(lines, bare); {
		case bare == line:
		case bare == "":
			added = append(added, header, line)
		case i >= 0:
			lines[i] = line
		default:
			added = append(added, setAside+line)
		}
	}
	if len(added) > 0 && saved != "" && !strings.HasSuffix(saved, "\n") {
		lines = append(lines, "\n")
	}
	return strings.Join(append(lines, added...), "")
}

// vault is a private directory that keeps the configs and credential files of the repositories that a rewind removed.
type vault string

// file is named by a config's path and what a snapshot has of it, so no other repository at that path gets its secrets.
func (v vault) file(path string, scrubbed []byte) string {
	return filepath.Join(string(v), fmt.Sprintf("%x", sha256.Sum256(append([]byte(path+"\x00"), scrubbed...))))
}

func (v vault) keep(path string) error {
	config, err := readIfThere(path)
	scrubbed := exclude.ScrubGitConfig(config)
	if err != nil || bytes.Equal(scrubbed, config) {
		return err
	}
	if err := os.MkdirAll(string(v), 0o700); err != nil {
		return err
	}
	return os.WriteFile(v.file(path, scrubbed), config, 0o600)
}

// credential names the copy of a credential file in a Git directory, whose config must be in place.
func (v vault) credential(path, gitDir string) string {
	config, _ := os.ReadFile(filepath.Join(gitDir, "config")) // a repository may have none
	return v.file(path, exclude.ScrubGitConfig(config))
}

// returnCredentials follows a plan. It gives the repositories that came back the credential files that they were removed with.
func (v vault) returnCredentials(p *plan, d *disk) (err error) {
	for path, gitDir := range p.credentials {
		if secret, _ := os.ReadFile(v.credential(path, gitDir)); secret != nil && paths.Exists(filepath.Dir(path)) && !paths.Exists(path) {
			err = errors.Join(err, d.putBytes(path, 0o600, secret))
		}
	}
	return err
}

// keepConfigs goes before a plan is carried out.
func (v vault) keepConfigs(p *plan, from *mirror.Tree) (err error) {
	for path, gitDir := range p.credentials {
		if secret, _ := os.ReadFile(path); secret != nil { // else its directory is about to be made
			err = errors.Join(err, os.MkdirAll(string(v), 0o700), os.WriteFile(v.credential(path, gitDir), secret, 0o600))
		} else if paths.Exists(path) {
			err = errors.Join(err, fmt.Errorf("%q cannot be read", path))
		}
	}
	for _, c := range p.changes {
		if !c.From.IsGitDir() || c.To.IsDir() {
			continue
		}
		for dir, part := range from.Placed {
			if part.Kind == snapshot.CommonDir && paths.Within(dir, c.Path) {
				err = errors.Join(err, v.keep(filepath.Join(dir, "config")))
			}
		}
	}
	return err
}

// config returns a saved Git config with the secrets that this machine has for it.
func (v vault) config(path string, saved []byte) ([]byte, error) {
	present, err := readIfThere(path)
	if present == nil && err == nil {
		if kept, err := readIfThere(v.file(path, saved)); kept != nil || err != nil {
			return kept, err
		}
	}
	return []byte(withSecrets(string(saved), string(present))), err
}
