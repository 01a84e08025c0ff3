package capture

import (
	"path/filepath"
	"strings"

	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// scrub removes the secrets from Git's config files and logs, wherever they lie, unless they are tracked.
func scrub(n *node, data []byte) []byte {
	n.part().removed.Delete(n)
	if n.is(tracked) && n.part().root.Kind != snapshot.Home {
		return data
	}
	if strings.HasPrefix(n.name, ".gitconfig") && (n.name == ".gitconfig" || n.part().root.Kind != snapshot.Workspace) || n.name == "config" && n.parent.name == "git" {
		return scrubConfig(n, data)
	}
	rel := n.name
	for dir := n.parent; dir != nil; dir, rel = dir.parent, dir.name+"/"+rel {
		if dir.name != ".git" && (!dir.isTop() || dir.dir.part.kind == snapshot.Worktree) && (dir.child("HEAD") == nil || dir.child("refs") == nil) {
			continue
		}
		switch first, _, _ := strings.Cut(rel, "/"); {
		case first == "logs" || first == "FETCH_HEAD" || first == "remotes" || first == "branches":
			return exclude.ScrubURLs(data)
		case strings.Contains(rel, "config") && first == rel, filepath.Ext(rel) == ".inc" && first == rel:
			return scrubConfig(n, data)
		}
		break
	}
	return data
}

func scrubConfig(n *node, data []byte) []byte {
	var keys []api.Path
	for _, key := range exclude.RemovedSettings(data) {
		keys = append(keys, api.Path(key))
	}
	if keys != nil {
		n.part().removed.Store(n, keys)
	}
	return exclude.ScrubGitConfig(data)
}
