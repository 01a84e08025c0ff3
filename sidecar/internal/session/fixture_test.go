package session

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/wake"
)

// Each directory testdata/formatN holds what a tuck wrote in that format. They are never written again: every later
// tuck must open them as they are.

const describeWork = `
	find workspace home -name .git -prune -o -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum | cat -v
	find workspace home -name .git -prune -o -printf '%p %M %l\n' | LC_ALL=C sort | cat -v
	cd workspace
	git for-each-ref; git stash list --format=%H; git ls-files --stage -v; git status --porcelain=v2 --branch
	git rev-parse MERGE_HEAD; git -C nested log --format=%H; stat -c %h linked; git fsck --no-dangling`

func copyFixture(t *testing.T, fixture string) (dir string) {
	t.Helper()
	dir = t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(fixture)))
	return dir
}

func TestAStoreOfFormat1Restores(t *testing.T) {
	dir := copyFixture(t, "testdata/format1")
	must(t, os.RemoveAll(filepath.Join(dir, "state")))
	o := optionsIn(t, dir)
	listed, err := List(t.Context(), o)
	if err != nil || len(listed) != 2 {
		t.Fatal(listed, err)
	}
	for _, snapshot := range listed {
		_, err := Verify(t.Context(), o, snapshot.ID, true)
		must(t, err)
	}
	must(t, open(t, o).Restore(t.Context(), wake.Request{}, func(wake.Result) {}))
	if diff := cmp.Diff(sh(t, dir, "cat described.txt"), sh(t, dir, describeWork)); diff != "" {
		t.Errorf("it came back different:\n%s", diff)
	}
}

func TestAStateDirectoryOfFormat1OpensWhole(t *testing.T) {
	dir := copyFixture(t, "testdata/format1")
	s := open(t, optionsIn(t, dir))
	files, err := s.dir.journal.Files()
	must(t, err)
	sent, err := s.dir.journal.Sent()
	must(t, err)
	if dirty := s.Disk.Changes().DirtyPaths; dirty != 1 || len(files) == 0 || len(sent) == 0 {
		t.Errorf("it has %d dirty paths, %d files and %d uploads", dirty, len(files), len(sent))
	}
	sh(t, dir, "mkdir workspace; echo new >workspace/new")
	if saved, err := s.Save(t.Context(), SaveOptions{}); err != nil || saved.Side || len(saved.Warnings) > 0 {
		t.Errorf("it no longer owns its session: %+v, %v", saved, err)
	}
}

// The fixture's older snapshot has the only work of a nested clone, whose remote is gone.
func TestAHeadHasFormat2OnlyWhileItListsMissingParts(t *testing.T) {
	dir := copyFixture(t, "testdata/format2")
	o := optionsIn(t, dir)
	o.Keep = 1
	s := open(t, o)
	var missing []api.Missing
	must(t, s.Restore(t.Context(), wake.Request{}, func(r wake.Result) { missing = r.Missing }))
	if len(missing) != 1 || missing[0].Path != "nested" {
		t.Fatalf("missing: %+v", missing)
	}
	saveMore := func() string {
		sh(t, dir, "echo more >>workspace/later")
		save(t, s)
		return sh(t, dir, "head -c 12 store/work/head; ls store/work/snapshots | wc -l")
	}
	if got := saveMore(); got != `{"format":2,2` {
		t.Errorf("with a part missing, the head's start and the number of snapshots: %s", got)
	}
	_, err := s.Fill(t.Context(), api.FillRequest{Forget: true})
	must(t, err)
	if got := saveMore(); got != `{"format":1,1` {
		t.Errorf("with the part given up, the head's start and the number of snapshots: %s", got)
	}
}
