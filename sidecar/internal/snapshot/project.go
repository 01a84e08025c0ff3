package snapshot

import (
	"slices"

	"github.com/tuck/tuck/gitops"
)

// Landmarks returns what tells the workspace's repository from another project's: the addresses of its remotes, and some
// commits of its history.
func (m *Manifest) Landmarks() (urls []string, commits []gitops.ID) {
	r, top := m.Top()
	commits = append(Prerequisites(m.Payloads, r.Key), r.Part(top.GitDir).Commit)
	for _, remote := range r.Remotes {
		urls, commits = append(urls, string(remote.URL)), append(commits, remote.Tip)
	}
	return urls, gitops.Distinct(commits)
}

// Unrelated reports whether two snapshots are of clones that have neither a remote nor a landmark in common.
func (m *Manifest) Unrelated(other *Manifest) bool {
	urls, commits := m.Landmarks()
	otherURLs, otherCommits := other.Landmarks()
	return len(otherURLs) > 0 && len(commits) > 0 && !overlap(urls, otherURLs) && !overlap(commits, otherCommits)
}

func overlap[T comparable](a, b []T) bool {
	return slices.ContainsFunc(a, func(x T) bool { return slices.Contains(b, x) })
}
