package archive

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path"
	"path/filepath"
)

type kind byte

const (
	directory kind = 'd'
	file      kind = 'f'
	// extent is a part of a file that is larger than extentSize.
	extent   kind = 'x'
	symlink  kind = 's'
	hardLink kind = 'h'
	pipe     kind = 'p'
)

const (
	extentSize = 2 << 20
	// entryWeight is added to each record's length. It stands for the work and the space of making an entry.
	entryWeight = 2 << 10
	// A piece weighs from minWeight to maxWeight, and meanWeight more than the least on average.
	minWeight, meanWeight, maxWeight = 2 << 20, 2 << 20, 6 << 20
)

// record is an entry of the directory, or an extent of one. In a piece it is a header, the path and the data.
type record struct {
	kind kind
	// path is relative to the directory, which is itself ".".
	path          string
	mode          uint32
	mtime, offset int64
	// data is a file's content, a symbolic link's target, or the first path of a file that has several.
	data []byte
}

// A header is the kind, the mode, the time, the offset, and the lengths of the path and the data.
const headerSize = 1 + 2 + 8 + 8 + 2 + 4

func weigh(path string, dataSize int64) int64 { return entryWeight + int64(len(path)) + dataSize }

// appendHeader appends all of a record but its data, which has the given size.
func (r record) appendHeader(to []byte, dataSize int) []byte {
	le := binary.LittleEndian
	to = le.AppendUint16(append(to, byte(r.kind)), uint16(r.mode))
	to = le.AppendUint64(le.AppendUint64(to, uint64(r.mtime)), uint64(r.offset))
	to = le.AppendUint32(le.AppendUint16(to, uint16(len(r.path))), uint32(dataSize))
	return append(to, r.path...)
}

var errCutShort = errors.New("a record is cut short")

// nextRecord reads the first record of a piece.
func nextRecord(from []byte) (r record, rest []byte, err error) {
	if len(from) < headerSize {
		return r, nil, errCutShort
	}
	le := binary.LittleEndian
	r = record{kind: kind(from[0]), mode: uint32(le.Uint16(from[1:])) & 0o7777, mtime: int64(le.Uint64(from[3:])), offset: int64(le.Uint64(from[11:]))}
	pathSize, dataSize, rest := int64(le.Uint16(from[19:])), int64(le.Uint32(from[21:])), from[headerSize:]
	if int64(len(rest)) < pathSize+dataSize {
		return r, nil, errCutShort
	}
	r.path, r.data = string(rest[:pathSize]), rest[pathSize:pathSize+dataSize]
	if !inside(r.path) || r.kind == hardLink && !inside(string(r.data)) {
		return r, nil, fmt.Errorf("the path %.200q leads out of the directory", r.path)
	}
	return r, rest[pathSize+dataSize:], nil
}

func inside(rel string) bool { return filepath.IsLocal(rel) && path.Clean(rel) == rel }
