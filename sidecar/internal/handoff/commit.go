package handoff

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// staging works out the tree that `git add -A` would make of a snapshot's workspace. It reads only what differs from HEAD.
type staging struct {
	gitops.Staging
	// part is the workspace, and gitDir its Git directory or nil.
	part, gitDir *mirror.Part
	contents     *mirror.Contents
	objects      *gitops.Reader
	pack         *gitops.Pack
	// lfsDir is the Git directory that gets the content of files in LFS.
	lfsDir string
	// files are those that differ from HEAD, and untracked the paths that HEAD lacks.
	files     map[string]*mirror.Entry
	untracked []string
	// edits has what becomes of each path. An entry with no ID removes it.
	edits map[string]gitops.TreeEntry
	// rules has the text of the files that say how content is converted.
	rules bytes.Buffer
}

// tree returns the result, whose objects are in the pack.
func (s *staging) tree(ctx context.Context, m *mirror.Mirror, head gitops.ID) (gitops.ID, error) {
	err := errors.Join(s.readSettings(ctx), s.compare("", s.part.Top(), head))
	if err != nil {
		return "", err
	}
	// A repository inside the workspace is recorded by its commit.
	for _, r := range m.Repositories {
		for _, p := range r.Parts {
			for _, git := range r.Parts {
				if at := string(p.At.Path); p.At.Root == 0 && at != "" && git.Key == p.GitDir && git.Commit != "" && r.Format == s.Scratch.Format && !insideOther(m, at) {
					s.edits[at], s.untracked = gitops.TreeEntry{Mode: gitops.ModeGitlink, ID: git.Commit}, append(s.untracked, at+"/")
				}
			}
		}
	}
	if err := cmp.Or(s.dropIgnored(ctx), s.convert(ctx)); err != nil {
		return "", err
	}
	return s.edit(head, s.edits, true)
}

// insideOther reports whether a path lies beneath a part other than the workspace.
func insideOther(m *mirror.Mirror, rel string) bool {
	return slices.ContainsFunc(m.Repositories, func(r snapshot.Repository) bool {
		return slices.ContainsFunc(r.Parts, func(p snapshot.Part) bool {
			return p.At.Root == 0 && string(p.At.Path) != rel && paths.Within(rel, string(p.At.Path))
		})
	})
}

// find returns the file at a path in a part, or nil.
func (s *staging) find(p *mirror.Part, rel string) *mirror.Entry {
	e := p.Top()
	for name := range strings.SplitSeq(rel, "/") {
		children, _, _ := p.List(s.objects, e) // what cannot be listed is not found
		if e = (&mirror.Entry{Children: children}).Child(name); e == nil {
			return nil
		}
	}
	return e
}

// readSettings takes from the saved Git directory what bears on adding files.
func (s *staging) readSettings(ctx context.Context) error {
	common := s.part.Repo.CommonDir()
	for rel, key := range map[string]string{"info/exclude": "core.excludesFile", "info/attributes": "core.attributesFile", "config": ""} {
		if common == nil || s.find(common, rel) == nil {
			continue
		}
		var text bytes.Buffer
		file := filepath.Join(filepath.Dir(s.Dir), path.Base(rel))
		if err := cmp.Or(common.Contents().Copy(s.objects, s.find(common, rel), &text), os.WriteFile(file, text.Bytes(), 0o600)); err != nil {
			return err
		}
		if key != "" {
			s.Settings = append(s.Settings, gitops.Setting{Key: key, Value: file})
		} else if bytes.Contains(bytes.ToLower(text.Bytes()), []byte("autocrlf")) {
			value, _ := gitops.Configured(ctx, file, "core.autocrlf")
			s.Settings = append(s.Settings, gitops.Setting{Key: "core.autocrlf", Value: cmp.Or(value, "false")})
			s.rules.WriteString("autocrlf\n")
		}
		if rel == "info/attributes" {
			s.rules.Write(text.Bytes())
		}
	}
	return nil
}

