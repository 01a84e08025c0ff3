package mirror

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/agent"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Places says where this machine has a snapshot's roots.
type Places struct {
	Workspace, Home string
	ExtraRoots      []string
	Archives        []agent.Archive
	// ExtraBeneath, if set, takes every extra root, and the conversations.
	ExtraBeneath string
}

// Of returns where a root is here, or "".
func (p Places) Of(root snapshot.Root) string {
	switch {
	case root.Kind == snapshot.Workspace:
		return p.Workspace
	case root.Kind == snapshot.Home:
		return p.Home
	case p.Adjoins(root):
		return filepath.Join(filepath.Dir(p.Workspace), filepath.Base(string(root.Path)))
	case p.ExtraBeneath != "":
		return filepath.Join(p.ExtraBeneath, string(root.Path))
	case root.Kind == snapshot.Conversations:
		return p.Archive(root).Dir
	case slices.Contains(p.ExtraRoots, string(root.Path)):
		return string(root.Path)
	}
	return ""
}

// Archive returns where this machine keeps the conversations of a root's agent, or the zero value.
func (p Places) Archive(root snapshot.Root) agent.Archive {
	if i := slices.IndexFunc(p.Archives, func(a agent.Archive) bool { return a.Agent == root.Agent }); i >= 0 {
		return p.Archives[i]
	}
	return agent.Archive{}
}

// Adjoins reports whether a root has its place beside the workspace, on the snapshot's word alone.
func (p Places) Adjoins(root snapshot.Root) bool {
	return root.Kind == snapshot.Extra && root.Beside && p.Workspace != "" && !slices.Contains(p.ExtraRoots, string(root.Path))
}

// Path returns where a location is here, or "".
func (p Places) Path(m *snapshot.Manifest, at snapshot.Location) string {
	if root := p.Of(m.Roots[at.Root]); root != "" {
		return filepath.Join(root, string(at.Path))
	}
	return ""
}

// occupant returns the repository that stands where r belongs, or nil.
func (p Places) occupant(ctx context.Context, m *snapshot.Manifest, r *snapshot.Repository) *gitops.Repo {
	for _, part := range r.Parts {
		dir := p.Path(m, part.At)
		if gitDir, ok := gitops.GitDirOf(dir); dir != "" && part.GitDir != "" && ok {
			local, _ := gitops.Open(ctx, gitDir, dir) // one that cannot be opened lends nothing
			return local
		}
	}
	return nil
}

// Anchor returns the part that a repository's objects belong with: its main Git directory, if it has one.
func Anchor(r *snapshot.Repository) snapshot.Part {
	return r.Parts[max(0, slices.IndexFunc(r.Parts, func(p snapshot.Part) bool { return p.Kind == snapshot.CommonDir }))]
}
