package gitops

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// IndexRecord is an [IndexEntry] whose bytes are only lent.
type IndexRecord struct {
	Path, ID []byte
	Mode     Mode
	Stat     Stat
	Stage    uint8
	Flags    Flags
}

// WalkIndex passes each entry of r's index to visit, in order, and returns the index without its entries. Unlike
// [Repo.ReadIndex] it never holds them all, unless the index is split. A sparse index's directories come as their
// files, for which the scratch must borrow r's objects.
func (s *Scratch) WalkIndex(ctx context.Context, r *Repo, visit func(*IndexRecord)) (*Index, error) {
	var sparse []IndexEntry
	flush := func() error {
		expanded := Index{Entries: sparse}
		sparse = nil
		err := s.Expand(ctx, &expanded)
		lend(expanded.Entries, visit)
		return err
	}
	index, err := r.streamIndex(func(record *IndexRecord) {
		// From the first sparse directory on, entries wait for one Git process to expand them all.
		if record.Mode == ModeTree || sparse != nil {
			sparse = append(sparse, record.entry())
		} else {
			visit(record)
		}
	})
	if err != nil {
		return nil, err
	}
	return index, flush()
}

func (r *IndexRecord) entry() IndexEntry {
	return IndexEntry{Path: string(r.Path), ID: ID(r.ID), Mode: r.Mode, Stat: r.Stat, Stage: r.Stage, Flags: r.Flags}
}

func lend(entries []IndexEntry, visit func(*IndexRecord)) {
	var record IndexRecord
	for _, e := range entries {
		record = IndexRecord{append(record.Path[:0], e.Path...), append(record.ID[:0], e.ID...), e.Mode, e.Stat, e.Stage, e.Flags}
		visit(&record)
	}
}

func (r *Repo) streamIndex(visit func(*IndexRecord)) (*Index, error) {
	names, _ := os.ReadDir(r.GitDir) // opening the index reports a failure
	if slices.ContainsFunc(names, func(e os.DirEntry) bool { return strings.HasPrefix(e.Name(), "sharedindex.") }) {
		index, err := r.ReadIndex()
		if err == nil {
			lend(index.Entries, visit)
			index.Entries = nil
		}
		return index, err
	}
	index, link, err := readIndexFile(r.Format, filepath.Join(r.GitDir, "index"), visit)
	if err == nil && len(bytes.Trim(link[:min(len(link), r.Format.Size())], "\x00")) > 0 {
		err = fmt.Errorf("%w: its shared part is missing", ErrBadIndex)
	}
	return index, err
}

// readIndexFile also returns the split-index extension, if there is one. A missing file is an empty index.
func readIndexFile(f Format, path string, visit func(*IndexRecord)) (index *Index, link []byte, err error) {
	file, err := os.Open(path)
	if os.IsNotExist(err) {
		return &Index{Version: 2}, nil, nil
	}
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err == nil {
		index, link, err = parseIndex(f, io.LimitReader(file, info.Size()-int64(f.Size())), visit)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("read %q: %w", path, err)
	}
	index.written = info.ModTime().UnixNano()
	return index, link, nil
}

// parseIndex reads an index up to its checksum.
func parseIndex(f Format, in io.Reader, visit func(*IndexRecord)) (index *Index, link []byte, err error) {
	window := make([]byte, 128<<10)
	var rest []byte
	refill := func() error {
		kept := copy(window, rest)
		n, err := io.ReadFull(in, window[kept:])
		rest = window[:kept+n]
		switch {
		case err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF):
			return err
		case n == 0:
			return ErrBadIndex
		}
		return nil
	}
	if err := refill(); err != nil {
		return nil, nil, err
	}
	if len(rest) < 12 || string(rest[:4]) != "DIRC" {
		return nil, nil, ErrBadIndex
	}
	index = &Index{Version: binary.BigEndian.Uint32(rest[4:])}
	if index.Version < 2 || index.Version > 4 {
		return nil, nil, ErrBadIndex
	}
	count := binary.BigEndian.Uint32(rest[8:])
	rest = rest[12:]
	for record := new(IndexRecord); count > 0; {
		if length := record.parse(f, index.Version, rest); length > 0 {
			visit(record)
			rest, count = rest[length:], count-1
		} else if err := refill(); err != nil {
			return nil, nil, err
		}
	}
	link, err = index.parseExtensions(io.MultiReader(bytes.NewReader(rest), in))
	return index, link, err
}

func (x *Index) parseExtensions(in io.Reader) (link []byte, err error) {
	for {
		var header [8]byte
		if _, err := io.ReadFull(in, header[:]); errors.Is(err, io.EOF) {
			return link, nil
		} else if err != nil {
			return nil, errors.Join(ErrBadIndex, err)
		}
		name, size := string(header[:4]), int64(binary.BigEndian.Uint32(header[4:]))
		var body bytes.Buffer
		w := io.Discard
		if name == "REUC" || name == "link" {
			w = &body
		}
		if _, err := io.CopyN(w, in, size); err != nil {
			return nil, errors.Join(ErrBadIndex, err)
		}
		switch {
		case name == "REUC":
			x.Undo = body.Bytes()
		case name == "link":
			link = body.Bytes()
		case name != "sdir" && (name[0] < 'A' || name[0] > 'Z'): // only capitalised extensions are optional
			return nil, fmt.Errorf("%w: unknown extension %q", ErrBadIndex, name)
		}
	}
}

// parse replaces the record by the next one, and returns its length. That is 0 if data does not hold a whole one.
func (r *IndexRecord) parse(f Format, version uint32, data []byte) int {
	idEnd := statBytes + f.Size()
	at := idEnd + 2
	if len(data) < at+2 {
		return 0
	}
	be := binary.BigEndian
	bits, more := be.Uint16(data[idEnd:]), uint16(0)
	if bits&bitExtended != 0 {
		more, at = be.Uint16(data[at:]), at+2
	}
	shared := 0
	if version == 4 {
		strip, n := offsetVarint(data[at:])
		if n == 0 || strip > len(r.Path) && len(r.Path) > 0 {
			return 0
		}
		shared, at = max(0, len(r.Path)-strip), at+n
	}
	length := bytes.IndexByte(data[at:], 0)
	end := at + length + 1
	if version < 4 {
		end = (end + 7) &^ 7
	}
	if length < 0 || end > len(data) {
		return 0
	}
	words := (*[statBytes]byte)(data)
	word := func(i int) uint32 { return be.Uint32(words[4*i:]) }
	r.Stat = Stat{word(0), word(1), word(2), word(3), word(4), word(5), word(7), word(8), word(9)}
	r.ID, r.Mode = data[statBytes:idEnd], Mode(word(6))
	if version == 4 {
		r.Path = append(r.Path[:shared], data[at:at+length]...)
	} else {
		r.Path = data[at : at+length]
	}
	r.Stage = uint8(bits >> 12 & 3)
	r.Flags = flagIf(bits&bitAssumeValid != 0, AssumeUnchanged) |
		flagIf(more&bitSkipWorktree != 0, SkipWorktree) | flagIf(more&bitIntentToAdd != 0, IntentToAdd)
	return end
}
