package rewind

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"

	"github.com/tuck/tuck/sidecar/internal/save/database"
	"github.com/tuck/tuck/sidecar/internal/scan/writers"
)

// wholeOf returns what a path only works as a piece of, or "": the outermost directory such as a server's data, or
// else a SQLite database.
func (p *planner) wholeOf(path string) (whole string) {
	for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
		if p.wholeDirs[dir] {
			whole = dir
		}
	}
	if main := cmp.Or(database.Of(path), path); whole == "" && isDatabase(main) {
		return main
	}
	return whole
}

// keepWholes takes out of the plan all that only works whole, and cannot go back whole: a piece of it is kept, or a
// process has one open, and would go on writing to a file that no longer has a name.
func (p *planner) keepWholes(openFiles func() []writers.File) {
	wholes, changing := map[string]string{}, map[string]bool{}
	for _, c := range p.changes {
		if c.git {
			continue
		}
		if whole := p.wholeOf(c.Path); whole != "" {
			wholes[c.Path], changing[whole] = whole, true
		}
	}
	if len(changing) == 0 {
		return
	}
	stays := map[string]string{}
	for path := range p.kept {
		if whole := p.wholeOf(path); changing[whole] {
			stays[whole] = "it only works whole, and a part of it cannot go back"
		}
	}
	for _, file := range openFiles() {
		if whole := p.wholeOf(file.Path); changing[whole] {
			stays[whole] = reasonInUse
		}
	}
	p.changes = slices.DeleteFunc(p.changes, func(c change) bool { return stays[wholes[c.Path]]+stays[c.Path] != "" })
	maps.Copy(p.kept, stays)
}
