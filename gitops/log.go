package gitops

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
)

// LogEntry is a commit with the first line of its message.
type LogEntry struct {
	ID      ID
	Subject string
}

// Log returns, newest first, the commits that tips lead to and excluded do not. It passes over objects that are not here.
func (s *Scratch) Log(ctx context.Context, tips, excluded []ID) (commits []LogEntry, err error) {
	if tips = slices.DeleteFunc(Distinct(tips), NewIDSet(Distinct(excluded)).Has); len(tips) == 0 {
		return nil, nil
	}
	c := s.git("rev-list", "--ignore-missing", "--no-commit-header", "--format=%H %<(200,trunc)%s", "--stdin")
	c.stdin = strings.NewReader(idLines("", tips, "") + idLines("^", Distinct(excluded), ""))
	out, err := c.output(ctx)
	for _, line := range records(out, "\n") {
		name, subject, _ := strings.Cut(line, " ")
		if id, err := ParseID(name); err == nil {
			commits = append(commits, LogEntry{id, strings.TrimSpace(subject)})
		}
	}
	return commits, err
}

// CountLines returns how many lines of text are added and removed between two trees. An empty ID is the empty tree.
func (s *Scratch) CountLines(ctx context.Context, from, to ID) (added, removed int, err error) {
	empty := s.Format.Sum(Tree, nil)
	c := s.git("diff-tree", "-r", "-z", "--numstat", "--no-ext-diff", "--no-textconv", cmp.Or(from, empty).String(), cmp.Or(to, empty).String())
	out, err := c.output(ctx)
	for _, record := range records(out, "\x00") {
		var more, fewer int
		_, _ = fmt.Sscan(record, &more, &fewer) // a binary file has dashes
		added, removed = added+more, removed+fewer
	}
	return added, removed, err
}

// MergeFiles merges into the file ours the changes from base to theirs, with Git's own merge of text and no driver. It reports
// false if they conflict, or if a file is not text.
func (s *Scratch) MergeFiles(ctx context.Context, ours, base, theirs string) (clean bool, err error) {
	if err = s.git("merge-file", "-q", "--", ours, base, theirs).run(ctx); Refused(err) {
		return false, nil
	}
	return err == nil, err
}
