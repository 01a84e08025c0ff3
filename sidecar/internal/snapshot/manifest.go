// Package snapshot is the stored format, and the order in which it is written and deleted.
//
// A head lists snapshots, a snapshot's manifest lists payloads, and a payload holds Git bundles. Nothing is named
// before it is stored, and nothing is deleted while a head names it. An object is deleted only if it was listed before
// a successful swap of the head that does not name it: any other writer that could still name it must then fail its
// own swap. What is read from the store is untrusted, and is checked before it is returned.
package snapshot

import (
	"path"
	"slices"
	"strings"
	"time"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
)

// Manifest describes a snapshot.
type Manifest struct {
	ID     string    `json:"snapshot"`
	Time   time.Time `json:"time"`
	Writer string    `json:"writer"`
	// Key identifies the key that the payloads are encrypted to.
	Key string `json:"key,omitempty"`
	Content
	// Payloads are in the order in which they apply.
	Payloads []Payload `json:"payloads"`
	// Transcript is where the agent runtime said that the chat is.
	Transcript string `json:"transcript,omitempty"`
	// Conversation is the id of the agent that registered it.
	Conversation string `json:"conversation,omitempty"`
	// Running is what was last seen to run in the workspace.
	Running []api.Job `json:"running,omitempty"`
	// User is who saved it. Older manifests do not say.
	User string `json:"user,omitempty"`
}

// Content is what a capture found. Two captures of one state give equal contents.
type Content struct {
	Complete      bool `json:"complete"`
	RecoveryPoint bool `json:"recovery_point"`
	Files         int  `json:"files"`
	// Roots start with the workspace.
	Roots        []Root       `json:"roots"`
	Repositories []Repository `json:"repositories"`
	Skipped      api.Skipped  `json:"skipped"`
	// Itemized means that something was left out, and that the notes name all of it. Older manifests do not say so.
	Itemized bool `json:"itemized,omitempty"`
	// Kept are the paths that are saved although what lies around them is not: work in caches, and conversations.
	Kept []Location `json:"kept,omitempty"`
}

// RootKind is the part that a root plays.
type RootKind string

// The kinds of root.
const (
	Workspace RootKind = "workspace"
	Home      RootKind = "home"
	Extra     RootKind = "extra"
	// Conversations is a coding agent's directory, of which only this workspace's conversations are saved.
	Conversations RootKind = "conversations"
)

// Root is a directory that is saved.
type Root struct {
	Kind RootKind `json:"kind"`
	Path api.Path `json:"path"`
	// Beside marks an extra root that no setting names: a worktree in the same directory as the workspace.
	Beside bool `json:"beside,omitempty"`
	// Agent names the agent whose conversations these are.
	Agent string `json:"agent,omitempty"`
}

// InHome reports whether the root is the user's home, or the part of it that holds the conversations.
func (r Root) InHome() bool { return r.Kind == Home || r.Kind == Conversations }

// Name returns how reports name a path in the root.
func (r Root) Name(rel string) api.Path {
	switch r.Kind {
	case Workspace:
		return api.Path(path.Join(".", rel))
	case Home:
		return api.Path("~/" + rel)
	default:
		return api.Path(path.Join(string(r.Path), rel))
	}
}

// Location is a path beneath one of a manifest's roots. The root itself has the empty path.
type Location struct {
	Root int      `json:"root"`
	Path api.Path `json:"path"`
}

// Repository is one store of objects: a Git repository with its worktrees, or a root that is not one.
type Repository struct {
	Key    string        `json:"key"`
	Format gitops.Format `json:"format"`
	// State is the commit whose tree holds the parts, each under its key.
	State gitops.ID `json:"state"`
	Parts []Part    `json:"parts"`
	// Remotes start with the one that the prerequisites are on.
	Remotes []Remote `json:"remotes,omitempty"`
	// Shallow are the commits at which the history is cut off, and Depth is how deep a fetch must go to reach them.
	Shallow []gitops.ID `json:"shallow,omitempty"`
	Depth   int         `json:"depth,omitempty"`
	// Truncated means that the indexes, and maybe the newest commits, were too large to save. Each HEAD is the last
	// commit that was.
	Truncated bool `json:"truncated,omitempty"`
}

// Remote is one of a repository's remotes, without its secrets.
type Remote struct {
	Name api.Path `json:"name"`
	URL  api.Path `json:"url"`
	// Resolved is what insteadOf rules and links made of URL, for a machine that lacks them.
	Resolved api.Path `json:"resolved,omitempty"`
	Filter   string   `json:"filter,omitempty"`
	LFSURL   api.Path `json:"lfs_url,omitempty"`
	// Branch and Tip are the default branch as last seen.
	Branch api.Path  `json:"branch,omitempty"`
	Tip    gitops.ID `json:"tip,omitempty"`
}

// Git returns the remote as gitops takes it.
func (r Remote) Git() gitops.Remote {
	return gitops.Remote{Name: string(r.Name), URL: string(r.URL), Filter: r.Filter}
}

// PartKind is what a part's directory is.
type PartKind string

// The kinds of part.
const (
	// Worktree is a directory of files, in a repository or not.
	Worktree PartKind = "worktree"
	// CommonDir is a main Git directory, which holds the objects.
	CommonDir PartKind = "common_dir"
	// LinkedDir is the Git directory of a linked worktree.
	LinkedDir PartKind = "linked_dir"
)

