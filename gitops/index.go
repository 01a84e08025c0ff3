package gitops

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"sort"
	"strings"
)

// Flags are the bits of an index entry that a user can set.
type Flags uint8

// The flags.
const (
	AssumeUnchanged Flags = 1 << iota
	SkipWorktree
	IntentToAdd
)

// Stat is what the index remembers of a file, cut to 32 bits as Git does.
type Stat struct {
	CtimeSec, CtimeNsec, MtimeSec, MtimeNsec, Dev, Ino, UID, GID, Size uint32
}

// IndexEntry is one path at one conflict stage.
type IndexEntry struct {
	Path  string
	ID    ID
	Mode  Mode
	Stat  Stat
	Stage uint8
	Flags Flags
}

// Index is a Git index, in any version. A split index is read as one.
type Index struct {
	// Entries are sorted by path, then stage. A sparse index has some with ModeTree and a path that ends in a slash.
	Entries []IndexEntry
	// Undo is the raw resolve-undo extension, which lets `git checkout -m` bring a conflict back.
	Undo    []byte
	Version uint32

	written int64 // nanoseconds
}

const (
	bitAssumeValid  = 0x8000
	bitExtended     = 0x4000
	bitSkipWorktree = 0x4000
	bitIntentToAdd  = 0x2000
	nameMask        = 0xfff
	statBytes       = 40
)

// ErrBadIndex means that an index file cannot be understood.
var ErrBadIndex = errors.New("malformed index")

// ReadIndex reads a worktree's index. A missing one is empty.
func (r *Repo) ReadIndex() (*Index, error) {
	path := filepath.Join(r.GitDir, "index")
	index, link, err := readEntries(r.Format, path)
	if err != nil || link == nil {
		return index, err
	}
	if err := index.unsplit(r, link); err != nil {
		return nil, fmt.Errorf("read %q: %w", path, err)
	}
	return index, nil
}

func readEntries(f Format, path string) (index *Index, link []byte, err error) {
	var entries []IndexEntry
	if index, link, err = readIndexFile(f, path, func(r *IndexRecord) { entries = append(entries, r.entry()) }); err == nil {
		index.Entries = entries
	}
	return index, link, err
}

func flagIf[T Flags | uint16](set bool, flag T) T {
	if set {
		return flag
	}
	return 0
}

// offsetVarint reads Git's big-endian variable-length integer, and returns 0 bytes if it is malformed.
func offsetVarint(data []byte) (value, length int) {
	for i, b := range data[:min(len(data), 4)] {
		value |= int(b & 0x7f)
		if b&0x80 == 0 {
			return value, i + 1
		}
		value = (value + 1) << 7
	}
	return 0, 0
}

func compareIndexEntries(a, b IndexEntry) int {
	if order := strings.Compare(a.Path, b.Path); order != 0 {
		return order
	}
	return int(a.Stage) - int(b.Stage)
}

// Search returns the position of the first entry whose path is not before path.
func (x *Index) Search(path string) int {
	// It reads only the paths, so other goroutines may be setting the statuses.
	return sort.Search(len(x.Entries), func(i int) bool { return x.Entries[i].Path >= path })
}

// Find returns path's first entry, or nil.
func (x *Index) Find(path string) *IndexEntry {
	if i := x.Search(path); i < len(x.Entries) && x.Entries[i].Path == path {
		return &x.Entries[i]
	}
	return nil
}

// UndoIDs returns the blobs that the resolve-undo extension names.
func (x *Index) UndoIDs(f Format) []ID {
	var ids []ID
	for rest := x.Undo; len(rest) > 0; {
		fields := bytes.SplitN(rest, []byte{0}, 5) // a path, three modes, and an ID for each mode that is not 0
		if len(fields) < 5 {
			break
		}
		rest = fields[4]
		for _, mode := range fields[1:4] {
			if string(mode) == "0" || len(rest) < f.Size() {
				continue
			}
			if string(mode) != "160000" {
				ids = append(ids, ID(rest[:f.Size()]))
			}
			rest = rest[f.Size():]
		}
	}
	return ids
}

// Encode returns the index as a file that is neither split nor sparse.
func (x *Index) Encode(f Format) []byte {
	var file bytes.Buffer
	_ = x.Write(&file, f) // a buffer takes all
	return file.Bytes()
}

// Write is Encode with little memory.
func (x *Index) Write(w io.Writer, f Format) error {
	const bufferSize = 256 << 10
	version := uint32(2)
	if x.Version == 4 {
		version = 4
	} else if slices.ContainsFunc(x.Entries, func(e IndexEntry) bool { return e.Flags&^AssumeUnchanged != 0 }) {
		version = 3
	}
	be, sum := binary.BigEndian, f.hash()
	data := be.AppendUint32(be.AppendUint32([]byte("DIRC"), version), uint32(len(x.Entries)))
	previous := ""
	for i := range x.Entries {
		if data, previous = x.Entries[i].append(data, version, previous), x.Entries[i].Path; len(data) >= bufferSize {
			if _, err := io.MultiWriter(sum, w).Write(data); err != nil {
				return err
			}
			data = data[:0]
		}
	}
	if len(x.Undo) > 0 {
		data = append(be.AppendUint32(append(data, "REUC"...), uint32(len(x.Undo))), x.Undo...)
	}
	sum.Write(data)
	_, err := w.Write(sum.Sum(data))
	return err
}

func (e *IndexEntry) append(data []byte, version uint32, previous string) []byte {
	be, start, s := binary.BigEndian, len(data), e.Stat
	for _, word := range [...]uint32{s.CtimeSec, s.CtimeNsec, s.MtimeSec, s.MtimeNsec, s.Dev, s.Ino, uint32(e.Mode), s.UID, s.GID, s.Size} {
		data = be.AppendUint32(data, word)
	}
	more := flagIf[uint16](e.Flags&SkipWorktree != 0, bitSkipWorktree) | flagIf[uint16](e.Flags&IntentToAdd != 0, bitIntentToAdd)
	data = be.AppendUint16(append(data, e.ID...), uint16(min(len(e.Path), nameMask))|uint16(e.Stage)<<12|
		flagIf[uint16](e.Flags&AssumeUnchanged != 0, bitAssumeValid)|flagIf[uint16](more != 0, bitExtended))
	if more != 0 {
		data = be.AppendUint16(data, more)
	}
	if version < 4 {
		data = append(data, e.Path...)
		return append(data, make([]byte, 8-(len(data)-start)%8)...)
	}
	shared := 0
	for shared < min(len(previous), len(e.Path)) && previous[shared] == e.Path[shared] {
		shared++
	}
	strip := len(previous) - shared
	varint := []byte{byte(strip & 0x7f)}
	for strip >>= 7; strip > 0; strip >>= 7 {
		strip--
		varint = slices.Insert(varint, 0, byte(0x80|strip&0x7f))
	}
	return append(append(append(data, varint...), e.Path[shared:]...), 0)
}
