package capture

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/save/content"
	"github.com/tuck/tuck/sidecar/internal/save/folder"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Work returns a fingerprint of the tracked files and the Git state, as a capture would have it now. It does not change
// when a file is written with the same bytes, nor on a fetch. It asks no remote and stages nothing.
func (c *Capturer) Work(ctx context.Context) (string, error) {
	if err := c.judge(ctx, c.survey(ctx)); err != nil {
		return "", err
	}
	return c.work(), nil
}

func (c *Capturer) work() string {
	h := sha256.New()
	for _, r := range c.repositories {
		for _, p := range r.parts {
			if p.Kind != snapshot.Worktree {
				fmt.Fprintln(h, p.Path, r.git.Checkout(p.Path).Fingerprint())
			} else if p.GitDir != "" {
				fmt.Fprintln(h, p.Path, p.folder.Work)
			}
		}
	}
	return hex.EncodeToString(h.Sum(nil)[:16])
}

// Contents is [Capturer.Work] with all the files that are saved of the workspace, and of the worktrees beside it.
func (c *Capturer) Contents(ctx context.Context) (string, error) {
	work, err := c.Work(ctx)
	if err != nil {
		return "", err
	}
	var sum uint64
	for _, r := range c.repositories {
		for i, p := range r.parts {
			if p.Kind != snapshot.Worktree || p.Root.Kind != snapshot.Workspace && !p.Root.Beside {
				continue
			}
			files := slices.DeleteFunc(p.folder.Select(folder.Unread), func(f folder.File) bool { return f.ID != "" || f.Entry.Size >= content.ChunkAbove })
			hashed, err := c.hash(ctx, r, p, files)
			if err != nil {
				return "", err
			}
			r.parts[i].folder, sum = hashed, sum+folder.Mix(p.Path, hashed.Contents)
		}
	}
	return fmt.Sprintf("%s-%x", work, sum), nil
}

// WrittenSince returns a file that has changed since a time, and that Git neither tracks nor ignores, or "".
func (c *Capturer) WrittenSince(ctx context.Context, since time.Time) string {
	for _, r := range c.repositories {
		for _, p := range r.parts {
			if p.Kind != snapshot.Worktree || p.Root.Kind != snapshot.Workspace && !p.Root.Beside {
				continue
			}
			var written []string
			for _, f := range p.folder.Select(folder.Costly | folder.Missing) {
				if f.Index == nil && f.Entry.Ctime > since.UnixNano() {
					written = append(written, f.Rel())
				}
			}
			ignored := gitops.IgnoredIn(ctx, p.Path, written)
			if i := slices.IndexFunc(written, func(rel string) bool { return !ignored[rel] }); i >= 0 {
				return p.Path + "/" + written[i]
			}
		}
	}
	return ""
}

// writing counts the files that go into the snapshot, and are open for writing.
func (c *Capturer) writing(shares []*repoCapture) (count int) {
	for path := range c.writers {
		for _, s := range shares {
			if slices.ContainsFunc(s.parts, func(p part) bool { return p.folder.Follows(path) }) {
				count++
			}
		}
	}
	return count
}

// Item is a file, or a piece of [snapshot.GitState], as it is on disk.
type Item struct {
	// ID is a file's content, or that piece's value. It is empty for a file that has not been read.
	ID   gitops.ID
	Tier api.Tier
}

// Inventory returns all that could be saved, by its name in reports. It reads no file that is not tracked.
func (c *Capturer) Inventory(ctx context.Context) (map[api.Path]Item, error) {
	if _, err := c.Work(ctx); err != nil {
		return nil, err
	}
	items := map[api.Path]Item{}
	for _, r := range c.repositories {
		for _, p := range r.parts {
			if p.Kind != snapshot.Worktree {
				for rel, value := range snapshot.GitState(p.checkout.Head, p.checkout.Branch, p.checkout.Refs, p.checkout.Base.Diff) {
					items[p.Name(rel)] = Item{value, api.TierRepository}
				}
				continue
			}
			p, err := p.rank(ctx, folder.Wanted)
			if err != nil {
				return nil, err
			}
			for _, file := range p.folder.Select(folder.Wanted) {
				if file.Entry.Name != ".git" {
					items[p.Name(file.Rel())] = Item{file.ID, file.Rank.Tier()}
				}
			}
		}
	}
	return items, nil
}