// compare finds how a directory differs from its tree in HEAD, which may be absent.
func (s *staging) compare(dir string, now *mirror.Entry, head gitops.ID) error {
	const deepest = 2048
	if now.ID == head {
		return nil
	}
	children, omitted, err := s.part.List(s.objects, now)
	committed, headErr := s.objects.Tree(head)
	if err := errors.Join(err, headErr); err != nil {
		return err
	}
	if strings.Count(dir, "/") > deepest || int64(len(s.files)) > s.part.Entries {
		return snapshot.Unsafe("it has more files, or deeper ones, than it claims")
	}
	was := map[string]gitops.TreeEntry{}
	for _, e := range committed {
		was[e.Name] = e
	}
	for _, o := range omitted { // what was left out was not deleted
		if old := was[string(o.Name)]; old.Mode != gitops.ModeTree || (&mirror.Entry{Children: children}).Child(old.Name) == nil {
			delete(was, old.Name)
		}
	}
	for _, e := range children {
		rel, old := paths.Join(dir, e.Name), was[e.Name]
		if e.Kind == fs.ModeNamedPipe || snapshot.Escape(e.Name) != e.Name || e.IsDir() && e.ID == "" && old.Mode != gitops.ModeGitlink {
			continue
		}
		delete(was, e.Name)
		if e.Kind == 0 && (e.Name == ".gitignore" || e.Name == ".gitattributes") {
			err = s.write(rel, e)
		}
		switch {
		case e.IsDir() && old.Mode == gitops.ModeTree:
			err = s.compare(rel, e, old.ID)
		case e.IsDir() && e.ID != "":
			if old.ID != "" {
				s.edits[rel] = gitops.TreeEntry{}
			}
			err = s.compare(rel, e, "")
		case e.IsDir(), e.ID == old.ID && modeOf(e) == old.Mode:
		default:
			if s.files[rel] = e; old.ID == "" || old.Mode == gitops.ModeTree {
				s.untracked = append(s.untracked, rel)
			}
		}
		if err != nil {
			return err
		}
	}
	for name := range was {
		s.edits[paths.Join(dir, name)] = gitops.TreeEntry{}
	}
	return nil
}

func modeOf(e *mirror.Entry) gitops.Mode {
	switch {
	case e.Kind == fs.ModeSymlink:
		return gitops.ModeSymlink
	case e.Perm&0o100 != 0:
		return gitops.ModeExec
	}
	return gitops.ModeFile
}

// write puts a regular file where Git can read it. Nothing else is ever written there, so no link leads out.
func (s *staging) write(rel string, e *mirror.Entry) error {
	file := filepath.Join(s.Dir, rel)
	if paths.Exists(file) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	var out io.Writer = f
	if e.Name == ".gitattributes" {
		out = io.MultiWriter(f, &s.rules)
	}
	return errors.Join(s.contents.Copy(s.objects, e, out), f.Close())
}

// dropIgnored takes out what is ignored and not in the index, and leaves alone what a sparse checkout does not have.
func (s *staging) dropIgnored(ctx context.Context) error {
	index := &gitops.Index{}
	if git := s.gitDir; git != nil && len(git.IndexDiff.Info)+len(git.IndexDiff.Flags) > 0 {
		committed := *git
		committed.IndexDiff = gitops.IndexDiff{}
		head, err := committed.Index(ctx)
		if err == nil {
			index, err = git.Index(ctx)
		}
		if err != nil {
			return err
		}
		gitops.DiffEntries(head.Entries, index.Entries, func(rel string, _, now []gitops.IndexEntry) {
			if len(now) == 0 {
				s.untracked = append(s.untracked, rel)
			}
		})
		for _, e := range index.Entries {
			if e.Flags&gitops.SkipWorktree != 0 && s.files[e.Path] == nil && e.Mode != gitops.ModeTree {
				s.edits[e.Path] = gitops.TreeEntry{Mode: e.Mode, ID: e.ID}
			}
		}
	}
	s.untracked = slices.DeleteFunc(s.untracked, func(rel string) bool { return index.Find(strings.TrimSuffix(rel, "/")) != nil })
	if len(s.untracked) == 0 {
		return nil
	}
	ignored, err := s.Ignored(ctx, s.untracked)
	for rel := range ignored {
		rel = strings.TrimSuffix(rel, "/")
		if delete(s.files, rel); s.edits[rel].Mode == gitops.ModeGitlink {
			delete(s.edits, rel)
		} else {
			s.edits[rel] = gitops.TreeEntry{}
		}
	}
	return err
}

