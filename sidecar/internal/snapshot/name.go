package snapshot

import "github.com/tuck/tuck/sidecar/api"

// NameOf returns how reports name a repository: by its main worktree, or else by any, or else by its Git directory.
func (c *Content) NameOf(r *Repository) api.Path {
	named := r.Parts[0]
	for _, p := range r.Parts {
		if p.Kind == Worktree && (named.Kind != Worktree || r.Part(p.GitDir).Kind == CommonDir) {
			named = p
		}
	}
	return c.Name(named.At)
}
