package gitops

import (
	"context"
	"slices"

	"golang.org/x/sys/unix"
)

// StatOf returns what the index would remember of a file.
func StatOf(st *unix.Stat_t) Stat {
	return Stat{
		uint32(st.Ctim.Sec), uint32(st.Ctim.Nsec), uint32(st.Mtim.Sec), uint32(st.Mtim.Nsec),
		uint32(st.Dev), uint32(st.Ino), st.Uid, st.Gid, uint32(st.Size),
	}
}

// Vouched tells which files are known, without reading them, to hold the very bytes of their index entry.
//
// Git's own test is not enough, since a clean file may have been converted on its way to the blob. So the blob must
// also have the file's size, and no filter may apply.
type Vouched struct {
	index    *Index
	sizes    []int64
	filtered map[string]bool
	pointers map[ID]Pointer
}

// Pristine tells of files that are known to hold their blobs, with no need to ask Git about those: the files that have the path
// and the ID of one in Commit, and Stamp as their ctime. The zero value tells of none.
type Pristine struct {
	Commit ID    `json:"commit"`
	Stamp  int64 `json:"stamp"`
}

// Vouch gathers the evidence for r's index. The scratch must borrow r's objects.
func (s *Scratch) Vouch(ctx context.Context, r *Repo, x *Index) (*Vouched, error) {
	v := &Vouched{index: x, sizes: make([]int64, len(x.Entries))}
	names := make([]string, len(x.Entries))
	for i, e := range x.Entries {
		names[i] = e.ID.String()
	}
	infos, err := s.Inspect(ctx, names)
	if err != nil {
		return nil, err
	}
	// Most machines have the LFS filter and no other, and that leaves nothing but pointers.
	onlyLFS := !slices.ContainsFunc(r.filters(), func(name string) bool { return name != "lfs" })
	var suspects []string
	for i, info := range infos {
		v.sizes[i] = info.Size
		if info.Type != Blob {
			v.sizes[i] = -1
		} else if !onlyLFS || minPointer <= info.Size && info.Size <= maxPointer {
			suspects = append(suspects, x.Entries[i].Path)
		}
	}
	if v.filtered, err = r.filtered(ctx, suspects); err != nil {
		return nil, err
	}
	return v, v.readPointers(ctx, s)
}

func (v *Vouched) readPointers(ctx context.Context, s *Scratch) error {
	if len(v.filtered) == 0 {
		return nil
	}
	objects, err := s.Reader(ctx)
	if err != nil {
		return err
	}
	defer objects.Close()
	v.pointers = map[ID]Pointer{}
	for i, e := range v.index.Entries {
		if !v.filtered[e.Path] || v.sizes[i] < 0 || v.sizes[i] > maxPointer {
			continue
		}
		data, err := objects.Read(e.ID, Blob, maxPointer)
		if err != nil {
			return err
		}
		if pointer, ok := ParsePointer(data); ok {
			v.pointers[e.ID] = pointer
		}
	}
	return nil
}

// Seen is the part of a file's status that changes when its content does. Times are in nanoseconds.
type Seen struct {
	Size, Mtime, Ctime int64
	Ino                uint64
}

// SeenOf picks those parts from a status.
func SeenOf(st *unix.Stat_t) Seen {
	return Seen{Size: st.Size, Mtime: st.Mtim.Nano(), Ctime: st.Ctim.Nano(), Ino: st.Ino}
}

// Matches reports whether the index remembers this very status.
func (s Stat) Matches(file Seen) bool {
	nanos := func(sec, nsec uint32) int64 { return int64(sec)*1e9 + int64(nsec) }
	return s.Size == uint32(file.Size) && s.Ino == uint32(file.Ino) &&
		nanos(s.MtimeSec, s.MtimeNsec) == file.Mtime && nanos(s.CtimeSec, s.CtimeNsec) == file.Ctime
}

// Lookup returns the blob that the file at path holds, or "". If the file instead holds the LFS content that the
// blob points to, it returns the pointer too.
func (v *Vouched) Lookup(path string, file Seen) (ID, *Pointer) {
	i := v.index.Search(path)
	if i == len(v.index.Entries) || v.index.Entries[i].Path != path {
		return "", nil
	}
	e := &v.index.Entries[i]
	if !v.index.WrittenAfter(file) || !e.Stat.Matches(file) {
		return "", nil
	}
	return v.Entry(i, file.Size)
}

// WrittenAfter reports whether the index is newer than a file. If it is not, the file may have changed again within
// the tick in which Git read it.
func (x *Index) WrittenAfter(file Seen) bool { return file.Ctime < x.written }

// Entry is Lookup for a file of this size, which is known to have the status that the index's entry i remembers.
func (v *Vouched) Entry(i int, size int64) (ID, *Pointer) {
	e := &v.index.Entries[i]
	if e.Stage != 0 || e.Flags != 0 {
		return "", nil
	}
	if !v.filtered[e.Path] && v.sizes[i] == size {
		return e.ID, nil
	}
	if pointer, ok := v.pointers[e.ID]; ok && pointer.Size == size && size != v.sizes[i] {
		return e.ID, &pointer
	}
	return "", nil
}
