package gitops

import (
	"bufio"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/klauspost/compress/zlib"
)

// What Git has just written lies in files of one object each. Reading those here saves a process or two in the save
// after each `git add` and `git commit`. Whatever is not found so is left to Git.

// loosePath returns where a borrowed object would lie, or "" if nothing is borrowed.
func (s *Scratch) loosePath(id ID) string {
	if s.borrowed == "" || id == "" {
		return ""
	}
	name := id.String()
	return s.borrowed + "/" + name[:2] + "/" + name[2:]
}

// looseSize returns the size of a borrowed object's file.
func (s *Scratch) looseSize(id ID) (size int64, found bool) {
	info, err := os.Stat(s.loosePath(id))
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return 0, false
	}
	return info.Size(), true
}

// Loose returns a borrowed object of at most limit bytes that is in no pack, checked against its ID.
func (s *Scratch) Loose(id ID, limit int) (t Type, data []byte, found bool) {
	file, err := os.OpenFile(s.loosePath(id), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", nil, false
	}
	defer file.Close()
	inflated, err := zlib.NewReader(file)
	if err != nil {
		return "", nil, false
	}
	in := bufio.NewReaderSize(inflated, 64)
	header, err := in.ReadSlice(0)
	kind, sizeText, _ := strings.Cut(strings.TrimSuffix(string(header), "\x00"), " ")
	size, sizeErr := strconv.Atoi(sizeText)
	t = Type(kind)
	if err != nil || sizeErr != nil || size < 0 || size > limit || packTypes[t] == 0 {
		return "", nil, false
	}
	data = make([]byte, size)
	if _, err := io.ReadFull(in, data); err != nil || s.Format.Sum(t, data) != id {
		return "", nil, false
	}
	return t, data, true
}

// LooseParents returns the parents of a borrowed commit that is in no pack.
func (s *Scratch) LooseParents(commit ID) (parents []ID, found bool) {
	t, data, found := s.Loose(commit, 1<<20)
	if !found || t != Commit {
		return nil, false
	}
	var names []string
	for line := range strings.Lines(string(data)) {
		if name, isParent := strings.CutPrefix(line, "parent "); isParent {
			names = append(names, strings.TrimSpace(name))
		} else if !strings.HasPrefix(line, "tree ") {
			break
		}
	}
	parents, err := parseIDs(names)
	return parents, err == nil
}