// Part is a directory, less the parts inside it.
type Part struct {
	Key  string   `json:"key"`
	Kind PartKind `json:"kind"`
	At   Location `json:"at"`
	// Mode is the directory's own. Umask gives the modes of what has no note of one.
	Mode  uint32 `json:"mode"`
	Umask uint32 `json:"umask"`
	// Entries and Bytes are the number and size of the files, links and directories.
	Entries int64 `json:"entries"`
	Bytes   int64 `json:"bytes"`

	// Commit is a worktree's files as a commit on top of HEAD, or a Git directory's HEAD.
	Commit gitops.ID `json:"commit,omitempty"`
	// GitDir is the key of a worktree's Git directory.
	GitDir string `json:"git_dir,omitempty"`

	Branch       api.Path `json:"branch,omitempty"`
	Operation    string   `json:"operation,omitempty"`
	IndexVersion uint32   `json:"index_version,omitempty"`
	// Bare means that the index is not compared with HEAD.
	Bare bool `json:"bare,omitempty"`
	// Rehomed means that the Git directory lay outside every root, and At is its new place. A linked worktree's Git
	// directory and its common directory then have the same place, and are merged.
	Rehomed bool `json:"rehomed,omitempty"`
}

// Payload is one stored object that holds bundles, end to end.
type Payload struct {
	ID string `json:"payload"`
	// Size and SHA256 are of the stored bytes.
	Size    int64    `json:"size"`
	SHA256  string   `json:"sha256"`
	Bundles []Bundle `json:"bundles"`
	// Estimate is what the capture that wrote it expected a whole snapshot to take.
	Estimate int64 `json:"estimate"`
	// Piece means that it holds only blobs, and needs no other payload.
	Piece bool `json:"piece,omitempty"`
}

// Bundle is one repository's share of a payload.
type Bundle struct {
	Repository string `json:"repository"`
	Size       int64  `json:"size"`
	// Commits are the state commit, then the worktree commits.
	Commits []gitops.ID `json:"commits"`
	// Prerequisites are commits on the remote that no earlier bundle required.
	Prerequisites []gitops.ID `json:"prerequisites,omitempty"`
}

// Bundles returns a repository's bundles in a chain of payloads.
func Bundles(chain []Payload, repository string) []Bundle {
	var bundles []Bundle
	for _, payload := range chain {
		for _, bundle := range payload.Bundles {
			if bundle.Repository == repository {
				bundles = append(bundles, bundle)
			}
		}
	}
	return bundles
}

// Prerequisites returns the commits that a repository's remote must hold for a chain to apply.
func Prerequisites(chain []Payload, repository string) []gitops.ID {
	var ids []gitops.ID
	for _, bundle := range Bundles(chain, repository) {
		ids = append(ids, bundle.Prerequisites...)
	}
	return gitops.Distinct(ids)
}

// StoredBytes returns the size of a chain.
func StoredBytes(chain []Payload) (total int64) {
	for _, payload := range chain {
		total += payload.Size
	}
	return total
}

// Part returns the part with a key, or the zero Part.
func (r *Repository) Part(key string) Part {
	if i := slices.IndexFunc(r.Parts, func(p Part) bool { return p.Key == key }); i >= 0 {
		return r.Parts[i]
	}
	return Part{}
}

// Top returns the workspace's own repository and worktree, which every checked manifest has.
func (c *Content) Top() (*Repository, Part) {
	for i := range c.Repositories {
		for _, part := range c.Repositories[i].Parts {
			if part.Kind == Worktree && part.At == (Location{}) {
				return &c.Repositories[i], part
			}
		}
	}
	return nil, Part{}
}

// PartsIn returns the keys of the parts in a root.
func (c *Content) PartsIn(root int) (keys []string) {
	for _, r := range c.Repositories {
		for _, p := range r.Parts {
			if p.At.Root == root {
				keys = append(keys, p.Key)
			}
		}
	}
	return keys
}

// Covers reports whether saving this root saves what another did, in the same or an earlier snapshot of the session.
func (r Root) Covers(other Root) bool {
	return r.Kind == Home && other.InHome() || r.Kind == other.Kind && r.Agent == other.Agent && (r.Kind != Extra || r.Path == other.Path)
}

// Name returns how reports name a location.
func (c *Content) Name(at Location) api.Path { return c.Roots[at.Root].Name(string(at.Path)) }

// Summary describes the snapshot. Whether it is released or on a side line is for the head to say.
func (m *Manifest) Summary() api.Snapshot {
	repository, top := m.Top()
	git := repository.Part(top.GitDir)
	return api.Snapshot{
		ID: m.ID, Time: m.Time, Complete: m.Complete, RecoveryPoint: m.RecoveryPoint, Files: m.Files,
		Commit: git.Commit.String(), Branch: shortBranch(git.Branch), Operation: git.Operation,
		Home:        slices.ContainsFunc(m.Roots, func(r Root) bool { return r.Kind == Home }),
		StoredBytes: StoredBytes(m.Payloads),
	}
}

func shortBranch(ref api.Path) api.Path {
	return api.Path(strings.TrimPrefix(string(ref), "refs/heads/"))
}

// Show describes the snapshot in full.
func (m *Manifest) Show() api.Shown {
	shown := api.Shown{Snapshot: m.Summary(), Repositories: []api.Repository{}, Skipped: m.Skipped}
	for _, repository := range m.Repositories {
		for _, part := range repository.Parts {
			if part.GitDir == "" {
				continue
			}
			git := repository.Part(part.GitDir)
			entry := api.Repository{
				Path: m.Name(part.At), Commit: git.Commit.String(), Branch: shortBranch(git.Branch),
				Worktree: part.Commit.String(), Prerequisites: []string{},
			}
			if len(repository.Remotes) > 0 {
				entry.Remote = repository.Remotes[0].URL
			}
			for _, id := range Prerequisites(m.Payloads, repository.Key) {
				entry.Prerequisites = append(entry.Prerequisites, id.String())
			}
			shown.Repositories = append(shown.Repositories, entry)
		}
	}
	return shown
}
