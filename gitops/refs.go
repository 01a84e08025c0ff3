package gitops

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// Ref is a ref and its value.
type Ref struct {
	Name string
	ID   ID
}

// Tracking reports whether the ref only mirrors one of a remote's.
func (r Ref) Tracking() bool {
	return within(r.Name, "refs/remotes") || within(r.Name, "refs/prefetch")
}

// Head returns HEAD's commit, which is empty before the first one, and its branch, which is empty when detached.
func (r *Repo) Head(ctx context.Context) (commit ID, branch string, err error) {
	commit, _, branch, err = r.HeadAndTree(ctx)
	return commit, branch, err
}

// HeadAndTree also returns the commit's tree.
func (r *Repo) HeadAndTree(ctx context.Context) (commit, tree ID, branch string, err error) {
	out, err := r.git("rev-parse", "HEAD^{commit}", "HEAD^{tree}", "--symbolic-full-name", "HEAD", "--").output(ctx)
	if lines := records(out, "\n"); err == nil && len(lines) >= 3 {
		ids, err := parseIDs(lines[:2])
		if err != nil {
			return "", "", "", err
		}
		if lines[2] != "HEAD" {
			branch = lines[2]
		}
		return ids[0], ids[1], branch, nil
	}
	if !Refused(err) {
		return "", "", "", err
	}
	// HEAD is unborn only if it names a branch that does not exist.
	out, symErr := r.git("symbolic-ref", "HEAD").output(ctx)
	if symErr != nil || exitCode(r.git("rev-parse", "-q", "--verify", "HEAD").run(ctx)) != 1 {
		return "", "", "", err
	}
	return "", "", strings.TrimSuffix(out, "\n"), nil
}

// Refs returns the refs that this worktree sees, but for symbolic ones.
func (r *Repo) Refs(ctx context.Context) ([]Ref, error) {
	c := r.git("for-each-ref", "--format=%(objectname) %(refname) %(symref)")
	if r.Reftable() {
		c.args = append(c.args, "--include-root-refs") // such as CHERRY_PICK_HEAD, which is otherwise a file
	}
	out, err := c.output(ctx)
	if err != nil {
		return nil, err
	}
	return ParseRefs(out)
}

// ParseRefs reads lines of an ID and a name. It leaves out those that go on to name another ref.
func ParseRefs(text string) ([]Ref, error) {
	var refs []Ref
	for _, line := range records(text, "\n") {
		hexID, rest, _ := strings.Cut(line, " ")
		name, target, _ := strings.Cut(rest, " ")
		id, err := ParseID(hexID)
		if err != nil || name == "" || strings.ContainsRune(name, 0) {
			return nil, fmt.Errorf("malformed ref line %.120q", line)
		}
		if target == "" {
			refs = append(refs, Ref{name, id})
		}
	}
	return refs, nil
}

// EncodeRefs is the inverse of ParseRefs.
func EncodeRefs(refs []Ref) []byte {
	var data []byte
	for _, ref := range refs {
		data = fmt.Appendf(data, "%s %s\n", ref.ID, ref.Name)
	}
	return data
}

// Reflogs returns the commits in the reflogs of the given refs.
func (r *Repo) Reflogs(ctx context.Context, refs []string) ([]string, error) {
	if len(refs) == 0 {
		return nil, nil
	}
	c := r.git("rev-list", "--walk-reflogs", "--ignore-missing", "--stdin")
	c.stdin = strings.NewReader(strings.Join(refs, "\n") + "\n")
	out, err := c.output(ctx)
	return records(out, "\n"), err
}

// Need says how much a Git directory's file depends on the objects that it names.
type Need int

// The needs.
const (
	NeedsNothing Need = iota
	NeedsOptionally
	NeedsAlways
)

// NeedOf classifies a path in a Git directory. A file that Git does not define is assumed to be an operation's state.
// Refs are left to [Repo.Refs].
func NeedOf(path string) Need {
	switch firstSegment(path) {
	case "logs":
		switch {
		case path == "logs/refs/stash":
			return NeedsAlways
		case within(path, "logs/refs/remotes"), within(path, "logs/refs/prefetch"):
			return NeedsNothing
		}
		return NeedsOptionally
	case "ORIG_HEAD":
		return NeedsOptionally
	case "refs", "packed-refs", "reftable", "shallow", "FETCH_HEAD", "config", "config.worktree", "description",
		"hooks", "info", "lfs", "rr-cache", "COMMIT_EDITMSG", "gitk.cache":
		return NeedsNothing
	}
	return NeedsAlways
}

