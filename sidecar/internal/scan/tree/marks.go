package tree

import "strings"

// Ask says what to do at a path, besides looking at its status and those of the directories on the way to it.
type Ask uint8

// What can be asked, in any combination.
const (
	// Touch counts a touch on a file.
	Touch Ask = 1 << iota
	// List lists a directory, and looks at each of its entries.
	List
	// Deep lists a directory and all those beneath it.
	Deep
)

// Marks is what to do at one path and at those beneath it. The zero value is ready, and nil asks nothing.
type Marks struct {
	ask      Ask
	children map[string]*Marks
}

// Add marks a relative path, which is empty for the top.
func (m *Marks) Add(rel string, ask Ask) {
	for rel != "" {
		var name string
		name, rel, _ = strings.Cut(rel, "/")
		if m.children[name] == nil {
			if m.children == nil {
				m.children = map[string]*Marks{}
			}
			m.children[name] = &Marks{}
		}
		m = m.children[name]
	}
	m.ask |= ask
}

func (m *Marks) asks(what Ask) bool { return m != nil && m.ask&what != 0 }

func (m *Marks) child(name string) *Marks {
	if m == nil {
		return nil
	}
	return m.children[name]
}
