package capture

import (
	"context"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/internal/save/content"
	"github.com/tuck/tuck/sidecar/internal/save/folder"
)

// lacking gives each file that is left out its last version, and returns the files that go in whose content is neither
// in the store nor staged. All the part's files must have been read.
func (c *Capturer) lacking(ctx context.Context, d *candidate, b *bundle, p *part) (files []folder.File, err error) {
	if *p, err = p.rank(ctx, folder.UnrankedSkip); err != nil {
		return nil, err
	}
	if p.folder.Has(folder.Deferred | folder.Missing) { // a whole directory's rank is that of all its files
		if *p, err = p.rank(ctx, folder.Unranked); err != nil {
			return nil, err
		}
	}
	for unversioned := p.folder.Select(folder.Unversioned); ; {
		if p.folder, err = c.withVersions(ctx, d, b, p.folder, unversioned); err != nil {
			return nil, err
		}
		files, unversioned = nil, nil
		for _, held := range p.folder.Unstored(b.has) {
			switch {
			case b.holds(held.Version) || p.pinned(&held.File) != nil:
			case held.Kept != nil:
				unversioned = append(unversioned, held.File)
			default:
				files = append(files, held.File)
			}
		}
		if len(unversioned) == 0 {
			return files, nil
		}
	}
}

// holds reports whether a version can be part of the snapshot.
func (b *bundle) holds(v folder.Version) bool {
	return v.HeldBy(b.available) && (v.Notes == "" || b.has(v.Notes))
}

// pinned returns the bytes of a Git directory's file as they were when Git was asked, or nil.
func (p *part) pinned(f *folder.File) *[]byte {
	if p.checkout == nil || p.GitDir != "" {
		return nil
	}
	if file := p.checkout.Files[f.Rel()]; file != nil && file.Content.ID == f.ID {
		return &file.Data
	}
	return nil
}

// withVersions finds, for files that are left out, the newest version that the uploader, the store or HEAD has.
func (c *Capturer) withVersions(ctx context.Context, d *candidate, b *bundle, f *folder.Folder, files []folder.File) (*folder.Folder, error) {
	row := c.rows(len(files))
	var fromHead []*folder.Version
	var names []string
	for i := range files {
		file := &files[i]
		lastRead, _ := d.lastRead(file)
		switch saved := file.LastVersion(row(file.Path())); {
		case file.Left == folder.Pending && file.Alone() && lastRead.HeldBy(b.has):
			status := lastRead.Status
			if read := lastRead.More().Status; read.Ino != 0 {
				status = read
			}
			file.Kept = &folder.Version{Content: lastRead.Content, Size: status.Size, Mtime: status.Mtime}
		case saved.HeldBy(b.has) && b.holds(saved):
			file.Kept = &saved
		case file.Head != nil:
			file.Kept = &folder.Version{}
			fromHead, names = append(fromHead, file.Kept), append(names, file.Head.ID.String())
		default:
			file.Kept = noVersion
		}
	}
	infos, err := b.scratch.Inspect(ctx, names)
	for i, info := range infos {
		*fromHead[i] = folder.Version{Content: content.Content{ID: info.ID}, Size: info.Size}
	}
	return f.With(files), err
}

var noVersion = &folder.Version{}

// rows returns a way to look up so many of the journal's rows. Without the journal, there is only HEAD's version.
func (c *Capturer) rows(count int) func(path string) folder.Row {
	const many = 200
	if count < many {
		return func(path string) folder.Row {
			file, _ := c.options.Journal.File(path)
			return folder.Row(file)
		}
	}
	files, _ := c.options.Journal.Files()
	return func(path string) folder.Row { return folder.Row(files[path]) }
}

// ForgetVersions has the last versions looked for again, after the journal has learned more.
func (c *Capturer) ForgetVersions() {
	for _, r := range c.repositories {
		for i, p := range r.parts {
			files := p.folder.Select(folder.Missing | folder.Versionless)
			for k := range files {
				files[k].Kept = nil
			}
			r.parts[i].folder = p.folder.With(files)
		}
	}
}

// withChunks returns the folder with the chunks of the large files that were not read by this process, as far as the
// scratch repository has their trees.
func withChunks(ctx context.Context, scratch *gitops.Scratch, f *folder.Folder) (*folder.Folder, error) {
	files := f.Select(folder.Unlisted)
	if len(files) == 0 {
		return f, nil
	}
	objects, err := scratch.Reader(ctx)
	if err != nil {
		return nil, err
	}
	defer objects.Close()
	for i := range files {
		file := &files[i]
		c := &file.Content
		if file.Kept != nil {
			file.Kept = new(*file.Kept)
			c = &file.Kept.Content
		}
		entries, _ := objects.Tree(c.ID) // without it, the file is read again
		details := c.More()
		for _, e := range entries {
			details.Chunks = append(details.Chunks, e.ID)
		}
		c.Details = &details
	}
	return f.With(files), nil
}
