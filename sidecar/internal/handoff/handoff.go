// Package handoff shows a session as a Git repository, for git-remote-tuck to serve. It only reads the store.
//
// The commits that it makes depend on nothing but the snapshots and the turns, so they are the same on every machine. What it
// has downloaded and worked out stays in a directory of its own for the next fetch. It must build with no cgo, and for macOS.
package handoff

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/progress"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

const (
	worktreeRef, turnsRef = "refs/heads/tuck/worktree", "refs/heads/tuck/turns"
	// memoFile has a memo. The packs that are made here are named after their snapshots, but for that of the commits.
	memoFile, madePack, commitsPack = "memo.json", "made-", "commits"
)

// memo is what one fetch leaves for the next.
type memo struct {
	// Versions is as in [mirror.Cache].
	Versions map[string]string
	States   map[string]state
}

// state is a snapshot as Git sees it: its HEAD, that commit's tree, and the tree of its files.
type state struct {
	Head, HeadTree, Tree gitops.ID `json:",omitempty"`
}

type view struct {
	memo
	catalog *mirror.Catalog
	cache   mirror.Cache
	gitDir  string
	scratch *gitops.Scratch
	// commits are those that have been made. They wait here, since opening a snapshot removes any pack that is being written.
	commits [][]byte
}

// Open returns a repository in dir that has the session's refs. It borrows the objects of the one at gitDir, which gets the LFS
// content that is on no server.
func Open(ctx context.Context, catalog *mirror.Catalog, dir, gitDir string) (*gitops.Scratch, error) {
	scratch, err := open(ctx, catalog, dir, gitDir)
	if _, statErr := os.Stat(filepath.Join(dir, memoFile)); statErr == nil && (api.CodeOf(err) == api.CodeObjectsMissing || gitops.Refused(err)) {
		if err := os.RemoveAll(dir); err != nil { // Git may have pruned what was borrowed
			return nil, err
		}
		return open(ctx, catalog, dir, gitDir)
	}
	return scratch, err
}

func open(ctx context.Context, catalog *mirror.Catalog, dir, gitDir string) (*gitops.Scratch, error) {
	v := &view{memo: memo{map[string]string{}, map[string]state{}}, catalog: catalog, gitDir: gitDir}
	if data, err := os.ReadFile(filepath.Join(dir, memoFile)); err == nil && json.Unmarshal(data, &v.memo) != nil {
		v.memo = memo{map[string]string{}, map[string]state{}}
	}
	// A mirror finds the repository to borrow from by a worktree, and this one may have none.
	lender := filepath.Join(dir, "lender")
	if err := cmp.Or(os.MkdirAll(lender, 0o700), os.WriteFile(filepath.Join(lender, ".git"), []byte("gitdir: "+gitDir+"\n"), 0o600)); err != nil {
		return nil, err
	}
	v.cache = mirror.Cache{Dir: dir, Places: mirror.Places{Workspace: lender}, Versions: v.Versions}
	newest, m, err := v.mirror(ctx, "")
	if err != nil {
		return nil, err
	}
	v.scratch = m.Repos[0].Scratch
	if err := v.prune(); err != nil {
		return nil, err
	}
	refs, err := m.Repos[0].BranchesAndTags(ctx)
	if err != nil {
		return nil, err
	}
	refs = slices.DeleteFunc(refs, func(ref gitops.Ref) bool {
		return ref.Name == "refs/heads/tuck" || strings.HasPrefix(ref.Name+"/", worktreeRef+"/") || strings.HasPrefix(ref.Name+"/", turnsRef+"/")
	})
	now, err := v.stateOf(ctx, newest.ID, m)
	if err != nil {
		return nil, err
	}
	tip := v.commit(now.Tree, now.Head, newest.Time, "The saved files of snapshot "+newest.ID)
	turns, err := v.turns(ctx)
	if refs = append(refs, gitops.Ref{Name: worktreeRef, ID: tip}); turns != "" {
		refs = append(refs, gitops.Ref{Name: turnsRef, ID: turns})
	}
	data, _ := json.Marshal(v.memo)
	if err != nil {
		return nil, err
	}
	return v.scratch, cmp.Or(v.installCommits(), v.copyLFS(ctx, m.Repos[0]), v.scratch.Offer(refs, worktreeRef), os.WriteFile(filepath.Join(dir, memoFile), data, 0o600))
}

// mirror opens the workspace's own repository in a snapshot.
func (v *view) mirror(ctx context.Context, id string) (mirror.Snapshot, *mirror.Mirror, error) {
	source, err := v.catalog.Snapshot(ctx, id)
	if err != nil {
		return source, nil, err
	}
	top, _ := source.Top()
	m, err := v.cache.Open(ctx, source, func(r *snapshot.Repository) bool { return r == top })
	if err == nil {
		err = m.Repos[0].FetchPromised(ctx)
	}
	return source, m, err
}

// prune forgets what belongs to snapshots that the session no longer has.
func (v *view) prune() error {
	head := v.catalog.Lines[0].Head
	has := func(id string) bool {
		_, found := head.Find(id)
		return found
	}
	maps.DeleteFunc(v.Versions, func(payload, _ string) bool { return !head.Names(payload) })
	maps.DeleteFunc(v.States, func(id string, _ state) bool { return !has(id) })
	return v.scratch.KeepPacks(func(name string) bool {
		id, made := strings.CutPrefix(name, madePack)
		return head.Names(name) || made && v.States[id] != state{}
	})
}

