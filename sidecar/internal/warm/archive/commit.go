package archive

import (
	"context"
	"fmt"
	"iter"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// PackCommit stores the files of a commit, byte for byte as Git has them, with their IDs and with no times. What Git reads
// at every command goes first: the top directory's files, and the ignore and attribute files.
func (p *Packer) PackCommit(ctx context.Context, from *gitops.Scratch, commit gitops.ID) (Archive, error) {
	items, err := listCommit(ctx, from, commit)
	if err != nil {
		return Archive{}, err
	}
	s := source{items: items, grain: usualGrain}
	// A large file has many extents, and Git can only read it from its start. So the last one that was read is kept.
	var large lastBlob
	s.read = func(extents []extent, content []byte) error {
		objects, err := from.Reader(ctx)
		if err != nil {
			return err
		}
		defer objects.Close()
		for _, x := range extents {
			var data []byte
			if x.Size > x.length {
				data, err = large.read(objects, x.item)
			} else {
				data, err = objects.Read(x.ID, gitops.Blob, x.Size)
			}
			if err != nil {
				return err
			}
			copy(content[:x.length], data[x.from:])
			content = content[Padded(x.length):]
		}
		return nil
	}
	a, _, err := p.pack(ctx, s, nil)
	return a, err
}

// lastBlob keeps one blob in memory. It is safe for concurrent use.
type lastBlob struct {
	mu   sync.Mutex
	id   gitops.ID
	data []byte
}

func (b *lastBlob) read(objects *gitops.Reader, it *item) ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.id != it.ID {
		data, err := objects.Read(it.ID, gitops.Blob, it.Size)
		if err != nil {
			return nil, err
		}
		b.id, b.data = it.ID, data
	}
	return b.data, nil
}

func listCommit(ctx context.Context, from *gitops.Scratch, commit gitops.ID) (items []*item, err error) {
	objects, err := from.Reader(ctx)
	if err != nil {
		return nil, err
	}
	defer objects.Close()
	var files []*item
	var ids []string
	var add func(rel string, listed gitops.TreeEntry) error
	add = func(rel string, listed gitops.TreeEntry) error {
		it := &item{path: rel, Entry: Entry{Name: listed.Name, Mode: uint32(listed.Mode), ID: listed.ID}}
		items = append(items, it)
		switch listed.Mode {
		case gitops.ModeFile, gitops.ModeExec:
			files, ids = append(files, it), append(ids, it.ID.String())
		case gitops.ModeSymlink:
			target, err := objects.Read(it.ID, gitops.Blob, unix.PathMax-1)
			it.Target = string(target)
			return err
		case gitops.ModeTree:
			entries, err := objects.Tree(it.ID)
			slices.SortFunc(entries, func(a, b gitops.TreeEntry) int { return strings.Compare(a.Name, b.Name) })
			it.children = len(entries)
			for i := 0; i < len(entries) && err == nil; i++ {
				err = add(path.Join(rel, entries[i].Name), entries[i])
			}
			return err
		}
		return nil
	}
	tree, err := objects.TreeOf(commit)
	if err == nil {
		err = add(".", gitops.TreeEntry{Name: ".", Mode: gitops.ModeTree, ID: tree})
	}
	if err != nil {
		return nil, err
	}
	infos, err := from.Inspect(ctx, ids)
	for i, info := range infos {
		const small, tooLarge = 4 << 20, 256 << 20
		it := files[i]
		if info.Type != gitops.Blob {
			return nil, fmt.Errorf("read %q: %w", it.path, gitops.ErrMissing)
		}
		if info.Size > tooLarge { // for memory; with no ID it matches no file, so a wake takes it from the history
			it.ID = ""
			continue
		}
		it.Size, it.hot = info.Size, info.Size < small && (it.path == it.Name || it.Name == ".gitignore" || it.Name == ".gitattributes")
	}
	return items, err
}

// GitMode returns the mode that a commit's entry has in its tree.
func (e *Entry) GitMode() gitops.Mode {
	switch {
	case e.Kind() != unix.S_IFREG:
		return gitops.Mode(e.Mode & unix.S_IFMT)
	case e.Mode&0o100 != 0:
		return gitops.ModeExec
	}
	return gitops.ModeFile
}

// Verify takes the ID from each directory of a commit's table that is not just what that tree lists, or that has a name
// which a snapshot would write otherwise. A directory that keeps its ID can then stand for the tree with that ID. It
// reports whether the entry has kept its own.
func (e *Entry) Verify(format gitops.Format) bool {
	var buffer []byte
	return e.verify(format, &buffer)
}

func (e *Entry) verify(format gitops.Format, buffer *[]byte) bool {
	sound := len(e.ID) == format.Size() && e.Link == 0 && e.Kind() != unix.S_IFIFO
	switch e.GitMode() {
	case gitops.ModeSymlink:
		sound = sound && format.Sum(gitops.Blob, []byte(e.Target)) == e.ID
	case gitops.ModeTree:
		for i := range e.Children {
			child := &e.Children[i]
			sound = child.verify(format, buffer) && sound && snapshot.Escape(child.Name) == child.Name
		}
		tree := (*buffer)[:0]
		for child := range e.InGitOrder() {
			tree = append(append(append(append(strconv.AppendUint(tree, uint64(child.GitMode()), 8), ' '), child.Name...), 0), child.ID...)
		}
		*buffer, sound = tree, sound && len(tree) > 0 && format.Sum(gitops.Tree, tree) == e.ID
	}
	if !sound {
		e.ID = ""
	}
	return sound
}

// InGitOrder yields a directory's children as a tree and an index have them, in which a directory's name ends in a slash.
func (e *Entry) InGitOrder() iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		// These directories wait for the names that continue theirs with a byte before the slash. Each continues the last.
		var waiting []*Entry
		for i := 0; i <= len(e.Children); i++ {
			for len(waiting) > 0 {
				dir := waiting[len(waiting)-1]
				if i < len(e.Children) {
					if rest, continues := strings.CutPrefix(e.Children[i].Name, dir.Name); continues && rest < "/" {
						break
					}
				}
				if waiting = waiting[:len(waiting)-1]; !yield(dir) {
					return
				}
			}
			switch {
			case i == len(e.Children):
			case e.Children[i].GitMode() == gitops.ModeTree:
				waiting = append(waiting, &e.Children[i])
			case !yield(&e.Children[i]):
				return
			}
		}
	}
}
