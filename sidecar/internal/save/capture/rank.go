package capture

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/internal/save/budget"
	"github.com/tuck/tuck/sidecar/internal/save/folder"
	"github.com/tuck/tuck/sidecar/internal/save/gitstate"
)

// rank returns the part with a rank for each file that has one of the traits. Git is asked which files it ignores only
// when that matters, and again only when its rules have changed.
func (p part) rank(ctx context.Context, traits folder.Trait) (part, error) {
	if p.GitDir == "" || !p.folder.Has(traits|folder.Ranked) {
		return p, nil
	}
	if rules := p.folder.Ignores + ignoreRules(p.checkout); rules != p.ignoreRules {
		files := p.folder.Select(folder.Ranked)
		for i := range files {
			files[i].Rank = files[i].PlainRank()
		}
		p.folder, p.ignoreRules = p.folder.With(files), rules
	}
	files := slices.DeleteFunc(p.folder.Select(traits), func(f folder.File) bool { return f.Rank != budget.Unranked })
	rels := make([]string, len(files))
	for i := range files {
		rels[i] = files[i].RankedAs()
	}
	ignored, err := askIgnored(ctx, p.checkout, p.Path, rels)
	if err != nil {
		return p, err
	}
	for i := range files {
		files[i].Rank = budget.Repository
		if ignored[rels[i]] {
			files[i].Rank = files[i].Class().RankIgnored(files[i].Path())
		}
	}
	p.folder = p.folder.With(files)
	return p, nil
}

func (s *repoCapture) rank(ctx context.Context, traits folder.Trait) (err error) {
	for i := range s.parts {
		if s.parts[i], err = s.parts[i].rank(ctx, traits); err != nil {
			return s.failed(err)
		}
	}
	return nil
}

func askIgnored(ctx context.Context, checkout *gitstate.Checkout, worktree string, rels []string) (map[string]bool, error) {
	repo := *checkout.Repo
	repo.WorkTree = worktree
	return repo.Ignored(ctx, rels)
}

// ignoreRules returns a hash of the statuses of the files outside a worktree that say what Git ignores in it.
func ignoreRules(checkout *gitstate.Checkout) uint64 {
	home := os.Getenv("HOME")
	own := checkout.Repo.Setting("core.excludesfile")
	if rest, inHome := strings.CutPrefix(own, "~/"); inHome {
		own = filepath.Join(home, rest)
	} else if own != "" && !filepath.IsAbs(own) {
		own = filepath.Join(checkout.Repo.WorkTree, own)
	}
	config := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config"))
	sum := folder.Mix(checkout.Repo.Setting("core.ignorecase"))
	for _, path := range []string{
		filepath.Join(checkout.Repo.CommonDir, "info", "exclude"), cmp.Or(own, filepath.Join(config, "git", "ignore")),
		filepath.Join(home, ".gitconfig"), filepath.Join(config, "git", "config"),
	} {
		var st unix.Stat_t
		_ = unix.Stat(path, &st) // most are not there
		sum += folder.Mix(path, uint64(st.Ctim.Nano()), uint64(st.Size), st.Ino)
	}
	return sum
}
