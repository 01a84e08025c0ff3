package restore

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// ExportFiles writes the named files and directories beneath output, under their names in reports, and counts the
// files. It overwrites nothing, and needs only the repositories that hold them.
func ExportFiles(ctx context.Context, shelf *mirror.Shelf, source mirror.Source, output string, names []string) (int, error) {
	m, err := shelf.Open(ctx, source, func(r *snapshot.Repository) bool {
		return slices.ContainsFunc(names, func(name string) bool {
			holders := holdersOf(&source.Content, path.Clean(name))
			return slices.ContainsFunc(r.Parts, func(p snapshot.Part) bool { return holders[p.Key] })
		})
	})
	if err != nil {
		return 0, err
	}
	var chosen []*placement
	for _, name := range names {
		found, err := choose(ctx, m, path.Clean(name))
		if err != nil {
			return 0, err
		}
		if len(found) == 0 {
			return 0, api.Errorf(api.CodeUsage, "snapshot %s has no %q", source.ID, name).
				WithHint("give paths relative to the workspace; those in home start with \"~/\"")
		}
		chosen = append(chosen, found...)
	}
	if err := os.MkdirAll(output, 0o777); err != nil {
		return 0, err
	}
	if output, err = filepath.EvalSymlinks(output); err != nil {
		return 0, err
	}
	root, err := open(output, nil)
	if err != nil {
		return 0, err
	}
	defer root.Close()
	return exportAll(ctx, root, chosen)
}

func exportAll(ctx context.Context, root *openRoot, chosen []*placement) (files int, err error) {
	w := &writer{advance: func(int64) {}, links: map[linkKey]string{}}
	for _, p := range chosen {
		p.root = root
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
		return !path.IsAbs(name) && !within(name, "~")
	}
	return within(name, dir)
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
func choose(ctx context.Context, m *mirror.Mirror, name string) ([]*placement, error) {
	var chosen []*placement
	holders := holdersOf(&m.Content, name)
	for top, p := range m.Worktrees() {
		if !holders[p.Key] {
			continue
		}
		dir, rel := path.Clean(string(top)), ""
		if dir != name && beneath(name, dir) {
			rel = strings.TrimPrefix(name, dir+"/")
		}
		if err := p.Repo.FetchPromised(ctx); err != nil {
			return nil, err
		}
		e, err := p.Load(ctx)
		if err != nil {
			return nil, err
		}
		e = e.Find(rel)
		if e == nil {
			continue
		}
		contents := p.Contents()
		lacking, err := contents.FetchLFS(ctx, e, "")
		if err == nil && len(lacking) > 0 {
			err = lacking[0].Why
		}
		if err != nil {
			return nil, err
		}
		for at := path.Join(".", dir, rel); at != "."; at = path.Dir(at) {
			named := *e
			named.Name = path.Base(at)
			e = &mirror.Entry{Kind: fs.ModeDir, Perm: 0o755, Children: []*mirror.Entry{&named}}
		}
		chosen = append(chosen, &placement{Contents: contents, top: e, leave: func(string) bool { return false }})
	}
	return chosen, nil
}
