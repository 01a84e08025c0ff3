package content

import (
	"bytes"
	"encoding/json"
	"strings"
	"unique"

	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Attributes are a file's extended attributes in the user namespace. Values that hold the same attributes are equal.
type Attributes struct{ encoded unique.Handle[string] }

// ReadAttributes returns none for a file that has gone or cannot be read, which the reading of its content reports.
func ReadAttributes(path string) Attributes {
	const most = 64 << 10 // the kernel's limit for a list, and for a value
	if size, err := unix.Llistxattr(path, nil); err != nil || size == 0 {
		return Attributes{}
	}
	buffer, all := make([]byte, most), map[api.Path][]byte{}
	size, _ := unix.Llistxattr(path, buffer)
	for name := range strings.SplitSeq(string(buffer[:max(0, size)]), "\x00") {
		if !strings.HasPrefix(name, snapshot.AttributePrefix) {
			continue
		}
		if size, err := unix.Lgetxattr(path, name, buffer); err == nil {
			all[api.Path(name)] = bytes.Clone(buffer[:size])
		}
	}
	if len(all) == 0 {
		return Attributes{}
	}
	data, _ := json.Marshal(all) // it has no value that JSON cannot hold
	return Attributes{unique.Make(string(data))}
}

// Map returns the values by name, or nil.
func (a Attributes) Map() (all map[api.Path][]byte) {
	if a != (Attributes{}) {
		_ = json.Unmarshal([]byte(a.encoded.Value()), &all) // ReadAttributes wrote it
	}
	return all
}