// stateOf opens the snapshot if it must, and m is nil. It returns the zero value for one of another repository than the newest.
func (v *view) stateOf(ctx context.Context, id string, m *mirror.Mirror) (found state, err error) {
	if found, known := v.States[id]; known {
		return found, nil
	}
	if m == nil {
		if _, m, err = v.mirror(ctx, id); err != nil || m.Repos[0].Scratch.Dir != v.scratch.Dir {
			return found, err
		}
	}
	temp, err := os.MkdirTemp(v.cache.Dir, "files-")
	if err != nil {
		return found, err
	}
	defer os.RemoveAll(temp)
	part := m.Worktrees()["."]
	s := &staging{
		Staging: gitops.Staging{Scratch: v.scratch, Dir: filepath.Join(temp, "work")}, part: part, gitDir: part.Repo.Part(part.GitDir), lfsDir: v.gitDir,
		contents: part.Contents(), pack: v.scratch.NewPack(), files: map[string]*mirror.Entry{}, edits: map[string]gitops.TreeEntry{},
	}
	defer s.pack.Close()
	if s.objects, err = v.scratch.Reader(ctx); err != nil {
		return found, err
	}
	defer s.objects.Close()
	if s.gitDir != nil && s.gitDir.Commit != "" {
		found.Head = s.gitDir.Commit
		found.HeadTree, err = s.objects.TreeOf(found.Head)
	}
	if err = cmp.Or(err, os.Mkdir(s.Dir, 0o700)); err == nil {
		found.Tree, err = s.tree(ctx, m, found.HeadTree)
	}
	if err != nil {
		return found, mirror.Damaged(ctx, err)
	}
	v.States[id] = found
	return found, s.pack.Install(madePack + id)
}

func (v *view) commit(tree, parent gitops.ID, at time.Time, message string) gitops.ID {
	data := gitops.EncodeCommitAt(tree, gitops.Distinct([]gitops.ID{parent}), at, strings.ReplaceAll(message, "\x00", " "))
	v.commits = append(v.commits, data)
	return v.scratch.Format.Sum(gitops.Commit, data)
}

func (v *view) installCommits() error {
	pack := v.scratch.NewPack()
	defer pack.Close()
	for _, data := range v.commits {
		if _, err := pack.Add(v.scratch.Format.Sum(gitops.Commit, data), gitops.Commit, data); err != nil {
			return err
		}
	}
	return pack.Install(commitsPack)
}

// turns makes a commit for each turn that has ended, in the order of their ends, and returns the last.
func (v *view) turns(ctx context.Context) (tip gitops.ID, err error) {
	line := v.catalog.Lines[0]
	timeline, err := line.ReadTimeline(ctx)
	turns := slices.DeleteFunc(timeline.In(line.Head), func(t snapshot.Turn) bool { return t.End == "" })
	slices.SortStableFunc(turns, func(a, b snapshot.Turn) int { return a.Ended.Compare(b.Ended) })
	var tree gitops.ID
	var reached time.Time
	for i := 0; err == nil && i < len(turns); i++ {
		turn := turns[i]
		progress.Step(ctx, api.Progress{Step: "turns", Done: int64(i), Total: int64(len(turns))})
		start, startErr := v.stateOf(ctx, turn.Start, nil)
		end, endErr := v.stateOf(ctx, turn.End, nil)
		if err = errors.Join(startErr, endErr); api.CodeOf(err) == api.CodeHistoryUnavailable || err == nil && (start.Tree == "" || end.Tree == "") {
			err = nil // its work is then part of what comes next
			continue
		}
		if tree == "" {
			tip, tree = start.Head, start.HeadTree
		}
		if err == nil && start.Tree != tree && !turn.Started.Before(reached) {
			tip = v.commit(start.Tree, tip, turn.Started, fmt.Sprint("Work before turn ", turn.Number))
		}
		if err == nil {
			tip = v.commit(end.Tree, tip, turn.Ended, fmt.Sprintf("%s\n\nTuck-Turn: %d", cmp.Or(turn.Prompt, fmt.Sprint("Turn ", turn.Number)), turn.Number))
		}
		tree, reached = end.Tree, turn.Ended
	}
	return tip, err
}

// copyLFS gives the local repository the LFS content of the session's unpushed commits.
func (v *view) copyLFS(ctx context.Context, r *mirror.Repository) error {
	return r.SavedLFS(ctx, func(oid string, fill func(*os.File) error) error {
		if _, err := os.Stat(filepath.Join(v.gitDir, gitops.Pointer{OID: oid}.Path())); err == nil {
			return nil
		}
		f, err := os.CreateTemp(v.cache.Dir, "lfs-")
		if err != nil {
			return err
		}
		defer os.Remove(f.Name())
		if err := errors.Join(fill(f), f.Close()); err != nil {
			return err
		}
		_, err = keepInLFS(v.gitDir, f.Name())
		return err
	})
}
