package capture

import (
	"bytes"
	"sync"

	"github.com/tuck/tuck/gitops"
)

// recent remembers the last content of the paths that changed lately. Work tends to return to them, and with the
// earlier version at hand a delta takes no git process, which is most of what a small checkpoint would cost.
type recent struct {
	mu       sync.Mutex
	versions map[string]recentVersion
	size     int
}

type recentVersion struct {
	id     gitops.ID
	data   []byte
	weight int64
}

const (
	recentRoom    = 4 << 20
	largestRecent = 1 << 20
)

func (r *recent) get(key string) recentVersion {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.versions[key]
}

func (r *recent) put(key string, v recentVersion) {
	const overhead = 200
	if len(v.data) > largestRecent {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if old, found := r.versions[key]; found {
		r.size -= len(old.data) + overhead
	}
	r.size += len(v.data) + overhead
	if r.size > recentRoom || r.versions == nil {
		r.versions, r.size = map[string]recentVersion{}, len(v.data)+overhead
	}
	v.data = bytes.Clone(v.data)
	r.versions[key] = v
}
