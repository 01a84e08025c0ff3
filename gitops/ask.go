package gitops

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Advertised is what a remote holds for good.
type Advertised struct {
	// Branch is the default branch, and Tip its commit. An empty repository has neither.
	Branch string
	Tip    ID
	// Tags maps each tag's ref to its value.
	Tags map[string]ID
	// Branches maps each branch's ref to its commit.
	Branches map[string]ID
}

// IDs returns the values of all the branches and tags.
func (a *Advertised) IDs() []ID {
	return Distinct([]ID{a.Tip}, slices.Collect(maps.Values(a.Tags)), slices.Collect(maps.Values(a.Branches)))
}

// A listedRef is one line of a remote's answer. Target is the branch that HEAD names.
type listedRef struct{ name, value, target string }

// Ask asks the remote what it holds.
func (s *Scratch) Ask(ctx context.Context, remote Remote) (*Advertised, error) {
	if err := CheckURL(remote.URL); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, askTimeout, errSilent)
	defer cancel()
	refs, err := s.listFiltered(ctx, remote)
	if err == nil && len(refs) == 0 {
		refs, err = s.listAll(ctx, remote)
	}
	if err != nil {
		return nil, err
	}
	a := &Advertised{Tags: map[string]ID{}, Branches: map[string]ID{}}
	for _, ref := range refs {
		id, _ := ParseID(ref.value)
		switch {
		case len(id) != s.Format.Size() || strings.HasSuffix(ref.name, "^{}"):
		case ref.name == "HEAD":
			a.Branch, a.Tip = ref.target, id
		case strings.HasPrefix(ref.name, "refs/tags/"):
			a.Tags[ref.name] = id
		case strings.HasPrefix(ref.name, "refs/heads/"):
			a.Branches[ref.name] = id
		}
	}
	// A bare repository's HEAD often names a branch that was never pushed.
	for _, usual := range []string{"refs/heads/main", "refs/heads/master"} {
		if a.Tip == "" && a.Branches[usual] != "" {
			a.Branch, a.Tip = usual, a.Branches[usual]
		}
	}
	return a, nil
}

// listFiltered has the server send only HEAD, branches and tags, where a host may hold a ref for every pull request.
//
// Ls-remote cannot ask for that: it filters its patterns on the client, and --heads --tags leaves out HEAD. Fetch asks
// for whatever comes before the star of each refspec. So this is a fetch that matches nothing, and the answer is read
// from its packet trace. It returns no refs if the trace has no whole answer, as with a dumb server or a full disk.
func (s *Scratch) listFiltered(ctx context.Context, remote Remote) ([]listedRef, error) {
	trace := s.newTrace()
	if trace == "" {
		return nil, nil
	}
	defer os.Remove(trace)
	c := s.contact(remote, "fetch", "--dry-run", "--no-tags", "--no-prune", "--no-auto-maintenance",
		"--no-recurse-submodules", "--no-write-commit-graph", "origin")
	for _, prefix := range []string{"HEAD", "refs/heads/", "refs/tags/"} {
		c.args = append(c.args, prefix+"*/tuck-matches-nothing:refs/nothing/*")
	}
	c.env = []string{"GIT_TRACE_PACKET=" + trace, "GIT_TRACE_BARE=1"}
	if err := c.run(ctx); err != nil {
		return nil, err
	}
	packets, _ := os.ReadFile(trace)
	return tracedRefs(string(packets)), nil
}

// newTrace returns the path of an empty file, or "". It removes those that a killed process left.
func (s *Scratch) newTrace() string {
	const prefix = "packets-"
	entries, _ := os.ReadDir(s.Dir)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > 2*askTimeout {
			_ = os.Remove(filepath.Join(s.Dir, entry.Name()))
		}
	}
	f, err := os.CreateTemp(s.Dir, prefix)
	if err != nil {
		return ""
	}
	defer f.Close()
	return f.Name()
}

// tracedRefs returns the first list of refs that a program received to its end. Several may write to one trace.
//
//	packet:        fetch< ID HEAD symref-target:refs/heads/main       in protocol version 2
//	packet:        fetch< ID HEAD\0ofs-delta symref=HEAD:refs/heads/main    before that
//	packet:        fetch< 0000
func tracedRefs(trace string) []listedRef {
	received := map[string][]listedRef{}
	for line := range strings.Lines(trace) {
		fields := strings.Split(strings.TrimLeft(strings.TrimPrefix(strings.TrimSuffix(line, "\n"), "packet:"), " "), " ")
		if len(fields) < 2 || !strings.HasSuffix(fields[0], "<") {
			continue
		}
		program, value := fields[0], fields[1]
		if value == "0000" && len(received[program]) > 0 {
			return received[program]
		}
		if _, err := ParseID(value); err != nil || len(fields) < 3 {
			continue
		}
		name, _, _ := strings.Cut(fields[2], `\0`)
		ref := listedRef{name: unescapeTrace(name), value: value}
		for _, attribute := range fields[3:] {
			for _, prefix := range []string{"symref-target:", "symref=HEAD:"} {
				if target, ok := strings.CutPrefix(attribute, prefix); ok {
					ref.target = unescapeTrace(target)
				}
			}
		}
		received[program] = append(received[program], ref)
	}
	return nil
}

// highByte is how a trace shows a byte that is not ASCII: in octal, and widened where C's char is signed.
var highByte = pattern(`\\(37777777[67]|[23])[0-7][0-7]`)

func unescapeTrace(name string) string {
	if !strings.Contains(name, `\`) { // which no ref's name may hold
		return name
	}
	return highByte().ReplaceAllStringFunc(name, func(escape string) string {
		code, _ := strconv.ParseUint(escape[1:], 8, 32)
		return string([]byte{byte(code)})
	})
}

// listAll downloads every ref that the remote has.
func (s *Scratch) listAll(ctx context.Context, remote Remote) (refs []listedRef, err error) {
	out, err := s.contact(remote, "ls-remote", "--symref", "origin", "HEAD", "refs/tags/*", "refs/heads/*").output(ctx)
	targets := map[string]string{}
	for _, line := range records(out, "\n") {
		value, name, _ := strings.Cut(line, "\t")
		if target, symbolic := strings.CutPrefix(value, "ref: "); symbolic {
			targets[name] = target
		} else {
			refs = append(refs, listedRef{name, value, targets[name]})
		}
	}
	return refs, err
}
