package restore

import (
	"context"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
	"github.com/tuck/tuck/sidecar/internal/warm"
	"github.com/tuck/tuck/sidecar/internal/warm/archive"
)

// borrowed is what an empty workspace takes from the checkout in the shared store: the files that are the same there, in the
// snapshot and in its HEAD. They are unpacked or mounted first, and the restore then writes all else as usual. A directory
// that is the same throughout is not even loaded from the snapshot.
type borrowed struct {
	placement *placement
	// stored is the whole checkout, and top what is taken of it.
	stored *archive.Entry
	top    archive.Entry
	umask  uint32
	// head is the commit that the worktree was saved on top of, if there is one.
	head gitops.ID
	// taken has the paths of the files that are taken, and of the directories that are taken whole.
	taken map[string]bool
	// others are the paths at and beneath which something else goes, and above are the directories that lead to them.
	others, above map[string]bool
}

// borrow returns nil unless a part is the workspace's own worktree, and there is a checkout to take from.
func (t *target) borrow(part *mirror.Part, from *warm.Wake) *borrowed {
	if from == nil || part.Kind != snapshot.Worktree || part.At != (snapshot.Location{}) || part.Umask&0o700 != 0 || from.Checkout() == nil {
		return nil
	}
	b := &borrowed{stored: from.Checkout(), umask: part.Umask, taken: map[string]bool{}, others: map[string]bool{}, above: map[string]bool{}}
	others := slices.Clone(t.spared)
	for _, rel := range from.Offered() {
		others = append(others, t.Workspace+"/"+rel)
	}
	for _, r := range t.manifest.Repositories {
		for _, p := range r.Parts {
			others = append(others, t.dir(p))
		}
	}
	for _, other := range others {
		if rel, inside := paths.Beneath(other, t.Workspace); inside && rel != "" {
			for b.others[rel] = true; rel != "."; rel = path.Dir(rel) {
				b.above[rel] = true
			}
		}
	}
	return b
}

// guide marks what can be taken from a directory of the checkout, as the snapshot's is loaded.
func (b *borrowed) guide(dir string, stored *archive.Entry) mirror.Guide {
	return func(e *mirror.Entry) (inner mirror.Guide, skip bool) {
		twin, rel := stored.Child(e.Name), paths.Join(dir, e.Name)
		if twin == nil || b.others[rel] {
			return nil, false
		}
		// An entry with no time in the snapshot is as HEAD has it.
		plain := e.ID != "" && e.ID == twin.ID && e.Notes == "" && e.Form == "" && e.Mtime == nil && e.Link == 0 && !e.Converted &&
			e.Owner == nil && len(e.Attributes) == 0 && !b.above[rel]
		sameKind := e.Kind == kindOf(&unix.Stat_t{Mode: twin.Kind()}) && twin.GitMode() != gitops.ModeGitlink
		if plain && sameKind && (e.Kind == fs.ModeSymlink || e.Perm == b.perm(twin)) {
			b.taken[rel] = true
			return nil, true
		}
		if e.IsDir() && twin.IsDir() {
			inner = b.guide(rel, twin)
		}
		return inner, false
	}
}

func (b *borrowed) perm(e *archive.Entry) uint32 {
	if e.Kind() == unix.S_IFLNK {
		return 0o777
	}
	return snapshot.UsualMode(e.GitMode(), e.IsDir(), b.umask)
}

// choose returns what is taken of one directory.
func (b *borrowed) choose(rel string, dir *mirror.Entry, stored *archive.Entry) archive.Entry {
	chosen := archive.Entry{Name: dir.Name, Mode: unix.S_IFDIR | 0o777&^b.umask, ID: dir.ID}
	for _, e := range dir.Children {
		switch twin, rel := stored.Child(e.Name), paths.Join(rel, e.Name); {
		case b.taken[rel]:
			chosen.Children = append(chosen.Children, *twin)
			chosen.Children[len(chosen.Children)-1].Each(func(e *archive.Entry) { e.Mode = e.Mode&unix.S_IFMT | b.perm(e) })
		case e.IsDir() && twin.IsDir():
			if inner := b.choose(rel, e, twin); len(inner.Children) > 0 {
				chosen.Children = append(chosen.Children, inner)
			}
		}
	}
	return chosen
}

// attach makes a placement leave what is taken.
func (b *borrowed) attach(p *placement) {
	leave := p.leave
	b.placement, b.top = p, b.choose("", p.top, b.stored)
	p.leave = func(rel string) bool { return b.taken[rel] || leave(rel) }
}

