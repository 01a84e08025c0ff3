package snapshot

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"regexp"
	"strings"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
)

// The entries of a part's tree in the state commit. Any but the first may be absent when empty.
const (
	// FilesEntry is the tree of the directory's files.
	FilesEntry = "files"
	// NotesEntry is a tree of notes: in each, NotesBlob is about one directory's entries, and its subdirectories'
	// notes are under their names with NotesPrefix.
	NotesEntry  = "notes"
	NotesBlob   = "n"
	NotesPrefix = "d"
	// OmissionsBlob, beside NotesBlob, names what was left out of that directory.
	OmissionsBlob = "o"
	// IndexEntry, FlagsEntry and UndoEntry are the index.
	IndexEntry = "index"
	FlagsEntry = "flags"
	UndoEntry  = "undo"
	// RefsEntry lists the refs.
	RefsEntry = "refs"
)

// The entries beside the parts in the state commit, each absent when empty.
const (
	// StagedEntry is a tree that keeps the indexes' blobs reachable.
	StagedEntry = "staged"
	// NeedsEntry lists the objects that must come back, and WantsEntry those that are fetched if a remote has them.
	NeedsEntry = "needs"
	WantsEntry = "wants"
	// LFSEntry holds, end to end, the pointers to the LFS content that was left to the remote.
	LFSEntry = "lfs"
	// LFSContentEntry is a tree of the LFS content that lay under lfs.storage: each as [Chunks], named by its OID.
	LFSContentEntry = "lfs-content"
)

// Unfinished is a directory that stands in the workspace from the start of a restore to its end.
const Unfinished = ".tuck-restore"

// Layers is the directory that holds a mounted workspace's files, beneath the mount. No restore writes there.
const Layers = ".tuck-mount"

// Form says how an entry's object holds its content. The empty form is the usual one.
type Form string

// The forms.
const (
	// Chunks is a tree of blobs, to be joined in order of name.
	Chunks Form = "chunks"
	// LFS is a pointer to the content.
	LFS Form = "lfs"
	// EmptyDir is a directory that has no entry in its parent's tree, as nothing beneath it has.
	EmptyDir Form = "dir"
	// FIFO is a named pipe, which has no entry either.
	FIFO Form = "fifo"
)

// Note is what a tree cannot say about one of its entries.
type Note struct {
	Name api.Path `json:"name"`
	Form Form     `json:"form,omitempty"`
	// Mode is set if it is not the usual one.
	Mode *uint32 `json:"mode,omitempty"`
	// Mtime, in nanoseconds, is set for a file that differs from HEAD.
	Mtime *int64 `json:"mtime,omitempty"`
	// Converted means that Git took the file for unchanged though it differs from its blob, as by its line endings.
	Converted bool `json:"converted,omitempty"`
	// Link is equal, and not 0, for names of one file.
	Link uint64 `json:"link,omitempty"`
	// Removed are the keys of the settings whose secrets were taken out of Git's or Claude Code's config.
	Removed []api.Path `json:"removed,omitempty"`
	// Owner is set for what belongs to another user or group than the one who saved it, and for a set-id file.
	Owner *Owner `json:"owner,omitempty"`
	// Attributes are the extended attributes, in the user namespace, of a file that differs from HEAD.
	Attributes map[api.Path][]byte `json:"xattrs,omitempty"`
	// Object repeats the entry's mode and ID, in a directory that HEAD has too, if HEAD's entry differs. That directory's
	// tree may be stored as a delta on HEAD's, which is unreadable once the history is gone from the remote.
	Object *Object `json:"object,omitempty"`
}

// Owner is a user and a group, by number.
type Owner struct {
	UID uint32 `json:"uid"`
	GID uint32 `json:"gid"`
}

// Object is an entry of a tree, without its name.
type Object struct {
	Mode gitops.Mode `json:"mode"`
	ID   gitops.ID   `json:"id"`
}

// AttributePrefix starts the names of the extended attributes that are saved.
const AttributePrefix = "user."

// Empty reports whether the note says nothing, and need not be stored.
func (n *Note) Empty() bool {
	return n.Form == "" && n.Mode == nil && n.Mtime == nil && !n.Converted && n.Link == 0 && len(n.Removed) == 0 &&
		n.Owner == nil && len(n.Attributes) == 0 && n.Object == nil
}

// EncodeNotes returns a line of JSON for each note.
func EncodeNotes(notes []Note) []byte {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	for i := range notes {
		_ = encoder.Encode(&notes[i]) // a note has no value that JSON cannot hold
	}
	return data.Bytes()
}

// ParseNotes is the inverse of EncodeNotes.
func ParseNotes(data []byte) ([]Note, error) {
	var notes []Note
	for line := range bytes.Lines(data) {
		var note Note
		if err := json.Unmarshal(line, &note); err != nil {
			return nil, Unsafe("a note cannot be read: %v", err)
		}
		known := note.Form == "" || note.Form == Chunks || note.Form == LFS || note.Form == EmptyDir || note.Form == FIFO
		if !known || !ValidName(string(note.Name)) || note.Mode != nil && *note.Mode > 0o7777 {
			return nil, Unsafe("note %.200q", line)
		}
		notes = append(notes, note)
	}
	return notes, nil
}

// UsualMode returns the permissions of an entry that has no note of them.
func UsualMode(mode gitops.Mode, isDir bool, umask uint32) uint32 {
	if isDir || mode == gitops.ModeExec {
		return 0o777 &^ umask
	}
	return 0o666 &^ umask
}

// FileMode converts Unix permission bits.
func FileMode(perm uint32) fs.FileMode {
	mode := fs.FileMode(perm & 0o777)
	for i, special := range []fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if perm&(0o1000<<i) != 0 {
			mode |= special
		}
	}
	return mode
}

const escapePrefix = ".tuck-"

var refusedName = regexp.MustCompile(`(?i)^(\.git|git~1)[. ]*($|[:\\])`)

// Escape returns the name that a file has in a tree. Names that Git refuses get a prefix, as do those that have it.
func Escape(name string) string {
	if first := name[0]; (first == '.' || first|0x20 == 'g') && (strings.HasPrefix(name, escapePrefix) || refusedName.MatchString(name)) {
		return escapePrefix + name
	}
	return name
}

// Unescape is the inverse of Escape.
func Unescape(name string) string { return strings.TrimPrefix(name, escapePrefix) }

// GitState returns a value for each thing in a Git directory whose loss is a loss of work, by a path that names it.
func GitState(commit gitops.ID, branch string, refs []gitops.Ref, staged gitops.IndexDiff) map[string]gitops.ID {
	state := map[string]gitops.ID{"HEAD": commit + gitops.ID(branch), "index": gitops.SHA1.Sum(gitops.Blob, staged.Info)}
	for _, ref := range refs {
		if strings.HasPrefix(ref.Name, "refs/") && !ref.Tracking() {
			state[ref.Name] = ref.ID
		}
	}
	return state
}

// EncodeIDs returns a line for each ID.
func EncodeIDs(ids []gitops.ID) []byte {
	var data []byte
	for _, id := range ids {
		data = append(append(data, id.String()...), '\n')
	}
	return data
}

// ParseIDs is the inverse of EncodeIDs.
func ParseIDs(data []byte) ([]gitops.ID, error) {
	var ids []gitops.ID
	for word := range strings.FieldsSeq(string(data)) {
		id, err := gitops.ParseID(word)
		if err != nil {
			return nil, Unsafe("%v", err)
		}
		ids = append(ids, id)
	}
	return ids, nil
}
