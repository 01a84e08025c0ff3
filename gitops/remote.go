package gitops

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Remote is a place to fetch from.
type Remote struct {
	Name, URL string
	// Resolved is what the config's insteadOf rules make of URL. It is empty if none applies.
	Resolved string
	// Filter is what a partial clone leaves on this remote.
	Filter string
}

// Remotes returns the repository's remotes. The first is the one that its history is expected on: a partial clone's
// promisor, else origin, else the first in the config.
func (r *Repo) Remotes() []Remote {
	var remotes []Remote
	for _, name := range r.subsections("remote", "url") {
		remote := Remote{Name: name}
		for _, s := range slices.Backward(r.config) { // the first URL is the one to fetch from
			if s.Key == "remote."+name+".url" {
				remote.URL = s.Value
			}
		}
		remote.Resolved = r.resolve(remote.URL)
		if remote.Resolved != "" {
			remote.Resolved = r.absolute(remote.Resolved)
		} else {
			remote.URL = r.absolute(remote.URL)
		}
		if r.Setting("remote."+name+".promisor") == "true" || r.Setting("extensions.partialclone") == name {
			remote.Filter = r.Setting("remote." + name + ".partialclonefilter")
			if remote.Filter == "" {
				remote.Filter = "blob:none"
			}
		}
		if remote.URL != "" {
			remotes = append(remotes, remote)
		}
	}
	rank := func(remote Remote) int {
		return int(flagIf[uint16](remote.Filter == "", 2) | flagIf[uint16](remote.Name != "origin", 1))
	}
	slices.SortStableFunc(remotes, func(a, b Remote) int { return rank(a) - rank(b) })
	return remotes
}

// resolve applies the insteadOf rule with the longest match, as Git does. It returns "" if there is none.
func (r *Repo) resolve(url string) (resolved string) {
	longest := 0
	for _, s := range r.config {
		rest, inSection := strings.CutPrefix(s.Key, "url.")
		base, isRule := strings.CutSuffix(rest, ".insteadof")
		if inSection && isRule && len(s.Value) > longest && strings.HasPrefix(url, s.Value) {
			resolved, longest = base+url[len(s.Value):], len(s.Value)
		}
	}
	return resolved
}

// absolute makes a URL that is a relative path mean the same from any directory.
func (r *Repo) absolute(url string) string {
	if path, local := LocalPath(url); local && !filepath.IsAbs(path) && !strings.HasPrefix(path, "~") {
		return filepath.Join(r.git().workTree, path)
	}
	return url
}

// LocalPath returns the directory that a URL names, if it names one.
func LocalPath(url string) (string, bool) {
	if path, ok := strings.CutPrefix(url, "file://"); ok {
		return path, true
	}
	return url, !strings.Contains(firstSegment(url), ":")
}

var commandURL = pattern(`(?i)^(-|ext::|ext://|fd::|fd://|[a-z+]*ssh[a-z+]*://([^/]*@)?\[?-|[^/]*@\[?-)|[\x00-\x1f]`)

// CheckURL refuses a URL that Git, or the ssh that it starts, would take for a command or an option.
func CheckURL(url string) error {
	if commandURL().MatchString(url) {
		return fmt.Errorf("remote URL %.200q would run a command", url)
	}
	return nil
}

// Time limits on a remote: for an answer, and for a transfer's silence.
const (
	askTimeout = 20 * time.Second
	fetchStall = 2 * time.Minute
)

var errSilent = errors.New("the remote does not answer")

// contact prepares a command in which "origin" is the remote.
func (s *Scratch) contact(remote Remote, args ...string) command {
	c := s.git(args...)
	c.settings = append(slices.Clone(s.access), Setting{"remote.origin.url", remote.URL})
	return c
}

// Fetch brings objects by ID, with depth commits of history, or all of it if depth is 0.
func (s *Scratch) Fetch(ctx context.Context, remote Remote, ids []ID, depth int) error {
	if err := s.fetch(ctx, remote, ids, depth); err != nil {
		return err
	}
	return s.noteFetched(ids)
}

// noteFetched gives the objects refs, which are how the next fetch tells the remote what is here.
func (s *Scratch) noteFetched(ids []ID) error {
	old, _ := os.ReadFile(filepath.Join(s.Dir, "packed-refs"))
	refs := records(string(old), "\n")
	for _, id := range ids {
		refs = append(refs, id.String()+" refs/fetched/"+id.String())
	}
	slices.Sort(refs)
	refs = slices.Compact(refs)
	if len(refs) == 0 {
		return nil
	}
	return s.write("packed-refs", strings.Join(refs, "\n")+"\n")
}

// FetchPromised brings trees and blobs that a partial clone left on its remote.
func (s *Scratch) FetchPromised(ctx context.Context, remote Remote, ids []ID) error {
	remote.Filter = "blob:none"
	return s.fetch(ctx, remote, ids, 0, Setting{"fetch.negotiationAlgorithm", "noop"})
}

func (s *Scratch) fetch(ctx context.Context, remote Remote, ids []ID, depth int, more ...Setting) error {
	if err := CheckURL(remote.URL); err != nil || len(ids) == 0 {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(fetchStall, func() { cancel(errSilent) })
	defer silence.Stop()
	c := s.contact(remote, "fetch", "--progress", "--no-tags", "--no-write-fetch-head", "--no-auto-maintenance",
		"--no-recurse-submodules", "--no-write-commit-graph", "--stdin", "origin")
	if depth > 0 {
		c.args = append(c.args, "--depth="+strconv.Itoa(depth))
	}
	// Loose objects would touch their borrowed twins, and could not be moved as packs can.
	c.settings = append(c.settings, Setting{"fetch.unpackLimit", "1"})
	if remote.Filter != "" {
		c.settings = append(c.settings, Setting{"remote.origin.promisor", "true"}, Setting{"remote.origin.partialclonefilter", remote.Filter})
	}
	c.settings = append(c.settings, more...)
	c.stdin, c.progress = strings.NewReader(idLines("", ids, "")), func() { silence.Reset(fetchStall) }
	return c.run(ctx)
}

// Held returns the objects here that the remote holds for good: its default branch, which is fetched if it has
// moved, and its tags.
func (s *Scratch) Held(ctx context.Context, remote Remote, a *Advertised) ([]ID, error) {
	ids := []ID{a.Tip}
	for _, id := range a.Tags {
		ids = append(ids, id)
	}
	held, missing, err := s.Partition(ctx, Distinct(ids))
	if err != nil || !slices.Contains(missing, a.Tip) {
		return held, err
	}
	return Distinct(held, []ID{a.Tip}), s.Fetch(ctx, remote, []ID{a.Tip}, 0)
}

// CheckRemote asks the remote of the repository at workspace. It returns its URL, which is empty if there is none.
func CheckRemote(ctx context.Context, workspace string) (url string, err error) {
	gitDir, ok := GitDirOf(workspace)
	if !ok {
		return "", nil
	}
	r, err := Open(ctx, gitDir, workspace)
	if err != nil || len(r.Remotes()) == 0 {
		return "", err
	}
	dir, err := os.MkdirTemp("", "tuck-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	s, err := NewScratch(dir, r.Format)
	if err != nil {
		return "", err
	}
	s.Authenticate(r)
	_, err = s.Ask(ctx, r.Remotes()[0])
	return r.Remotes()[0].URL, err
}
