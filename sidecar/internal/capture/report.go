package capture

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// listedBytes bounds the JSON of a report's entries, and leaves room for indenting it within 32 KiB.
const listedBytes = 16 << 10

// report says what was left out, and what that makes of the snapshot.
func (c *Capture) report(ctx context.Context) error {
	m := c.model
	for _, p := range c.parts {
		nodes, at := p.leftOut(), m.location(p)
		if err := p.findIgnored(ctx, nodes); err != nil {
			return p.repository.failed(err)
		}
		for _, n := range nodes {
			rel, _ := beneath(n.path(), p.path)
			s := api.Skip{Path: m.name(at, rel), Reason: reasons[n.skip], Tier: m.tier(n), Stale: p.kept[n].id != ""}
			if n.dir != nil {
				s.Rebuild = n.dir.rebuild
			} else if !n.skip.never() { // otherwise a growing log that is excluded would make snapshot after snapshot
				s.Bytes = n.seen.Size
			}
			c.skips = append(c.skips, s)
		}
		if p.kind != snapshot.Worktree && len(p.git.worktrees) == 0 {
			c.checkOutside(ctx, p.git)
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(m.unusable)) {
		c.Warnings = append(c.Warnings, fmt.Sprintf("the repository %q is saved as plain files: %s", dir, m.unusable[dir]))
		if m.reachesOutside(dir) {
			c.skips = append(c.skips, api.Skip{Path: api.Path(dir), Reason: api.ReasonOutsideRoots, Tier: api.TierRepository})
		}
	}
	c.Content.Skipped, c.Content.Itemized = summarize(c.skips), len(c.skips) > 0
	c.Content.RecoveryPoint = !slices.ContainsFunc(c.skips, func(s api.Skip) bool { return s.Tier == api.TierRepository })
	c.Content.Complete = c.Content.RecoveryPoint && !slices.ContainsFunc(c.skips, func(s api.Skip) bool { return s.Tier == api.TierAgent })
	return context.Cause(ctx)
}

// reachesOutside reports whether a Git directory that is saved as plain files has objects or worktrees that are not.
func (m *Model) reachesOutside(gitDir string) bool {
	linked, _ := os.ReadDir(filepath.Join(gitDir, "worktrees"))
	return m.lookup(gitDir) == nil || exists(filepath.Join(gitDir, "objects/info/alternates")) ||
		slices.ContainsFunc(linked, func(entry os.DirEntry) bool {
			worktree, found := gitops.LinkedWorktree(filepath.Join(gitDir, "worktrees", entry.Name()))
			return found && m.lookup(worktree) == nil
		})
}

// checkOutside reports a worktree that is outside the roots or left out of them, if it has uncommitted work or cannot be shown not to.
func (c *Capture) checkOutside(ctx context.Context, checkout *checkout) {
	gitDir := checkout.dir.path
	worktree, found := gitops.LinkedWorktree(gitDir)
	if !found {
		worktree = filepath.Dir(gitDir)
	}
	if actual, ok := gitops.GitDirOf(worktree); !ok || actual != gitDir || checkout.repo.Bare() {
		return
	}
	repo := *checkout.repo
	repo.WorkTree = worktree
	paths, err := repo.Uncommitted(ctx, true)
	// A root that lies inside that worktree shows as untracked there.
	paths = slices.DeleteFunc(paths, func(path string) bool {
		r := c.model.rootOf(filepath.Join(worktree, path))
		return r != nil && len(r.path) > len(worktree)
	})
	if err != nil || len(paths) > 0 || len(repo.HiddenEdits(checkout.index)) > 0 {
		c.skips = append(c.skips, api.Skip{Path: api.Path(worktree), Reason: api.ReasonOutsideRoots, Tier: api.TierRepository})
	}
}

func summarize(skips []api.Skip) api.Skipped {
	// Caches come before other paths that are never saved, since they have to be rebuilt.
	rank := func(s api.Skip) int {
		if s.Tier == api.TierNever && s.Rebuild == "" {
			return len(tierOrder)
		}
		return slices.Index(tierOrder, s.Tier)
	}
	slices.SortFunc(skips, func(a, b api.Skip) int {
		return cmp.Or(rank(a)-rank(b), cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Path, b.Path))
	})
	report := api.Skipped{Count: len(skips), Totals: []api.SkipTotal{}, Entries: []api.Skip{}}
	room := listedBytes
	for _, s := range skips {
		i := slices.IndexFunc(report.Totals, func(t api.SkipTotal) bool { return t.Reason == s.Reason && t.Tier == s.Tier })
		if i < 0 {
			i, report.Totals = len(report.Totals), append(report.Totals, api.SkipTotal{Reason: s.Reason, Tier: s.Tier})
		}
		report.Totals[i].Count++
		report.Totals[i].Bytes += s.Bytes
		report.Bytes += s.Bytes
		if room > 0 {
			encoded, _ := json.Marshal(s)
			if room -= len(encoded) + 1; room > 0 {
				report.Entries = append(report.Entries, s)
			}
		}
	}
	return report
}