var (
	fullName = pattern(`\b[0-9a-f]{40}(?:[0-9a-f]{24})?\b`)
	// A to-do list abbreviates, and so does the "index" line of a patch, whose blobs a three-way apply needs.
	shortName = pattern(`(?m)^\s*[a-z]+(?: -[Cc])?[ \t]+([0-9a-f]{4,64})\b`)
)

// NamesIn returns the words in a Git directory's file that may name objects.
func NamesIn(path string, data []byte) []string {
	if within(path, "logs") {
		var names []string
		for line := range strings.Lines(string(data)) {
			if fields := strings.SplitN(line, " ", 3); len(fields) == 3 {
				names = append(names, fields[0], fields[1])
			}
		}
		return names
	}
	names := fullName().FindAllString(string(data), -1)
	if strings.HasPrefix(path, "rebase-") || within(path, "sequencer") {
		for _, match := range shortName().FindAllSubmatch(data, -1) {
			names = append(names, string(match[1]))
		}
	}
	return names
}

// LoggedIDs returns the objects that a reflog file names.
func LoggedIDs(log []byte) []ID {
	var ids []ID
	for _, name := range NamesIn("logs", log) {
		if id, err := ParseID(name); err == nil && strings.Trim(name, "0") != "" {
			ids = append(ids, id)
		}
	}
	return ids
}

// WithoutLogged returns a reflog file less the moves to objects that are gone. A move from one starts from nothing.
func WithoutLogged(log []byte, gone IDSet) []byte {
	var kept []byte
	for line := range strings.Lines(string(log)) {
		old, rest, _ := strings.Cut(line, " ")
		now, _, _ := strings.Cut(rest, " ")
		if id, _ := ParseID(now); gone.Has(id) {
			continue
		}
		if id, _ := ParseID(old); gone.Has(id) {
			line = strings.Repeat("0", len(old)) + line[len(old):]
		}
		kept = append(kept, line...)
	}
	return kept
}

// ToMerge returns the objects in a FETCH_HEAD file that `git merge FETCH_HEAD` would use.
func ToMerge(fetchHead []byte) []string {
	var names []string
	for line := range strings.Lines(string(fetchHead)) {
		if name, rest, _ := strings.Cut(line, "\t"); strings.HasPrefix(rest, "\t") {
			names = append(names, name)
		}
	}
	return names
}

// SetRefs gives refs their values, and deletes those whose ID is empty. Only a restore may call it.
func (r *Repo) SetRefs(ctx context.Context, refs []Ref) error {
	// Git will not delete a/b and create a/b/c in one transaction.
	deleted := slices.DeleteFunc(slices.Clone(refs), func(ref Ref) bool { return ref.ID != "" })
	if err := r.setRefs(ctx, deleted); err != nil {
		return err
	}
	return r.setRefs(ctx, slices.DeleteFunc(slices.Clone(refs), func(ref Ref) bool { return ref.ID == "" }))
}

func (r *Repo) setRefs(ctx context.Context, refs []Ref) error {
	if len(refs) == 0 {
		return nil
	}
	var script strings.Builder
	for _, ref := range refs {
		if ref.ID == "" {
			fmt.Fprintf(&script, "delete %s\x00\x00", ref.Name)
		} else {
			fmt.Fprintf(&script, "update %s\x00%s\x00\x00", ref.Name, ref.ID)
		}
	}
	c := r.git("update-ref", "--no-deref", "-z", "--stdin")
	c.stdin = strings.NewReader(script.String())
	c.settings = append(c.settings, Setting{"core.logAllRefUpdates", "false"})
	return c.run(ctx)
}

// SetBranch points HEAD at a branch. Only a restore may call it.
func (r *Repo) SetBranch(ctx context.Context, branch string) error {
	return r.git("symbolic-ref", "--", "HEAD", branch).run(ctx)
}

// DropDanglingSymrefs removes the remotes' HEADs that point at no ref. Only a restore may call it.
func (r *Repo) DropDanglingSymrefs(ctx context.Context) error {
	for _, name := range r.subsections("remote", "url") {
		head := "refs/remotes/" + name + "/HEAD"
		if r.git("symbolic-ref", "-q", head).run(ctx) == nil && r.git("rev-parse", "-q", "--verify", head).run(ctx) != nil {
			if err := r.git("symbolic-ref", "-d", head).run(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// DropStaleReflogs removes the reflog entries whose objects are missing. If there are any it reads the whole
// history. Only a restore may call it.
func (r *Repo) DropStaleReflogs(ctx context.Context) error {
	check := r.git("rev-list", "--no-walk", "--reflog", "--quiet").prepare(ctx)
	if check.Run() == nil && check.stderr.String() == "" { // it warns of each such reflog
		return nil
	}
	return r.git("reflog", "expire", "--stale-fix", "--expire=never", "--expire-unreachable=never", "--all").run(ctx)
}
