package capture

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/save/folder"
	"github.com/tuck/tuck/sidecar/internal/scan/layout"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// describe says what a candidate holds, what it leaves out, and what that makes of the snapshot.
func (c *Capturer) describe(ctx context.Context, d *candidate, capture *Capture) error {
	var skips []api.Skip
	var reports []folder.Report
	content := snapshot.Content{Roots: c.disk.Roots(), Repositories: d.records, Kept: c.disk.Kept()}
	capture.parts = Stored{}
	for _, b := range d.bundles {
		skips, capture.Warnings = append(skips, b.skips...), append(capture.Warnings, b.warnings...)
		if dir := b.refsElsewhere(); dir != "" {
			skips = append(skips, api.Skip{Path: api.Path(dir), Reason: api.ReasonOutsideRoots, Tier: api.TierRepository})
			capture.Warnings = append(capture.Warnings, fmt.Sprintf("the refs in %q lie outside their Git directory, where tuck cannot follow them: "+
				"move them into it, and take the path out of extensions.refStorage", dir))
		}
		for _, p := range b.parts {
			reports, capture.parts[p.Path] = append(reports, p.folder.Report()), p.folder
			capture.Unversioned = capture.Unversioned || p.folder.Has(folder.Versionless)
			content.Files += p.differing()
			if p.Top.Dir.Unreadable {
				skips = append(skips, api.Skip{Path: p.Name(""), Reason: api.ReasonUnreadable, Tier: p.Top.Dir.Class.Rank(p.Path).Tier()})
			}
			if worktree, tier := outsideWorktree(ctx, c.disk, b.repoCapture, p); worktree != "" {
				skips = append(skips, api.Skip{Path: api.Path(worktree), Reason: api.ReasonOutsideRoots, Tier: tier})
			}
		}
	}
	for _, worktree := range c.disk.Orphans() {
		skips = append(skips, api.Skip{Path: api.Path(worktree), Reason: api.ReasonOutsideRoots, Tier: api.TierRepository})
	}
	for _, path := range c.hiddenMounts() {
		root, _ := c.disk.RootOf(path)
		rel, _ := paths.Beneath(path, string(root.Path))
		skips = append(skips, api.Skip{Path: root.Name(rel), Reason: api.ReasonUnreadable, Tier: api.TierRepository})
		capture.Warnings = append(capture.Warnings, fmt.Sprintf("%q was mounted on top of the overlay, where tuck cannot read it: "+
			"unmount it, or stop tuck, unmount the overlay and mount it first", path))
	}
	unusable := c.disk.Unusable()
	for _, dir := range slices.Sorted(maps.Keys(unusable)) {
		capture.Warnings = append(capture.Warnings, fmt.Sprintf("the repository %q is saved as plain files: %s", dir, unusable[dir]))
		if reachesOutside(c.disk, dir) {
			skips = append(skips, api.Skip{Path: api.Path(dir), Reason: api.ReasonOutsideRoots, Tier: api.TierRepository})
		}
	}
	report := folder.Merge(skips, reports...)
	content.Skipped = report.Skipped()
	content.Itemized = content.Skipped.Count > 0
	content.RecoveryPoint = !report.Lacks(api.TierRepository)
	content.Complete = content.RecoveryPoint && !report.Lacks(api.TierAgent)
	capture.Content = content
	return context.Cause(ctx)
}

// hiddenMounts returns the mount points that would be saved if this process could see into them.
func (c *Capturer) hiddenMounts() []string {
	if c.options.Hidden == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(c.options.Hidden()), func(path string) bool {
		e := c.disk.Lookup(path)
		return e == nil || e.Dir != nil && e.Dir.Class.Left != ""
	})
}

func (s *repoCapture) refsElsewhere() string {
	if s.git == nil {
		return ""
	}
	return s.git.Git().RefsElsewhere()
}

// differing counts the paths in a worktree that are not as in HEAD.
func (p *part) differing() int {
	switch {
	case p.GitDir != "":
		return p.folder.Differing + max(0, p.checkout.Base.Files-p.folder.InHead)
	case p.Kind == snapshot.Worktree:
		return p.folder.Differing
	}
	return 0
}

// reachesOutside reports whether a Git directory that is saved as plain files has objects or worktrees that are not.
func reachesOutside(disk layout.Disk, gitDir string) bool {
	linked, _ := os.ReadDir(filepath.Join(gitDir, "worktrees"))
	return disk.Lookup(gitDir) == nil || disk.Lookup(filepath.Join(gitDir, "objects/info/alternates")) != nil ||
		slices.ContainsFunc(linked, func(entry os.DirEntry) bool {
			worktree, found := gitops.LinkedWorktree(filepath.Join(gitDir, "worktrees", entry.Name()))
			return found && disk.Lookup(worktree) == nil
		})
}

// outsideWorktree returns a Git directory's worktree, if that is not saved. It is optional if it has no uncommitted work.
func outsideWorktree(ctx context.Context, disk layout.Disk, s *repoCapture, p part) (string, api.Tier) {
	if p.Kind == snapshot.Worktree || slices.ContainsFunc(s.parts, func(other part) bool { return other.GitDir == p.Path }) {
		return "", ""
	}
	worktree, found := gitops.LinkedWorktree(p.Path)
	if !found {
		worktree = filepath.Dir(p.Path)
	}
	if actual, ok := gitops.GitDirOf(worktree); !ok || actual != p.Path || p.checkout.Repo.Bare() {
		return "", ""
	}
	repo := *p.checkout.Repo
	repo.WorkTree = worktree
	paths, err := repo.Uncommitted(ctx, true)
	// A root that lies inside that worktree shows as untracked there.
	paths = slices.DeleteFunc(paths, func(path string) bool {
		root, _ := disk.RootOf(filepath.Join(worktree, path))
		return len(root.Path) > len(worktree)
	})
	if err != nil || len(paths) > 0 || len(repo.HiddenEdits(p.checkout.Flagged())) > 0 {
		return worktree, api.TierRepository
	}
	if found && p.Root.Host == "" { // otherwise the repository is that worktree's, more than the workspace's
		return worktree, api.TierOptional
	}
	return "", ""
}