// convert gives each file its blob.
func (s *staging) convert(ctx context.Context) (err error) {
	var read []string
	for _, rel := range slices.Sorted(maps.Keys(s.files)) {
		e := s.files[rel]
		s.edits[rel] = gitops.TreeEntry{Mode: modeOf(e), ID: e.ID}
		if e.Form == snapshot.Chunks || e.Kind == 0 && e.Form == "" && (s.rules.Len() > 0 || e.Converted) {
			if read = append(read, rel); err == nil {
				err = s.write(rel, e)
			}
		}
	}
	if err == nil && bytes.Contains(s.rules.Bytes(), []byte("filter=lfs")) {
		var inLFS map[string]bool
		inLFS, err = s.InLFS(ctx, read)
		for _, rel := range read {
			if inLFS[rel] && err == nil {
				err = s.replaceWithPointer(filepath.Join(s.Dir, rel))
			}
		}
	}
	if err != nil || len(read) == 0 {
		return err
	}
	ids, err := s.Add(ctx, read)
	for i, id := range ids {
		s.edits[read[i]] = gitops.TreeEntry{Mode: s.edits[read[i]].Mode, ID: id}
	}
	return err
}

// replaceWithPointer does what LFS's filter would.
func (s *staging) replaceWithPointer(file string) error {
	info, err := os.Stat(file)
	if err != nil {
		return err
	}
	if _, isPointer := gitops.PointerAt(file, info.Size()); isPointer || info.Size() == 0 {
		return nil
	}
	pointer, err := keepInLFS(s.lfsDir, file)
	return cmp.Or(err, os.WriteFile(file, pointer.Encode(), 0o600))
}

// keepInLFS moves a file among the LFS objects of a Git directory.
func keepInLFS(gitDir, file string) (gitops.Pointer, error) {
	sum := sha256.New()
	info, err := os.Stat(file)
	if err := cmp.Or(err, mirror.CopyFile(sum, file)); err != nil {
		return gitops.Pointer{}, err
	}
	pointer := gitops.Pointer{OID: hex.EncodeToString(sum.Sum(nil)), Size: info.Size()}
	stored := filepath.Join(gitDir, pointer.Path())
	return pointer, cmp.Or(os.MkdirAll(filepath.Dir(stored), 0o777), os.Rename(file, stored))
}

// edit returns a tree with some paths in it changed. One that is left empty has no ID, unless it is the top.
func (s *staging) edit(tree gitops.ID, edits map[string]gitops.TreeEntry, top bool) (gitops.ID, error) {
	listed, err := s.objects.Tree(tree)
	if err != nil {
		return "", err
	}
	entries, beneath := map[string]gitops.TreeEntry{}, map[string]map[string]gitops.TreeEntry{}
	for _, e := range listed {
		entries[e.Name] = e
	}
	for rel, e := range edits {
		if name, rest, deeper := strings.Cut(rel, "/"); !deeper {
			e.Name = name
			entries[name] = e
		} else if beneath[name] == nil {
			beneath[name] = map[string]gitops.TreeEntry{rest: e}
		} else {
			beneath[name][rest] = e
		}
	}
	for name, inner := range beneath {
		old := entries[name]
		if old.ID != "" && old.Mode != gitops.ModeTree { // a file has taken the directory's place
			continue
		}
		id, err := s.edit(old.ID, inner, false)
		if err != nil {
			return "", err
		}
		entries[name] = gitops.TreeEntry{Name: name, Mode: gitops.ModeTree, ID: id}
	}
	listed = slices.DeleteFunc(slices.Collect(maps.Values(entries)), func(e gitops.TreeEntry) bool { return e.ID == "" })
	if len(listed) == 0 && !top {
		return "", nil
	}
	data := gitops.EncodeTree(listed)
	id := s.Scratch.Format.Sum(gitops.Tree, data)
	_, err = s.pack.Add(id, gitops.Tree, data)
	return id, err
}