// created returns the outermost paths that are made for what is taken. The receiver may be nil.
func (b *borrowed) created() (created []api.Path) {
	for i := 0; b != nil && i < len(b.top.Children); i++ {
		created = append(created, api.Path(b.placement.path(b.top.Children[i].Name)))
	}
	return created
}

// list returns the files of a commit, and reads only the trees that the checkout does not have.
func (b *borrowed) list(ctx context.Context, part *mirror.Part) (files []gitops.IndexEntry, err error) {
	objects, err := part.Repo.Scratch.Reader(ctx)
	if err != nil {
		return nil, err
	}
	defer objects.Close()
	count := 0
	b.stored.Each(func(*archive.Entry) { count++ })
	files = make([]gitops.IndexEntry, 0, count)
	var add func(prefix string, tree gitops.ID, stored *archive.Entry) error
	add = func(prefix string, tree gitops.ID, stored *archive.Entry) (err error) {
		entry := func(name string, mode gitops.Mode, id gitops.ID, twin *archive.Entry) {
			if mode != gitops.ModeTree {
				files = append(files, gitops.IndexEntry{Path: prefix + name, ID: id, Mode: mode})
			} else if err == nil {
				err = add(prefix+name+"/", id, twin)
			}
		}
		if stored != nil && stored.ID == tree && stored.GitMode() == gitops.ModeTree {
			for e := range stored.InGitOrder() {
				entry(e.Name, e.GitMode(), e.ID, e)
			}
			return err
		}
		listed, err := objects.Tree(tree)
		for _, e := range listed {
			entry(e.Name, e.Mode, e.ID, stored.Child(e.Name))
		}
		return err
	}
	tree, err := objects.TreeOf(part.Commit)
	if err == nil {
		err = add("", tree, b.stored)
	}
	return files, err
}

// settle records the statuses of what was taken, as [placement.settle] does.
func (b *borrowed) settle() {
	p, uid, gid := b.placement, uint32(os.Geteuid()), uint32(os.Getegid())
	var entries []gitops.IndexEntry
	if p.index != nil {
		entries = p.index.Entries
	}
	oldest := time.Now().UnixNano()
	var visit func(prefix []byte, dir *archive.Entry)
	visit = func(prefix []byte, dir *archive.Entry) {
		for e := range dir.InGitOrder() {
			rel := append(prefix, e.Name...) //nolint:gocritic // each name takes the last one's place
			if e.ID == "" {                  // a mount has added it
				continue
			} else if e.IsDir() {
				visit(append(rel, '/'), e)
				continue
			}
			for len(entries) > 0 && entries[0].Path < string(rel) {
				entries = entries[1:]
			}
			if oldest = min(oldest, e.Mtime); len(entries) > 0 && entries[0].Path == string(rel) && entries[0].Stage == 0 && entries[0].ID == e.ID {
				entries[0].Stat = gitops.StatOf(&unix.Stat_t{
					Ctim: unix.NsecToTimespec(e.Ctime), Mtim: unix.NsecToTimespec(e.Mtime), Ino: e.Inode, Uid: uid, Gid: gid, Size: e.Size + int64(len(e.Target)),
				})
			}
		}
	}
	visit(make([]byte, 0, unix.PathMax), &b.top)
	p.times.Add(time.Unix(0, oldest), false)
}

// checkHistory shows that the repository has the blobs of the files that were taken, as writing them from it would have.
func (b *borrowed) checkHistory(ctx context.Context) error {
	objects, err := b.placement.Part.Repo.Scratch.Reader(ctx)
	if err != nil {
		return err
	}
	defer objects.Close()
	b.top.Each(func(e *archive.Entry) {
		if !e.IsDir() && err == nil && !objects.Packed(e.ID) {
			err = objects.Copy(e.ID, gitops.Blob, math.MaxInt64, func(int64) io.Writer { return io.Discard })
		}
	})
	return mirror.Damaged(ctx, err)
}

// layWarm puts in an empty workspace what comes from the warm objects, before anything else is written there.
func (a *attempt) layWarm(ctx context.Context) (pristine gitops.Pristine, err error) {
	if !a.empty {
		return pristine, nil
	}
	b, top := a.layout.borrowed, &archive.Entry{Mode: unix.S_IFDIR | 0o755}
	if b != nil {
		top, pristine.Commit = &b.top, b.head
	}
	if pristine.Stamp, err = a.warm.Lay(ctx, top, a.layout.savedTimes()); err == nil && pristine.Stamp != 0 {
		err = a.reopen()
	}
	if b == nil || err != nil {
		return pristine, err
	}
	if b.settle(); pristine.Stamp == 0 {
		err = b.checkHistory(ctx)
	}
	return pristine, err
}
