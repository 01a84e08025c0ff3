package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A description lists all that a person could notice about some trees, one fact a line. It is made with Git and
// the file system alone. A line starts with a path ("./" is the workspace, "~/" is home) and a colon.
type description []string

// describe covers the workspace and home, but for the given paths (such as "./node_modules" or "~/.ssh").
func (m *machine) describe(leftOut ...string) description {
	m.t.Helper()
	return append(m.describeTree(m.workspace, ".", leftOut...), m.describeTree(m.home, "~", leftOut...)...)
}

// describeTree covers one tree and every repository in it, calling its top label.
func (m *machine) describeTree(top, label string, leftOut ...string) description {
	m.t.Helper()
	var facts description
	m.walk(top, func(path string, info fs.FileInfo) (enter bool) {
		name := label + strings.TrimPrefix(path, top)
		switch {
		case path == top:
			return true
		case slices.Contains(leftOut, name), slices.Contains([]string{m.workspace, m.state, m.store, m.socket}, path):
			return false
		case info.Name() == ".git":
			if checkout, ok := m.describeCheckout(filepath.Dir(path), strings.TrimSuffix(name, ".git")); ok {
				facts = append(facts, checkout...)
				if info.IsDir() {
					facts = append(facts, m.describeGitDir(path, name, leftOut)...)
				}
				return false
			}
		case info.IsDir() && isGitDir(path):
			facts = append(facts, m.describeGitDir(path, name, leftOut)...)
			return false
		}
		facts = append(facts, name+": "+m.describeFile(path, info))
		return true
	})
	return facts
}

// walk visits a tree in order, and follows no link. An absent tree is empty.
func (m *machine) walk(top string, visit func(path string, info fs.FileInfo) (enter bool)) {
	m.t.Helper()
	if !pathExists(top) {
		return
	}
	must(m.t, filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		// A directory that is not entered need not be readable.
		if info != nil && !visit(path, info) && info.IsDir() {
			return filepath.SkipDir
		}
		return err
	}))
}

func (m *machine) describeFile(path string, info fs.FileInfo) string {
	switch {
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(path)
		must(m.t, err)
		return "link to " + target
	case !info.Mode().IsRegular():
		return info.Mode().String()
	}
	file, err := os.Open(path)
	must(m.t, err)
	defer file.Close()
	digest := sha256.New()
	_, err = io.CopyBuffer(digest, io.LimitReader(file, 1<<62), make([]byte, min(info.Size()+1, 1<<20)))
	must(m.t, err)
	return fmt.Sprintf("%v, %d bytes, %.8x", info.Mode(), info.Size(), digest.Sum(nil))
}

// relocated hides where the trees lie, since Git records absolute paths and a restore may go elsewhere.
func (m *machine) relocated(text string) string {
	return strings.NewReplacer(m.origin, "$ORIGIN", m.workspace, "$W", m.home, "$HOME").Replace(text)
}

// without drops the facts that match a regular expression.
func (d description) without(pattern string) description {
	return slices.DeleteFunc(slices.Clone(d), regexp.MustCompile(pattern).MatchString)
}

// differences returns the facts that only want has, marked "-", and those that only got has, marked "+".
func differences(want, got description) []string {
	surplus := map[string]int{}
	for _, fact := range got {
		surplus[fact]++
	}
	for _, fact := range want {
		surplus[fact]--
	}
	var lines []string
	for _, fact := range slices.Concat(want, got) {
		if n := surplus[fact]; n < 0 {
			lines = append(lines, fmt.Sprintf("- %q", fact))
		} else if n > 0 {
			lines = append(lines, fmt.Sprintf("+ %q", fact))
		}
		delete(surplus, fact)
	}
	slices.SortStableFunc(lines, func(a, b string) int { return strings.Compare(a[1:], b[1:]) })
	return lines
}

func requireSame(t tester, what string, want, got description) {
	t.Helper()
	if lines := differences(want, got); len(lines) > 0 {
		t.Fatalf("%s differs in %d facts (- want, + got):\n%s", what, len(lines), strings.Join(lines[:min(len(lines), 16)], "\n"))
	}
}

// footprint changes if anything under top is written or touched, in Git's directories too.
func (m *machine) footprint(top string) description {
	m.t.Helper()
	var facts description
	m.walk(top, func(path string, info fs.FileInfo) bool {
		if path == m.state || path == m.store {
			return false
		}
		facts = append(facts, fmt.Sprintf(".%s: %v, %d bytes, modified %d",
			strings.TrimPrefix(path, top), info.Mode(), info.Size(), info.ModTime().UnixNano()))
		return true
	})
	return facts
}

// roundTrip saves, destroys the VM, restores, and requires that all but leftOut came back.
func (m *machine) roundTrip(leftOut ...string) {
	m.t.Helper()
	m.save()
	m.requireRestores(m.describe(leftOut...))
}

// requireRestores destroys the VM and requires that a restore gives want.
func (m *machine) requireRestores(want description, args ...string) {
	m.t.Helper()
	m.destroy()
	m.restore(args...)
	requireSame(m.t, "the restored machine", want, m.describe())
}
