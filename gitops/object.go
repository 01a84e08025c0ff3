package gitops

import (
	"bytes"
	"cmp"
	"crypto/sha1" //nolint:gosec // Git's object names
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"slices"
	"strconv"
	"strings"
	"time"
)

// ID is an object's name, as raw bytes. The empty ID names nothing.
type ID string

// ParseID reads a full hexadecimal object name.
func ParseID(text string) (ID, error) {
	raw, err := hex.DecodeString(text)
	if err != nil || len(raw) != sha1.Size && len(raw) != sha256.Size {
		return "", fmt.Errorf("%.80q is not an object id", text)
	}
	return ID(raw), nil
}

func (id ID) String() string { return hex.EncodeToString([]byte(id)) }

// MarshalText implements [encoding.TextMarshaler].
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (id *ID) UnmarshalText(text []byte) (err error) {
	*id = ""
	if len(text) > 0 {
		*id, err = ParseID(string(text))
	}
	return err
}

// Distinct returns the ids of all the lists, sorted, each once.
func Distinct(lists ...[]ID) []ID {
	ids := slices.DeleteFunc(slices.Concat(lists...), func(id ID) bool { return id == "" })
	slices.Sort(ids)
	return slices.Compact(ids)
}

// idLines gives each id a line between a prefix and a suffix.
func idLines(prefix string, ids []ID, suffix string) string {
	var lines strings.Builder
	for _, id := range ids {
		lines.WriteString(prefix + id.String() + suffix + "\n")
	}
	return lines.String()
}

func parseIDs(texts []string) ([]ID, error) {
	ids := make([]ID, len(texts))
	for i, text := range texts {
		var err error
		if ids[i], err = ParseID(text); err != nil {
			return nil, err
		}
	}
	return ids, nil
}

// Format is a repository's hash function.
type Format string

// The formats.
const (
	SHA1   Format = "sha1"
	SHA256 Format = "sha256"
)

// Size is the length of an ID.
func (f Format) Size() int {
	if f == SHA256 {
		return sha256.Size
	}
	return sha1.Size
}

// FormatOf returns the format that has IDs of this one's length.
func FormatOf(id ID) Format {
	if len(id) == sha256.Size {
		return SHA256
	}
	return SHA1
}

func (f Format) hash() hash.Hash {
	if f == SHA256 {
		return sha256.New()
	}
	return sha1.New() //nolint:gosec // Git's object names
}

// Type is a kind of object.
type Type string

// The types.
const (
	Commit Type = "commit"
	Tree   Type = "tree"
	Blob   Type = "blob"
	Tag    Type = "tag"
)

// Hasher returns a hash whose sum is the ID of the object that is written to it.
func (f Format) Hasher(t Type, size int64) hash.Hash {
	h := f.hash()
	h.Write(append(strconv.AppendInt([]byte(t+" "), size, 10), 0))
	return h
}

// Sum returns an object's ID.
func (f Format) Sum(t Type, data []byte) ID {
	h := f.Hasher(t, int64(len(data)))
	h.Write(data)
	return ID(h.Sum(nil))
}

// Mode is the mode of a tree or index entry.
type Mode uint32

// The modes.
const (
	ModeTree    Mode = 0o040000
	ModeFile    Mode = 0o100644
	ModeExec    Mode = 0o100755
	ModeSymlink Mode = 0o120000
	ModeGitlink Mode = 0o160000
)

// TreeEntry is one name in a tree.
type TreeEntry struct {
	Name string
	Mode Mode
	ID   ID
}

// compareEntries orders as Git does: as if a tree's name ended in a slash.
func compareEntries(a, b TreeEntry) int {
	n := min(len(a.Name), len(b.Name))
	next := func(e TreeEntry) byte {
		switch {
		case len(e.Name) > n:
			return e.Name[n]
		case e.Mode == ModeTree:
			return '/'
		}
		return 0
	}
	return cmp.Or(strings.Compare(a.Name[:n], b.Name[:n]), cmp.Compare(next(a), next(b)))
}

// EncodeTree sorts entries and returns their tree object.
func EncodeTree(entries []TreeEntry) []byte {
	slices.SortFunc(entries, compareEntries)
	data := make([]byte, 0, 48*len(entries))
	for _, e := range entries {
		data = append(strconv.AppendUint(data, uint64(e.Mode), 8), ' ')
		data = append(append(append(data, e.Name...), 0), e.ID...)
	}
	return data
}

// ParseTree reads a tree object. It does not judge the names.
func ParseTree(f Format, data []byte) ([]TreeEntry, error) {
	var entries []TreeEntry
	for rest := string(data); rest != ""; {
		head, after, _ := strings.Cut(rest, "\x00")
		modeText, name, found := strings.Cut(head, " ")
		mode, err := strconv.ParseUint(modeText, 8, 32)
		if !found || err != nil || len(after) < f.Size() {
			return nil, fmt.Errorf("%w: a malformed tree", ErrUnexpected)
		}
		entries = append(entries, TreeEntry{name, canonical(Mode(mode)), ID(after[:f.Size()])})
		rest = after[f.Size():]
	}
	return entries, nil
}

// canonical maps the group-writable file modes of early Git to today's.
func canonical(mode Mode) Mode {
	switch {
	case mode&0o170000 != 0o100000:
		return mode
	case mode&0o100 != 0:
		return ModeExec
	}
	return ModeFile
}

// EncodeCommit returns a commit object. Its date is fixed, so that equal content gives an equal ID.
func EncodeCommit(tree ID, parents []ID, message string) []byte {
	return EncodeCommitAt(tree, parents, time.Unix(0, 0), message)
}

// EncodeCommitAt is EncodeCommit with a date.
func EncodeCommitAt(tree ID, parents []ID, at time.Time, message string) []byte {
	who := fmt.Sprintf("tuck <tuck@localhost> %d +0000", max(0, at.Unix()))
	var data bytes.Buffer
	fmt.Fprintf(&data, "tree %s\n%sauthor %s\ncommitter %s\n\n%s\n", tree, idLines("parent ", parents, ""), who, who, message)
	return data.Bytes()
}

// IDSet is a compact, sorted set of IDs of one length, which can be stored as it is.
type IDSet string

// NewIDSet returns the set of ids.
func NewIDSet(ids []ID) IDSet {
	var set strings.Builder
	for _, id := range Distinct(ids) {
		set.WriteString(string(id))
	}
	return IDSet(set.String())
}

// Has reports whether id is in the set.
func (s IDSet) Has(id ID) bool {
	if id == "" {
		return false
	}
	for low, high := 0, len(s)/len(id); low < high; {
		middle := (low + high) / 2
		switch order := strings.Compare(string(s[middle*len(id):][:len(id)]), string(id)); {
		case order == 0:
			return true
		case order < 0:
			low = middle + 1
		default:
			high = middle
		}
	}
	return false
}
