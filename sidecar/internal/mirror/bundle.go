package mirror

import (
	"bufio"
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// joiner rewrites trees with each large file as one blob.
type joiner struct {
	*Contents
	objects *gitops.Reader
	pack    *gitops.Pack
}

// wholeTree returns a worktree's tree as stock Git would have it.
func (p *Part) wholeTree(ctx context.Context) (gitops.ID, error) {
	top, err := p.Load(ctx, nil)
	if err != nil {
		return "", err
	}
	objects, err := p.Repo.Scratch.Reader(ctx)
	if err != nil {
		return "", err
	}
	defer objects.Close()
	j := joiner{p.Contents(), objects, p.Repo.Scratch.NewPack()}
	defer j.pack.Close()
	tree, err := j.tree(ctx, top)
	if err != nil {
		return "", Damaged(ctx, err)
	}
	return tree, j.pack.Install(snapshot.NewID())
}

func (j joiner) tree(ctx context.Context, dir *Entry) (gitops.ID, error) {
	replaced := map[string]gitops.TreeEntry{}
	for _, e := range dir.Children {
		now := gitops.TreeEntry{Name: snapshot.Escape(e.Name), Mode: gitops.ModeTree, ID: e.ID}
		var err error
		if e.IsDir() && e.ID != "" {
			now.ID, err = j.tree(ctx, e)
		} else if e.Form == snapshot.Chunks {
			now.Mode = gitops.ModeFile
			if e.Perm&0o100 != 0 {
				now.Mode = gitops.ModeExec
			}
			now.ID, err = j.blob(ctx, e)
		}
		if err != nil {
			return "", err
		}
		if now.ID != e.ID {
			replaced[now.Name] = now
		}
	}
	if len(replaced) == 0 {
		return dir.ID, nil
	}
	entries, err := j.objects.Tree(dir.ID)
	if err != nil {
		return "", err
	}
	for i, e := range entries {
		if now, found := replaced[e.Name]; found {
			entries[i] = now
		}
	}
	return j.add(gitops.Tree, gitops.EncodeTree(entries))
}

func (j joiner) add(t gitops.Type, data []byte) (gitops.ID, error) {
	id := j.Part.Repo.Format.Sum(t, data)
	_, err := j.pack.Add(id, t, data)
	return id, err
}

func (j joiner) blob(ctx context.Context, e *Entry) (gitops.ID, error) {
	scratch := j.Part.Repo.Scratch
	f, err := os.CreateTemp(scratch.Dir, "joined-")
	if err != nil {
		return "", err
	}
	defer os.Remove(f.Name())
	if err := errors.Join(j.Copy(j.objects, e, f), f.Close()); err != nil {
		return "", err
	}
	return scratch.AddFile(ctx, f.Name())
}

// ExportBundle writes the workspace's repository as one bundle, and returns its refs: those that the snapshot holds,
// and refs/tuck/worktree for the files.
func (s *Cache) ExportBundle(ctx context.Context, source Snapshot, output string) ([]api.Path, error) {
	top, _ := source.Top()
	m, err := s.Open(ctx, source, func(r *snapshot.Repository) bool { return r == top })
	if err != nil {
		return nil, err
	}
	worktree := m.Worktrees()["."]
	r := worktree.Repo
	bundle := gitops.Bundle{Prerequisites: r.Prerequisites}
	if bundle.Refs, err = worktree.exportedRefs(ctx); err != nil {
		return nil, err
	}
	var names []api.Path
	reach := gitops.Reach{Prerequisites: r.Prerequisites}
	for _, ref := range bundle.Refs {
		names, reach.Tips = append(names, api.Path(ref.Name)), append(reach.Tips, ref.ID)
	}
	if bundle.Objects, _, err = r.Scratch.Objects(ctx, reach); err != nil {
		return nil, Damaged(ctx, err)
	}
	f, err := os.OpenFile(output, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, api.Errorf(api.CodeUsage, "create the bundle: %w", err)
	}
	buffer := bufio.NewWriter(f)
	if err := errors.Join(r.Scratch.WriteBundle(ctx, buffer, bundle), buffer.Flush(), f.Close()); err != nil {
		return nil, errors.Join(err, os.Remove(output))
	}
	return names, nil
}

func (p *Part) exportedRefs(ctx context.Context) ([]gitops.Ref, error) {
	r := p.Repo
	var refs []gitops.Ref
	var parents []gitops.ID
	if git := r.Part(p.GitDir); git != nil {
		refs = slices.DeleteFunc(slices.Clone(git.Refs), func(ref gitops.Ref) bool {
			held := slices.Contains(r.Needs, ref.ID) || slices.Contains(r.Prerequisites, ref.ID)
			return !held || !strings.HasPrefix(ref.Name, "refs/") || strings.HasPrefix(ref.Name, "refs/remotes/")
		})
		parents = gitops.Distinct([]gitops.ID{git.Commit})
		if git.Commit != "" {
			refs = append(refs, gitops.Ref{Name: "HEAD", ID: git.Commit})
		}
	}
	tree, err := p.wholeTree(ctx)
	if err != nil {
		return nil, err
	}
	j := joiner{Contents: p.Contents(), pack: r.Scratch.NewPack()}
	defer j.pack.Close()
	commit, err := j.add(gitops.Commit, gitops.EncodeCommit(tree, parents, "tuck: worktree"))
	if err != nil {
		return nil, err
	}
	return append(refs, gitops.Ref{Name: "refs/tuck/worktree", ID: commit}), j.pack.Install(snapshot.NewID())
}

// BranchesAndTags returns those of the repository. It fetches the ones that were left to a remote, and leaves out any that are gone.
func (r *Repository) BranchesAndTags(ctx context.Context) ([]gitops.Ref, error) {
	common := r.CommonDir()
	if common == nil {
		return nil, nil
	}
	r.Wants = gitops.Distinct(r.tips(IsBranchOrTag))
	_, missing, err := r.Scratch.Partition(ctx, r.Wants)
	if err == nil && len(missing) > 0 {
		if err = r.fetchWanted(ctx); err == nil {
			_, missing, err = r.Scratch.Partition(ctx, missing)
		}
	}
	return slices.DeleteFunc(slices.Clone(common.Refs), func(ref gitops.Ref) bool { return !IsBranchOrTag(ref) || slices.Contains(missing, ref.ID) }), err
}
