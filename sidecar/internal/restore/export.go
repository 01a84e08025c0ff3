package restore

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// ExportFiles writes the named files and directories beneath output, under their names in reports, where only
// their owner can read them. It overwrites nothing, and needs only the repositories that hold them. If their history is
// gone from the remote, it writes the files that it can, and names the rest.
func ExportFiles(ctx context.Context, mirrors *mirror.Cache, source mirror.Snapshot, output string, names []string) (api.Exported, error) {
	exported := api.Exported{Snapshot: source.ID, Output: api.Path(output)}
	m, err := mirrors.Salvage(ctx, source, func(r *snapshot.Repository) bool {
		return slices.ContainsFunc(names, func(name string) bool {
			holders := holdersOf(&source.Content, path.Clean(name))
			return slices.ContainsFunc(r.Parts, func(p snapshot.Part) bool { return holders[p.Key] })
		})
	})
	if err != nil {
		return exported, err
	}
	var chosen []*placement
	for _, name := range names {
		found, missing, err := choose(ctx, m, path.Clean(name))
		if err != nil {
			return exported, err
		}
		exported.Missing = append(exported.Missing, missing...)
		if len(found)+len(missing) == 0 {
			return exported, api.Errorf(api.CodeUsage, "snapshot %s has no %q", source.ID, name).
				WithHint("give paths relative to the workspace; those in home start with \"~/\"")
		}
		chosen = append(chosen, found...)
	}
	if err := os.MkdirAll(output, 0o700); err != nil {
		return exported, err
	}
	root, err := open(paths.FollowLinks(output), nil)
	if err != nil {
		return exported, err
	}
	defer root.Close()
	exported.Files, err = exportAll(ctx, root, chosen)
	return exported, err
}

func exportAll(ctx context.Context, root *openRoot, chosen []*placement) (files int, err error) {
	w := &writer{advance: func(int64) {}, links: map[linkKey]string{}}
	info, err := root.Stat(".")
	if err != nil {
		return 0, err
	}
	for _, p := range chosen {
		p.root = root
		p.top.Walk("", func(_ string, e *mirror.Entry) {
			e.Owner, e.Perm = nil, e.Perm&0o777
			if info.Mode()&0o077 != 0 { // the directory was there already, and keeps no one out
				e.Perm &^= 0o077
			}
		})
		d, err := compare(ctx, p, nil)
		if err != nil {
			return 0, err
		}
		if len(d.obstacles) > 0 {
			return 0, api.Errorf(api.CodeTargetHasWork, "%q exists, and differs from the snapshot's", p.path(d.obstacles[0])).
				WithHint("export into an empty directory")
		}
		if err := w.write(ctx, &change{placement: p, difference: d}); err != nil {
			return 0, fmt.Errorf("export: %w", err)
		}
		p.top.Walk("", func(_ string, e *mirror.Entry) {
			if !e.IsDir() {
				files++
			}
		})
	}
	return files, nil
}

// beneath reports whether one name in reports is another, or lies in it. The workspace, ".", holds no other root.
func beneath(name, dir string) bool {
	if dir == "." {
		return !path.IsAbs(name) && !paths.Within(name, "~")
	}
	return paths.Within(name, dir)
}

// holdersOf returns the keys of the worktrees that hold what is at and beneath a name: the innermost around it, and
// those inside it.
func holdersOf(c *snapshot.Content, name string) map[string]bool {
	holders := map[string]bool{}
	around, depth := "", -1
	for _, r := range c.Repositories {
		for _, p := range r.Parts {
			dir := path.Clean(string(c.Name(p.At)))
			switch length := len(strings.TrimSuffix(dir, ".")); {
			case p.Kind != snapshot.Worktree:
			case beneath(name, dir) && length > depth:
				around, depth = p.Key, length
			case dir != name && beneath(dir, name):
				holders[p.Key] = true
			}
		}
	}
	holders[around] = true
	return holders
}

// choose returns what each worktree has at or beneath a name, inside directories that lead to it from the top.
func choose(ctx context.Context, m *mirror.Mirror, name string) (chosen []*placement, missing []api.Missing, err error) {
	holders := holdersOf(&m.Content, name)
	for top, p := range m.Worktrees() {
		if !holders[p.Key] {
			continue
		}
		dir, rel := path.Clean(string(top)), ""
		if dir != name && beneath(name, dir) {
			rel = strings.TrimPrefix(name, dir+"/")
		}
		if err := p.Repo.FetchPromised(ctx); err != nil && p.Repo.Unrooted == nil {
			return nil, nil, err
		}
		e, err := p.Load(ctx, nil)
		if err != nil {
			return nil, nil, err
		}
		e = e.Find(rel)
		if e == nil && p.Repo.Unrooted == nil {
			continue
		}
		at, inner := path.Join(".", dir, rel), e
		for ; at != "." && e != nil; at = path.Dir(at) {
			named := *e
			named.Name = path.Base(at)
			e = &mirror.Entry{Kind: fs.ModeDir, Perm: 0o755, Children: []*mirror.Entry{&named}}
		}
		contents := p.Contents()
		if p.Repo.Unrooted != nil {
			var lost []api.Missing
			if e, lost, err = withoutLost(ctx, p, e); err != nil {
				return nil, nil, err
			}
			if missing = append(missing, lost...); inner == nil || inner.IsDir() {
				missing = append(missing, api.Missing{Path: api.Path(path.Join(dir, rel)), Why: "what is as it was committed may be missing: " + p.Repo.Unrooted.Error()})
			}
		}
		if e == nil {
			continue
		}
		lacking, err := contents.FetchLFS(ctx, e, "")
		if err == nil && len(lacking) > 0 && p.Repo.Unrooted == nil {
			err = lacking[0].Why
		}
		if err != nil {
			return nil, nil, err
		}
		for _, file := range lacking {
			missing = append(missing, api.Missing{Path: api.Path(file.Rel), Why: file.Why.Error()})
		}
		chosen = append(chosen, &placement{Contents: contents, top: e, leave: func(string) bool { return false }})
	}
	return chosen, missing, nil
}

// withoutLost returns a directory, which may be nil, without the files whose objects are missing. It names those that
// had changes.
func withoutLost(ctx context.Context, p *mirror.Part, top *mirror.Entry) (_ *mirror.Entry, lost []api.Missing, err error) {
	if top == nil {
		return nil, nil, nil
	}
	var ids []gitops.ID
	top.Walk("", func(_ string, e *mirror.Entry) { ids = append(ids, e.ID) })
	present, _, err := p.Repo.Scratch.Partition(ctx, gitops.Distinct(ids))
	there := gitops.NewIDSet(present)
	return top.Without("", func(rel string) bool {
		e := top.Find(rel)
		gone := !e.IsDir() && e.Kind != fs.ModeNamedPipe && (e.ID == "" || !there.Has(e.ID))
		if gone && e.Mtime != nil {
			lost = append(lost, api.Missing{Path: api.Path(rel), Why: "only its difference from a commit that is gone was saved"})
		}
		return gone
	}), lost, err
}
