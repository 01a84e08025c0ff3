package session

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

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/agent"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/scan/cachework"
	"github.com/tuck/tuck/sidecar/internal/scan/tree"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// keptPaths are the paths that are saved although what lies around them is not: the work in caches and, if home is not
// saved, this workspace's conversations. It is safe for concurrent use.
type keptPaths struct {
	options Options
	state   *journal.State
	// finder is used under the disk's lock.
	finder cachework.Finder

	mu     sync.Mutex
	record keptRecord
	// conversations are those of the record's that may be saved now.
	conversations []string
}

// keptRecord outlasts the process. Its paths are absolute, and AsOf is when the work in caches was last looked for.
type keptRecord struct {
	InCaches      []api.Path `json:"in_caches,omitempty"`
	AsOf          int64      `json:"as_of,omitempty"`
	Conversations []api.Path `json:"conversations,omitempty"`
}

func loadKept(o Options, state *journal.State) (*keptPaths, error) {
	k := &keptPaths{options: o, state: state}
	_, err := state.Get(o.key(keptKey), &k.record)
	k.addConversations(nil)
	return k, err
}

// change edits the record. If that cannot be stored, the next final save finds most of it again.
func (k *keptPaths) change(edit func(*keptRecord)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	before := k.record
	if edit(&k.record); !reflect.DeepEqual(before, k.record) {
		_ = k.state.Put(k.options.key(keptKey), k.record)
	}
}

// savedArchives returns the agents' directories from which conversations are saved one by one. With a store on this
// machine they would be no safer there, and a restore could put older ones in their place.
func (o Options) savedArchives() []agent.Archive {
	if o.Home != "" || o.LocalStore {
		return nil
	}
	return o.Archives
}

// addConversations adds absolute paths to the record's, and works out which may be saved.
func (k *keptPaths) addConversations(added []string) {
	const most = 2000 // the oldest go first
	o := k.options
	k.change(func(r *keptRecord) {
		for _, path := range added {
			if !slices.Contains(r.Conversations, api.Path(path)) {
				r.Conversations = append(slices.Clip(r.Conversations), api.Path(path))
			}
		}
		r.Conversations, k.conversations = r.Conversations[max(0, len(r.Conversations)-most):], nil
		for _, path := range r.Conversations {
			inHome, _ := tree.Beneath(string(path), os.Getenv("HOME"))
			allowed := slices.ContainsFunc(o.savedArchives(), func(a agent.Archive) bool {
				rel, inside := tree.Beneath(string(path), a.Dir)
				return inside && a.Holds(rel, o.Workspace)
			})
			if allowed && !o.Rules.Excluded(exclude.Place{Path: inHome, InHome: true}) {
				k.conversations = append(k.conversations, string(path))
			}
		}
	})
}

func (k *keptPaths) searchArchives(search func(agent.Archive) []string) {
	var paths []string
	for _, archive := range k.options.savedArchives() {
		for _, rel := range search(archive) {
			paths = append(paths, archive.Dir+"/"+rel)
		}
	}
	k.addConversations(paths)
}

// findConversations adds those that the agents have filed under the workspace, whether or not a hook has named them.
func (k *keptPaths) findConversations(thorough bool) {
	k.searchArchives(func(a agent.Archive) []string { return a.Find(k.options.Workspace, thorough) })
}

// KeepConversation has the conversation in a transcript saved from now on. It reports false, and saves nothing, if the
// agent works in a directory that belongs to another project. The directory may be empty.
func (s *Session) KeepConversation(transcript, dir string) bool {
	workspace := s.options.Workspace
	if real, err := filepath.EvalSymlinks(dir); dir != "" && err == nil {
		gitDir, _ := gitops.GitDirOf(real)
		if !tree.Within(real, workspace) && !tree.Within(workspace, real) && !tree.Within(gitDir, workspace) {
			return false
		}
	}
	transcript = filepath.Clean(strings.TrimPrefix(transcript, "file://"))
	if filepath.IsAbs(transcript) {
		s.kept.searchArchives(func(a agent.Archive) []string { return a.With(paths.FollowLinks(transcript)) })
	}
	return true
}

// findInCaches searches the caches for work.
func (k *keptPaths) findInCaches(ctx context.Context, caches []string) error {
	k.mu.Lock()
	known := cachework.Known{Paths: api.Strings(k.record.InCaches), AsOf: k.record.AsOf}
	k.mu.Unlock()
	began := time.Now().UnixNano()
	found, err := k.finder.Find(ctx, caches, known)
	if err == nil && len(found)+len(known.Paths) > 0 {
		k.change(func(r *keptRecord) { r.InCaches, r.AsOf = api.Paths(found), began })
	}
	return err
}

// restored takes over what a snapshot kept in the roots of some parts, once those are on the disk.
func (k *keptPaths) restored(m *snapshot.Manifest, parts []string) {
	var inCaches, conversations []string
	for _, at := range m.Kept {
		if !slices.ContainsFunc(m.PartsIn(at.Root), func(key string) bool { return slices.Contains(parts, key) }) {
			continue
		}
		if path := k.options.places().Path(m, at); m.Roots[at.Root].Kind == snapshot.Conversations {
			conversations = append(conversations, path)
		} else if path != "" {
			inCaches = append(inCaches, path)
		}
	}
	k.addConversations(conversations)
	if len(inCaches) > 0 {
		k.change(func(r *keptRecord) {
			r.InCaches, r.AsOf = slices.Compact(slices.Sorted(slices.Values(append(api.Paths(inCaches), r.InCaches...)))), time.Now().UnixNano()
		})
	}
}

// paths returns all that is kept, and a root for each agent that has a conversation among that.
func (k *keptPaths) paths() (paths []string, roots []snapshot.Root) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, a := range k.options.savedArchives() {
		if slices.ContainsFunc(k.conversations, func(path string) bool { return tree.Within(path, a.Dir) }) {
			roots = append(roots, snapshot.Root{Kind: snapshot.Conversations, Path: api.Path(a.Dir), Agent: a.Agent})
		}
	}
	return append(api.Strings(k.record.InCaches), k.conversations...), roots
}

// locate is as in [layout.Settings].
func (k *keptPaths) locate(gitDirs []string) (*exclude.Rules, []snapshot.Root) {
	paths, roots := k.paths()
	return k.options.locateRules(gitDirs, paths), roots
}

// locateRules returns the rules as this machine's links now place them. The user's own home counts even when it is not
// saved, since a link in it can lead into a root that is.
func (o Options) locateRules(gitDirs, kept []string) *exclude.Rules {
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
