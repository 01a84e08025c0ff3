package cachework

import (
	"cmp"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tuck/tuck/sidecar/internal/scan/tree"
)

// installRecords are the files, from node_modules, that npm, pnpm and Yarn write when an install ends.
var installRecords = []string{
	".package-lock.json", ".modules.yaml", ".pnpm-workspace-state.json", ".pnpm-workspace-state-v1.json",
	".yarn-integrity", ".yarn-state.yml", "../.yarn/install-state.gz",
}

// packageStores are the hidden directories in node_modules that hold packages. Tools write to the others as they run.
var packageStores = []string{".pnpm", ".bun", ".store", ".deno"}

// Observe notes when each cache's last install ended, so that a later install does not hide the edits made in between.
// It reads a few statuses for each node_modules.
func (f *Finder) Observe(caches []string) {
	installs := map[string][]int64{}
	for _, dir := range caches {
		if filepath.Base(dir) != "node_modules" {
			continue
		}
		ends, last := f.installs[dir], int64(0)
		for _, name := range installRecords {
			st, there := statusOf(dir + "/" + name)
			last = max(last, st.Mtime)
			if there && name == installRecords[0] && st.Born+int64(time.Second) < st.Mtime { // npm writes it again in place
				ends = append(ends, st.Born)
			}
		}
		if last > 0 {
			installs[dir] = slices.Compact(slices.Sorted(slices.Values(append(ends, last))))
		}
	}
	f.installs = installs
}

// node is a file or a directory in node_modules.
type node struct {
	tree.Times
	name     string
	children []node
	isDir    bool
	// isPackage marks the top directory of a package, and isClone that of a Git repository.
	isPackage, isClone bool
	// inImage means that it is, or holds, something that a mounted wake has put there and that has not changed since.
	inImage bool
}

// dateByImage corrects the birth of a directory in a mounted workspace, which overlayfs makes anew at the first change in it.
func (n *node) dateByImage() {
	for _, child := range n.children {
		if child.inImage && !n.inImage {
			n.inImage, n.Born = true, min(n.Born, child.Born)
		}
	}
}

// readNodes lists all beneath a directory but what tools write there as they run.
func (s *search) readNodes(dir string) (nodes []node, isClone bool) {
	base := filepath.Base(dir)
	holdsPackages := base == "node_modules" || strings.HasPrefix(base, "@") && filepath.Base(filepath.Dir(dir)) == "node_modules"
	entries := s.list(dir)
	for _, e := range entries {
		name := e.Name()
		switch {
		case base == "node_modules" && strings.HasPrefix(name, ".") && !slices.Contains(packageStores, name),
			slices.Contains(packageStores, base) && !e.IsDir(),
			name == "__pycache__", name == ".cache", name == ".git", strings.HasSuffix(name, ".tsbuildinfo"):
			continue
		}
		n := node{name: name, isDir: e.IsDir(), isPackage: holdsPackages && e.IsDir() && !strings.ContainsAny(name[:1], "@.")}
		n.Times, _ = tree.TimesOf(dir + "/" + name)
		n.inImage, n.Born = n.Born == 0 && n.Ctime == n.Mtime, cmp.Or(n.Born, n.Mtime)
		if n.isDir {
			n.children, n.isClone = s.readNodes(dir + "/" + name)
			n.dateByImage()
		}
		nodes = append(nodes, n)
	}
	return nodes, has(entries, ".git")
}

func eachNode(nodes []node, visit func(*node)) {
	for i := range nodes {
		visit(&nodes[i])
		eachNode(nodes[i].children, visit)
	}
}

// installEnds returns when each install of the packages ended, given what the installers' records say.
//
// The records are no guide if there are none, as with Bun, or if the directory was copied here after they were written.
// The packages then arrived in one burst, which ends at the first pause.
func installEnds(nodes []node, recorded []int64) []int64 {
	const pause, fewPackages = int64(time.Second), 10
	var end int64
	if len(recorded) > 0 {
		end = slices.Max(recorded)
	}
	oldest, later := int64(math.MaxInt64), 0
	var all []*node
	eachNode(nodes, func(n *node) {
		all, oldest = append(all, n), min(oldest, n.Born)
		if n.isPackage && n.Born > end {
			later++
		}
	})
	if len(recorded) > 0 && oldest <= end && later <= fewPackages {
		return recorded
	}
	eachNode(nodes, func(n *node) {
		if n.isDir && n.Born <= end { // a file may be older than its package, as a link into a store is
			oldest = -1
		}
	})
	slices.SortFunc(all, func(a, b *node) int { return cmp.Compare(a.Born, b.Born) })
	if first := slices.IndexFunc(all, func(n *node) bool { return n.isDir }); oldest >= 0 && len(all) > 0 {
		end = all[max(0, first)].Born
	}
	for _, n := range all {
		if n.Born > end+pause {
			break
		}
		end = max(end, n.Born)
		if !n.isDir && n.Mtime-n.Born < pause/10+n.Size*10 { // it was still being written
			end = max(end, n.Mtime)
		}
	}
	return []int64{end}
}

// nodeModules finds what was written after the install that brought its package.
func (s *search) nodeModules(dir string, recorded []int64) {
	top := node{isDir: true}
	top.Times, _ = statusOf(dir)
	top.children, _ = s.readNodes(dir)
	ends := installEnds(top.children, recorded)
	last := ends[len(ends)-1]
	// A move keeps a file's other times. But chown and chmod change the ctime too, of most files at once.
	all, touched := 0, 0
	eachNode(top.children, func(n *node) {
		if all++; n.Ctime > last && n.Mtime <= last {
			touched++
		}
	})
	var visit func(dir string, parent *node, packageBorn, end int64)
	visit = func(dir string, parent *node, packageBorn, end int64) {
		for i := range parent.children {
			n := &parent.children[i]
			path, packageBorn, end := dir+"/"+n.name, packageBorn, end
			if n.isPackage {
				first, _ := slices.BinarySearch(ends, n.Born)
				packageBorn, end = n.Born, ends[min(first, len(ends)-1)]
			} else if filepath.Base(dir) == "node_modules" || n.name == "node_modules" { // later installs add to it
				end = last
			}
			movedIn := parent.Mtime > last && n.Ctime > last && n.Mtime <= last && (n.isDir || !n.Linked) && touched <= all/2
			switch {
			case s.known[path] && packageBorn <= s.asOf, n.Born > end, movedIn, n.isClone && s.workedIn(path), !n.isDir && n.edited(end):
				s.found = append(s.found, path)
			case n.isDir:
				visit(path, n, packageBorn, end)
			}
		}
	}
	visit(dir, &top, 0, last)
}

// edited reports whether a file was written after an install's end or, whatever is known of installs, long after it was made.
func (n *node) edited(end int64) bool {
	const small, long = 1 << 20, int64(2 * time.Second)
	return n.Mtime > end || n.Size < small && n.Mtime > n.Born+long
}
