package mirror

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/progress"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// lfsFile returns a file on this machine that has the content, or "".
func (c *Contents) lfsFile(pointer gitops.Pointer) string {
	for _, dir := range []string{c.local, c.Part.Repo.Scratch.Dir} {
		if dir != "" && pointer.In(dir) {
			return filepath.Join(dir, pointer.Path())
		}
	}
	return ""
}

// lfsEntry returns the snapshot's own copy of the content, or nil.
func (c *Contents) lfsEntry(pointer gitops.Pointer) *Entry {
	if chunks := c.Part.Repo.lfsChunks[pointer.OID]; chunks != "" {
		return &Entry{ID: chunks, Form: snapshot.Chunks}
	}
	if saved := c.lfs.Find(pointer.Path()); saved != nil && saved.Kind == 0 && saved.Form != snapshot.LFS {
		return saved
	}
	return nil
}

func (c *Contents) copyLFS(objects *gitops.Reader, e *Entry, w io.Writer) error {
	pointer, err := objects.Pointer(e.ID)
	if err != nil {
		return err
	}
	sum := sha256.New()
	switch saved, path := c.lfsEntry(pointer), c.lfsFile(pointer); {
	case saved != nil:
		err = c.Copy(objects, saved, io.MultiWriter(w, sum))
	case path != "":
		err = CopyFile(io.MultiWriter(w, sum), path)
	default: // FetchLFS has said that it is lacking
		return c.copyBlob(objects, e.ID, w)
	}
	if err == nil && hex.EncodeToString(sum.Sum(nil)) != pointer.OID {
		return Mismatch("LFS object %s does not match its name", pointer.OID)
	}
	return err
}

// CopyFile writes the content of the file at path.
func CopyFile(w io.Writer, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(w, f)
	return err
}

// unpackLFS writes out the content that was saved from under lfs.storage.
func (r *Repository) unpackLFS(ctx context.Context) error {
	if len(r.lfsChunks) == 0 {
		return nil
	}
	objects, err := r.Scratch.Reader(ctx)
	if err != nil {
		return err
	}
	defer objects.Close()
	c := r.Parts[0].Contents()
	c.room.Store(math.MaxInt64) // no part counts these bytes
	for _, oid := range slices.Sorted(maps.Keys(r.lfsChunks)) {
		f, err := os.CreateTemp(r.Scratch.Dir, "lfs-")
		if err != nil {
			return err
		}
		sum := sha256.New()
		err = c.Copy(objects, &Entry{ID: r.lfsChunks[oid], Form: snapshot.Chunks}, io.MultiWriter(f, sum))
		size, seekErr := f.Seek(0, io.SeekCurrent)
		if err := errors.Join(err, seekErr, f.Close()); err != nil {
			return Damaged(ctx, err)
		}
		if hex.EncodeToString(sum.Sum(nil)) != oid {
			return snapshot.Unsafe("LFS object %.80q does not match its name", oid)
		}
		pointer := gitops.Pointer{OID: oid, Size: size}
		path := filepath.Join(r.Scratch.Dir, pointer.Path())
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.Rename(f.Name(), path)); err != nil {
			return err
		}
		r.StoredLFS = append(r.StoredLFS, pointer)
	}
	return nil
}

// Lacking is a file whose content was left to an LFS server, which did not give it. It reads as its pointer.
type Lacking struct {
	// Rel is relative to the entry that was searched.
	Rel string
	Why error
}

// FetchLFS gets the content of the files at and beneath top that was left to the remote, unless the common directory
// local has it. It returns the files whose content did not come.
func (c *Contents) FetchLFS(ctx context.Context, top *Entry, local string) (lacking []Lacking, err error) {
	r := c.Part.Repo
	c.local = local
	absent, err := c.absentLFS(ctx, top)
	if err != nil || len(absent) == 0 || len(r.routes) == 0 {
		return nil, err
	}
	progress.Step(ctx, api.Progress{Step: "fetch LFS content"})
	var pointers []gitops.Pointer
	for _, file := range absent {
		pointers = append(pointers, file.pointer)
	}
	why := "it did not arrive"
	if err := r.Scratch.FetchLFS(ctx, r.remote(ctx, 0), string(r.Remotes[0].LFSURL), pointers); Fatal(ctx, err) != nil {
		return nil, err
	} else if err != nil {
		why = err.Error()
	}
	for _, file := range absent {
		// Content that was too large to save is in the snapshot's report already.
		if c.lfsFile(file.pointer) == "" && slices.Contains(r.leftToLFS, file.pointer) {
			lacking = append(lacking, Lacking{file.rel, r.lfsUnavailable(file.pointer, why)})
		}
	}
	return lacking, nil
}

type lfsFile struct {
	rel     string
	pointer gitops.Pointer
}

// absentLFS returns the files whose content is neither in the snapshot nor on this machine.
func (c *Contents) absentLFS(ctx context.Context, top *Entry) (absent []lfsFile, err error) {
	var rels []string
	note := func(rel string, e *Entry) {
		if e.Form == snapshot.LFS {
			rels = append(rels, rel)
		}
	}
	note("", top)
	top.Walk("", note)
	common := c.Part.Repo.CommonDir()
	if len(rels) == 0 || common == nil {
		return nil, nil
	}
	if c.lfs, err = common.Load(ctx, nil); err != nil {
		return nil, err
	}
	objects, err := c.Part.Repo.Scratch.Reader(ctx)
	if err != nil {
		return nil, err
	}
	defer objects.Close()
	for _, rel := range rels {
		pointer, err := objects.Pointer(top.Find(rel).ID)
		if err != nil {
			return nil, Damaged(ctx, err)
		}
		if c.lfsEntry(pointer) == nil && c.lfsFile(pointer) == "" {
			absent = append(absent, lfsFile{rel, pointer})
		}
	}
	return absent, nil
}

// SavedLFS visits the LFS content that the snapshot holds. Fill writes one object, unchecked.
func (r *Repository) SavedLFS(ctx context.Context, visit func(oid string, fill func(*os.File) error) error) error {
	common := r.CommonDir()
	if common == nil {
		return nil
	}
	top, err := common.Load(ctx, nil)
	saved := map[string]*Entry{}
	if dir := top.Find(gitops.LFSObjects); dir != nil {
		dir.Walk("", func(_ string, e *Entry) { saved[e.Name] = e })
	}
	for oid, chunks := range r.lfsChunks {
		saved[oid] = &Entry{ID: chunks, Form: snapshot.Chunks}
	}
	if err != nil || len(saved) == 0 {
		return err
	}
	objects, err := r.Scratch.Reader(ctx)
	if err != nil {
		return err
	}
	defer objects.Close()
	c := common.Contents()
	c.room.Store(math.MaxInt64) // no part counts those under lfs.storage
	for oid, e := range saved {
		if sum, _ := hex.DecodeString(oid); err == nil && len(sum) == sha256.Size && e.Kind == 0 {
			err = visit(oid, func(f *os.File) error { return c.Copy(objects, e, f) })
		}
	}
	return err
}
