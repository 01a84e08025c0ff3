// Package kept tracks the paths that are saved although what lies around them is not: the work inside caches and, when home
// is not saved, the workspace's conversations.
package kept

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/agent"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/scan/cachework"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// Options says where kept paths may be. Its paths are absolute.
type Options struct {
	// Places has the agents' directories, from which conversations are saved one by one unless LocalStore is set. In a store on
	// this machine they would be no safer, and a restore could put older ones in their place.
	mirror.Places
	LocalStore bool
	Rules      *exclude.Rules
	// Key is that of the record in State.
	State *journal.State
	Key   string
}

// Paths are one workspace's kept paths. It is safe for concurrent use, but for ObserveCaches and FindInCaches.
type Paths struct {
	options Options
	finder  cachework.Finder

	mu     sync.Mutex
	record record
	// conversations are those of the record's that may be saved now.
	conversations []string
}

// record outlasts the process. Its paths are absolute, and AsOf is when the work in caches was last looked for.
type record struct {
	InCaches      []api.Path `json:"in_caches,omitempty"`
	AsOf          int64      `json:"as_of,omitempty"`
	Conversations []api.Path `json:"conversations,omitempty"`
}

// Load reads the record of the kept paths.
func Load(o Options) (*Paths, error) {
	k := &Paths{options: o}
	_, err := o.State.Get(o.Key, &k.record)
	k.addConversations(nil)
	return k, err
}

// change edits the record. If that cannot be stored, the next final save finds most of it again.
func (k *Paths) change(edit func(*record)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	before := k.record
	if edit(&k.record); !reflect.DeepEqual(before, k.record) {
		_ = k.options.State.Put(k.options.Key, k.record)
	}
}

func (o Options) savedArchives() []agent.Archive {
	if o.Home != "" || o.LocalStore {
		return nil
	}
	return o.Archives
}

// addConversations adds absolute paths to the record's, and works out which may be saved.
func (k *Paths) addConversations(added []string) {
	const most = 2000 // the oldest go first
	o := k.options
	k.change(func(r *record) {
		for _, path := range added {
			if !slices.Contains(r.Conversations, api.Path(path)) {
				r.Conversations = append(slices.Clip(r.Conversations), api.Path(path))
			}
		}
		r.Conversations, k.conversations = r.Conversations[max(0, len(r.Conversations)-most):], nil
		for _, path := range r.Conversations {
			inHome, _ := paths.Beneath(string(path), os.Getenv("HOME"))
			allowed := slices.ContainsFunc(o.savedArchives(), func(a agent.Archive) bool {
				rel, inside := paths.Beneath(string(path), a.Dir)
				return inside && a.Holds(rel, o.Workspace)
			})
			if allowed && !o.Rules.Excluded(exclude.Place{Path: inHome, InHome: true}) {
				k.conversations = append(k.conversations, string(path))
			}
		}
	})
}

func (k *Paths) searchArchives(search func(agent.Archive) []string) {
	var found []string
	for _, archive := range k.options.savedArchives() {
		for _, rel := range search(archive) {
			found = append(found, archive.Dir+"/"+rel)
		}
	}
	k.addConversations(found)
}

// FindConversations adds those that the agents have filed under the workspace, whether or not a hook has named them.
func (k *Paths) FindConversations(thorough bool) {
	k.searchArchives(func(a agent.Archive) []string { return a.Find(k.options.Workspace, thorough) })
}

// KeepConversation has the conversation in a transcript saved from now on. It reports false, and saves nothing, if the
// agent works in a directory that belongs to another project. The directory may be empty.
func (k *Paths) KeepConversation(transcript, dir string) bool {
	if !agent.WorksOn(dir, k.options.Workspace) {
		return false
	}
	transcript = filepath.Clean(strings.TrimPrefix(transcript, "file://"))
	if filepath.IsAbs(transcript) {
		k.searchArchives(func(a agent.Archive) []string { return a.With(paths.FollowLinks(transcript)) })
	}
	return true
}

// ObserveCaches notes which caches there are now, so that a later search can tell an install from an edit.
func (k *Paths) ObserveCaches(caches []string) { k.finder.Observe(caches) }

// FindInCaches searches the caches for work.
func (k *Paths) FindInCaches(ctx context.Context, caches []string) error {
	k.mu.Lock()
	known := cachework.Known{Paths: api.Strings(k.record.InCaches), AsOf: k.record.AsOf}
	k.mu.Unlock()
	began := time.Now().UnixNano()
	found, err := k.finder.Find(ctx, caches, known)
	if err == nil && len(found)+len(known.Paths) > 0 {
		k.change(func(r *record) { r.InCaches, r.AsOf = api.Paths(found), began })
	}
	return err
}

// Restored takes over what a snapshot kept in the roots of some parts, once those are on the disk.
func (k *Paths) Restored(m *snapshot.Manifest, parts []string) {
	var inCaches, conversations []string
	for _, at := range m.Kept {
		if !slices.ContainsFunc(m.PartsIn(at.Root), func(key string) bool { return slices.Contains(parts, key) }) {
			continue
		}
		if path := k.options.Path(m, at); m.Roots[at.Root].Kind == snapshot.Conversations {
			conversations = append(conversations, path)
		} else if path != "" {
			inCaches = append(inCaches, path)
		}
	}
	k.addConversations(conversations)
	if len(inCaches) > 0 {
		k.change(func(r *record) {
			r.InCaches, r.AsOf = slices.Compact(slices.Sorted(slices.Values(append(api.Paths(inCaches), r.InCaches...)))), time.Now().UnixNano()
		})
	}
}

// list returns all that is kept, and a root for each agent that has a conversation among that.
func (k *Paths) list() (kept []string, roots []snapshot.Root) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, a := range k.options.savedArchives() {
		if slices.ContainsFunc(k.conversations, func(path string) bool { return paths.Within(path, a.Dir) }) {
			roots = append(roots, snapshot.Root{Kind: snapshot.Conversations, Path: api.Path(a.Dir), Agent: a.Agent})
		}
	}
	return append(api.Strings(k.record.InCaches), k.conversations...), roots
}

// Locate returns the rules as they apply now, and the roots that the conversations add.
func (k *Paths) Locate(gitDirs []string) (*exclude.Rules, []snapshot.Root) {
	kept, roots := k.list()
	return k.options.Locate(gitDirs, kept), roots
}

// Locate returns the rules as this machine's links now place them. The user's own home counts even when it is not
// saved, since a link in it can lead into a root that is.
func (o Options) Locate(gitDirs, kept []string) *exclude.Rules {
	return o.Rules.Locate(exclude.Machine{
		Homes: []string{o.Home, os.Getenv("HOME")}, Workspace: o.Workspace, GitDirs: gitDirs, Kept: kept,
		ReadDir: os.ReadDir, Readlink: os.Readlink, ReadFile: readSettings,
	})
}

// readSettings reads a small file, and does not wait on a pipe.
func readSettings(path string) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(file, 1<<20))
}
