// Package api holds the types that tuck prints as JSON and sends over its socket.
//
// Fields are only ever added. A reader must ignore fields and codes that it does not know.
package api

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Path is a file or ref name: any bytes. In JSON it is the name itself, unless the name is not UTF-8 or starts
// with a double quote; then it is a double-quoted string with backslash escapes, such as "latin\xe9".
type Path string

// MarshalText implements [encoding.TextMarshaler].
func (p Path) MarshalText() ([]byte, error) {
	if utf8.ValidString(string(p)) && !strings.HasPrefix(string(p), `"`) {
		return []byte(p), nil
	}
	return strconv.AppendQuote(nil, string(p)), nil
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (p *Path) UnmarshalText(text []byte) error {
	name := string(text)
	if strings.HasPrefix(name, `"`) {
		var err error
		if name, err = strconv.Unquote(name); err != nil {
			return fmt.Errorf("unquote path %q: %w", text, err)
		}
	}
	*p = Path(name)
	return nil
}

// Paths converts names.
func Paths(names []string) (paths []Path) {
	for _, name := range names {
		paths = append(paths, Path(name))
	}
	return paths
}

// Strings is the inverse of Paths.
func Strings(paths []Path) (names []string) {
	for _, path := range paths {
		names = append(names, string(path))
	}
	return names
}
