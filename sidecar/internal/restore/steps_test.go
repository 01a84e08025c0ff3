package restore

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/tuck/tuck/gitops"
	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/mirror"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

func settings(lines ...string) (all []gitops.Setting) {
	for _, line := range lines {
		key, value, _ := strings.Cut(line, " ")
		all = append(all, gitops.Setting{Key: key, Value: value})
	}
	return all
}

func TestThisMachinesCredentialsWin(t *testing.T) {
	const plain, old, signed = "https://h.invalid/", "https://x@h.invalid/", "https://x:new@h.invalid/"
	const oldRule, newRule = "url." + old + ".insteadof", "url." + signed + ".insteadof"
	for name, c := range map[string]struct {
		file configFile
		want configEdits
	}{
		"it has none": {
			configFile{saved: settings("user.name A"), removed: []string{"crypt.password"}}, configEdits{lacking: []string{"crypt.password"}},
		},
		"it has the secret": {
			configFile{saved: settings("user.name A"), removed: []string{"crypt.password"}, own: settings("crypt.password new")},
			configEdits{added: settings("crypt.password new")},
		},
		"its clone's URL": {
			configFile{saved: settings("remote.origin.url " + old + "a"), removed: []string{"remote.origin.url"}, own: settings("remote.origin.url " + signed + "a")},
			configEdits{urls: []urlEdit{{old + "a", signed + "a"}}},
		},
		"its clone of another server": {
			configFile{saved: settings("remote.origin.url " + old + "a"), removed: []string{"remote.origin.url"}, own: settings("remote.origin.url https://x:new@other.invalid/a")},
			configEdits{lacking: []string{"remote.origin.url"}},
		},
		"a submodule on the workspace's server": {
			configFile{saved: settings("remote.origin.url " + old + "lib"), submodule: true, workspace: settings("remote.origin.url " + signed + "a")},
			configEdits{urls: []urlEdit{{old + "lib", signed + "lib"}}},
		},
		"its rule": {
			configFile{saved: settings(oldRule + " " + plain), removed: []string{oldRule}, own: settings(newRule + " " + plain)},
			configEdits{unset: []string{oldRule}, added: settings(newRule + " " + plain)},
		},
		"its helper goes first": {
			configFile{saved: settings("credential.helper old"), own: settings("credential.helper new")},
			configEdits{unset: []string{"credential.helper"}, added: settings("credential.helper new", "credential.helper old")},
		},
	} {
		sameLists := cmp.FilterValues(func(a, b []string) bool { return len(a)+len(b) == 0 }, cmp.Ignore())
		if diff := cmp.Diff(c.want, c.file.edits(), cmp.AllowUnexported(configEdits{}, urlEdit{}), sameLists); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestRenewedFilesKeepTheirOrder(t *testing.T) {
	start := time.Now().UnixNano()
	future := start + int64(time.Hour)
	top := &mirror.Entry{Children: []*mirror.Entry{{Name: "clean"}, {Name: "future", Mtime: &future}, {Name: "output", Mtime: new(int64(1))}, {Name: "source", Mtime: new(int64(2))}}}
	got := renew(top, []string{"source", "output", "future", "clean", "absent"})
	if len(got) != 3 || got["output"] < start || got["source"] <= got["output"] || got["future"] != future {
		t.Errorf("at %d: %v", start, got)
	}
}

func TestOnlyWhatWasWantedMakesADirectoryIncomplete(t *testing.T) {
	dir := func(name string, reason api.Reason, children ...*mirror.Entry) *mirror.Entry {
		e := &mirror.Entry{Name: name, Kind: fs.ModeDir, Children: children}
		if reason != "" {
			e.Omitted = []snapshot.Omission{{Name: "x", Reason: reason}}
		}
		return e
	}
	top := dir("", api.ReasonTooLarge, dir("a", "", dir("b", api.ReasonOverBudget), dir("c", "")), dir("d", api.ReasonCache))
	if got := rationedDirs(top); !slices.Equal(got, []string{"a", "a/b"}) {
		t.Error(got)
	}
}

func TestFlushingGoesOnWhileAMountMovesTheStage(t *testing.T) {
	stage := t.TempDir()
	root, err := os.OpenRoot(stage)
	if err != nil {
		t.Fatal(err)
	}
	stop := flushMeanwhile(root)
	if err := errors.Join(root.Close(), os.Rename(stage, filepath.Join(t.TempDir(), "moved"))); err != nil {
		t.Fatal(err)
	}
	time.Sleep(3 * flushPause)
	if err := stop(); err != nil {
		t.Error(err)
	}
}
