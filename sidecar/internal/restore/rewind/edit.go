package rewind

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
)

const packedRefs = "packed-refs"

// editor mends the files that must not come back byte for byte.
type editor struct {
	from, to *mirror.Tree
	vault    vault
	// gone are the objects that the target could do without, and that are nowhere to be had.
	gone gitops.IDSet
}

// edit returns a file's content, or nil if it needs no mending.
func (e editor) edit(ctx context.Context, c change) ([]byte, error) {
	rel, moved := c.To.Rel, e.from.Roots[0].Path != e.to.Roots[0].Path
	pointer := moved && (filepath.Base(c.Path) == ".git" || c.git && (rel == "gitdir" || rel == "commondir"))
	config := c.git && (rel == "config" || rel == "config.worktree")
	if !pointer && !config && (!c.git || rel != packedRefs && (e.gone == "" || !paths.Within(rel, "logs"))) {
		return nil, nil
	}
	var saved bytes.Buffer
	if c.To.ID != "" { // else the target had no packed refs
		if err := e.to.Copy(ctx, c.To, &saved); err != nil {
			return nil, err
		}
	}
	data := append([]byte{}, saved.Bytes()...)
	switch {
	case pointer:
		return bytes.Replace(data, []byte(e.to.Roots[0].Path+"/"), []byte(e.from.Roots[0].Path+"/"), 1), nil
	case config:
		return e.vault.config(c.Path, data)
	case rel == packedRefs:
		return e.mergeRefs(c, data)
	}
	return append([]byte{}, gitops.WithoutLogged(data, e.gone)...), nil
}

func readIfThere(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// mergeRefs returns the target's packed refs, with the present's remote-tracking ones in place of its own.
func (e editor) mergeRefs(c change, saved []byte) ([]byte, error) {
	present, err := readIfThere(c.Path)
	if err != nil {
		return nil, err
	}
	fresh := e.from.Placed[filepath.Dir(c.Path)] == nil
	return gitops.MergePackedRefs(saved, present, func(ref gitops.Ref, isPresent bool) bool {
		return isPresent == (ref.Tracking() && !fresh) && !e.gone.Has(ref.ID)
	}), nil
}

// mendPlan keeps the packed refs of remotes when the target had no such file. It leaves out the loose refs whose objects
// are gone, and the files that are already as an edit would make them. It returns the refs that cannot come back.
func (e editor) mendPlan(ctx context.Context, p *plan, dirs []gitDir) (dropped []string) {
	lost := map[string]bool{}
	for _, g := range dirs {
		for _, ref := range g.to.Refs {
			if e.gone.Has(ref.ID) {
				lost[filepath.Join(g.path, ref.Name)] = true
				if !ref.Tracking() {
					dropped = append(dropped, ref.Name)
				}
			}
		}
	}
	for i, c := range p.changes {
		if part := e.to.Placed[filepath.Dir(c.Path)]; part != nil && c.To == nil && c.From.InGitDir() && c.From.Rel == packedRefs {
			p.changes[i].To = &mirror.Node{Entry: &mirror.Entry{Perm: c.From.Perm}, Part: part, Rel: packedRefs}
		}
	}
	p.changes = slices.DeleteFunc(p.changes, func(c change) bool { return lost[c.Path] || e.changesNothing(ctx, c) })
	slices.Sort(dropped)
	return slices.Compact(dropped)
}

func (e editor) changesNothing(ctx context.Context, c change) bool {
	if c.From == nil || c.To == nil || c.From.Kind != 0 || c.To.Kind != 0 || c.From.Perm != c.To.Perm {
		return false
	}
	edited, _ := e.edit(ctx, c) // the write meets the same failure, and reports it
	if edited == nil {
		return false
	}
	present, err := os.ReadFile(c.Path)
	return err == nil && bytes.Equal(edited, present)
}
