package overlay

import "github.com/tuck/tuck/overlay/procfs"

// No request tells the server that a file is mapped, and with passthrough none that a mapping has ended. So it looks in
// /proc. A lease on the file would say the same, but would fail another process's non-blocking open.

// followMappings finds out which of the files being written are mapped, and lets go of those that have neither a
// writer nor a mapping left.
func (s *server) followMappings() {
	s.searching.Lock()
	defer s.searching.Unlock()
	v, t := s.view, s.view.nodes
	before := t.mappableFiles()
	if len(before) == 0 {
		return
	}
	found, complete := mappedFiles()
	t.mu.Lock()
	defer t.mu.Unlock()
	for n, was := range before {
		u := n.use
		if _, written := t.written[n]; !written || u != was.use {
			continue
		}
		// A mapping keeps the kernel from forgetting the node.
		mapped := n.lookups > 0 && (!complete || found[inode{s.device, v.number(n.inode)}] || found[n.inode])
		if u.mapped && !mapped {
			v.audience.markAll(t.pathsLocked(n))
		}
		u.mapped = mapped
		// A file that was open at any time during the search may have been mapped behind it.
		if !mapped && was.closed && u.opens == was.opens {
			v.finishWriting(n)
			t.dropUse(n)
		}
	}
}

// A sighting is the state of a file before a search for mappings.
type sighting struct {
	use    *use
	opens  int
	closed bool
}

func (t *table) mappableFiles() map[*node]sighting {
	t.mu.Lock()
	defer t.mu.Unlock()
	files := map[*node]sighting{}
	for n := range t.written {
		if u := n.use; u.mappedBeneath || u.mapped || u.mappable() {
			files[n] = sighting{use: u, opens: u.opens, closed: u.writers == 0}
		}
	}
	return files
}

// anyJustClosed says whether a file is listed only because no search has been made since its last writer went.
func (t *table) anyJustClosed() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for n := range t.written {
		if n.use.writers == 0 && !n.use.mapped {
			return true
		}
	}
	return false
}

// mappedFiles counts a read-only mapping too, since its process may make it writable without a word.
func mappedFiles() (found map[inode]bool, complete bool) {
	found = map[inode]bool{}
	var reader procfs.Reader
	for pid, err := range processes(0) {
		if err != nil {
			return found, false
		}
		mappings, _ := reader.SharedMappings(procfs.Dir(pid))
		for _, m := range mappings {
			found[inode{device: m.Device, number: m.Inode}] = true
		}
	}
	return found, true
}
