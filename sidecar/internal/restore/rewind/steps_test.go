package rewind

import (
	"io/fs"
	"testing"

	"github.com/tuck/tuck/policy/exclude"
	"github.com/tuck/tuck/sidecar/internal/mirror"
)

func TestChangesAreOrderedSoThatNoStepBreaksARepository(t *testing.T) {
	nodes := map[byte]*mirror.Node{'f': {Entry: &mirror.Entry{}}, 'd': {Entry: &mirror.Entry{Kind: fs.ModeDir}}}
	var changes []change
	for _, c := range []string{"ff HEAD", "df a", "f- a/x", "d- b", "f- b/y", "fd c", "-f c/z", "-f refs"} {
		changes = append(changes, change{Pair: mirror.Pair{Path: c[3:], From: nodes[c[0]], To: nodes[c[1]]}})
	}
	names := func(changes []change) (names string) {
		for _, c := range changes {
			names += c.Path + " "
		}
		return names + "| "
	}
	inTheWay, dirs, files, removed := order(changes)
	if got := names(inTheWay) + names(dirs) + names(files) + names(removed); got != "c b/y a/x a | c | c/z refs HEAD a | b | " {
		t.Error(got)
	}
}

func TestAConfigKeepsThePresentSecrets(t *testing.T) {
	const origin, added = "[remote \"origin\"]\n\turl = https://me:secret@git.example/a\n", "[remote \"new\"]\n\turl = https://me:other@git.example/b\n"
	got := withSecrets(string(exclude.ScrubGitConfig([]byte(origin))), origin+added)
	if want := origin + setAside + "\turl = https://me:other@git.example/b\n"; got != want {
		t.Errorf("got\n%s", got)
	}
}
