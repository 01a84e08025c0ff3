package gitops

import (
	"encoding/binary"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// unsplit merges the shared index that link names into x.
func (x *Index) unsplit(r *Repo, link []byte) error {
	if len(link) < r.Format.Size() {
		return ErrBadIndex
	}
	id := ID(link[:r.Format.Size()])
	if strings.Trim(string(id), "\x00") == "" {
		return nil
	}
	shared, _, err := readEntries(r.Format, filepath.Join(r.GitDir, "sharedindex."+id.String()))
	if err != nil {
		return err
	}
	if shared.written == 0 {
		return fmt.Errorf("%w: its shared part is missing", ErrBadIndex)
	}
	return x.merge(shared.Entries, link[r.Format.Size():])
}

// merge applies x to the shared entries. Two bitmaps say which of those are deleted, and which are replaced by x's
// first entries; x's other entries are new.
func (x *Index) merge(shared []IndexEntry, bitmaps []byte) error {
	var deleted, replaced []int
	if len(bitmaps) > 0 {
		var ok bool
		deleted, bitmaps, ok = readBitmap(bitmaps, len(shared))
		if !ok {
			return ErrBadIndex
		}
		replaced, _, ok = readBitmap(bitmaps, len(shared))
		if !ok || len(replaced) > len(x.Entries) {
			return ErrBadIndex
		}
	}
	for i, position := range replaced {
		x.Entries[i].Path = shared[position].Path
		shared[position] = x.Entries[i]
	}
	for _, position := range deleted {
		shared[position].Path = ""
	}
	// Of two entries for one path and stage the new one comes first, and so stays.
	merged := slices.DeleteFunc(slices.Concat(x.Entries[len(replaced):], shared), func(e IndexEntry) bool { return e.Path == "" })
	slices.SortStableFunc(merged, compareIndexEntries)
	x.Entries = slices.CompactFunc(merged, func(a, b IndexEntry) bool { return compareIndexEntries(a, b) == 0 })
	return nil
}

// readBitmap returns the set bits of an EWAH bitmap, which must all be under limit.
func readBitmap(data []byte, limit int) (bits []int, rest []byte, ok bool) {
	if len(data) < 12 || int(binary.BigEndian.Uint32(data[4:])) > (len(data)-12)/8 {
		return nil, nil, false
	}
	end := 8 + 8*int(binary.BigEndian.Uint32(data[4:]))
	position, literals := 0, uint64(0)
	for chunk := range slices.Chunk(data[8:end], 8) {
		word, repeats := binary.BigEndian.Uint64(chunk), 1
		if literals > 0 {
			literals--
		} else { // a marker: a run of equal words, and the number of literal words after it
			word, repeats, literals = -(word & 1), int(uint32(word>>1)), word>>33
		}
		if repeats > limit/64+1 {
			return nil, nil, false
		}
		for i := range 64 * repeats {
			if word>>(i%64)&1 != 0 {
				if position+i >= limit {
					return nil, nil, false
				}
				bits = append(bits, position+i)
			}
		}
		position += 64 * repeats
	}
	return bits, data[end+4:], true
}
