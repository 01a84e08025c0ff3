package snapshot

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
)

// Limits on what a snapshot may claim.
const (
	MaxEntries  = 20_000_000
	maxBytes    = 1 << 44
	maxPayloads = 1000
)

// check refuses a manifest that is unsafe to act on, or does not record all that a restore needs.
func (m *Manifest) check() error {
	if len(m.Roots) == 0 || m.Roots[0].Kind != Workspace {
		return incomplete("the workspace")
	}
	for _, root := range m.Roots {
		if !path.IsAbs(string(root.Path)) || path.Clean(string(root.Path)) != string(root.Path) {
			return Unsafe("root %q is not a clean absolute path", root.Path)
		}
	}
	for _, at := range m.Kept {
		if at.Path == "" || !m.beneathRoot(at) {
			return Unsafe("path %.200q is not beneath a root", at.Path)
		}
	}
	if len(m.Payloads) > maxPayloads {
		return Unsafe("it has %d payloads", len(m.Payloads))
	}
	for _, payload := range m.Payloads {
		if err := payload.check(); err != nil {
			return err
		}
	}
	for i := range m.Repositories {
		if err := m.checkRepository(&m.Repositories[i]); err != nil {
			return err
		}
	}
	if top, _ := m.Top(); top == nil {
		return incomplete("the workspace's files")
	}
	return nil
}

func incomplete(what string) error {
	return api.Errorf(api.CodeRecordIncomplete, "the manifest does not record %s", what)
}

func (p *Payload) check() error {
	if !wellFormedID(p.ID) || p.Size < 0 || p.Size > maxBytes {
		return Unsafe("payload %.40q of %d bytes", p.ID, p.Size)
	}
	for _, bundle := range p.Bundles {
		if bundle.Size < 0 || bundle.Size > p.Size || len(bundle.Commits) == 0 || slices.Contains(bundle.Prerequisites, "") {
			return Unsafe("a bundle of %d bytes in payload %s", bundle.Size, p.ID)
		}
	}
	return nil
}

func (m *Manifest) checkRepository(r *Repository) error {
	if !wellFormedID(r.Key) || r.Format != gitops.SHA1 && r.Format != gitops.SHA256 || r.Depth < 0 {
		return Unsafe("repository %.40q of format %.40q", r.Key, r.Format)
	}
	if len(r.State) != r.Format.Size() || len(Bundles(m.Payloads, r.Key)) == 0 {
		return incomplete("a repository's state")
	}
	if len(r.Remotes) == 0 && len(Prerequisites(m.Payloads, r.Key)) > 0 {
		return incomplete("the remote that holds its history")
	}
	for _, remote := range r.Remotes {
		for _, url := range []api.Path{remote.URL, remote.Resolved, remote.LFSURL} {
			if err := gitops.CheckURL(string(url)); err != nil {
				return Unsafe("%v", err)
			}
		}
		if len(remote.Filter) > 200 || strings.ContainsFunc(remote.Filter, func(r rune) bool { return r <= ' ' }) {
			return Unsafe("filter %.80q", remote.Filter)
		}
	}
	commonDirs := 0
	for _, part := range r.Parts {
		if err := m.checkPart(r, part); err != nil {
			return err
		}
		if part.Kind == CommonDir {
			commonDirs++
		}
	}
	if commonDirs != 1 && (commonDirs > 1 || len(r.Parts) != 1 || r.Parts[0].Kind != Worktree) {
		return incomplete("one main Git directory for each repository")
	}
	return nil
}

func (m *Manifest) beneathRoot(at Location) bool {
	outside := at.Path != "" && slices.ContainsFunc(strings.Split(string(at.Path), "/"), func(name string) bool { return !ValidName(name) })
	return !outside && at.Root >= 0 && at.Root < len(m.Roots)
}

func (m *Manifest) checkPart(r *Repository, p Part) error {
	at := string(p.At.Path)
	switch {
	case !m.beneathRoot(p.At) || at == "" && p.Kind != Worktree:
		return Unsafe("path %.200q is not beneath a root", at)
	case !wellFormedID(p.Key) || p.Mode > 0o7777 || p.Umask > 0o777 || p.Kind != Worktree && p.Kind != CommonDir && p.Kind != LinkedDir:
		return Unsafe("part %.40q of kind %.40q", p.Key, p.Kind)
	case p.Entries < 0 || p.Entries > MaxEntries || p.Bytes < 0 || p.Bytes > maxBytes:
		return Unsafe("%q claims %d entries and %d bytes", m.Name(p.At), p.Entries, p.Bytes)
	case p.Kind == Worktree && p.Commit == "":
		return incomplete("a worktree's files")
	case p.GitDir != "" && (p.Kind != Worktree || r.Part(p.GitDir).Kind == "" || r.Part(p.GitDir).Kind == Worktree):
		return incomplete("a worktree's Git directory")
	case p.Kind != Worktree && p.Commit == "" && p.Branch == "" && !r.Truncated:
		return incomplete("a commit or a branch")
	case p.Kind != Worktree && p.IndexVersion == 0:
		return incomplete("an index")
	}
	return nil
}

// ValidName reports whether name is one step down from a directory.
func ValidName(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.ContainsAny(name, "/\x00")
}

func wellFormedID(id string) bool { return len(id) == 12 && strings.Trim(id, "0123456789abcdef") == "" }

// Unsafe returns the error for a snapshot that must not be acted on.
func Unsafe(format string, args ...any) error {
	return api.Errorf(api.CodeUnsafeSnapshot, "the snapshot is refused: %w", fmt.Errorf(format, args...))
}
