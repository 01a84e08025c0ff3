package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/tuck/tuck/sidecar/api"
)

// A fate is what happens to a remote while the VM sleeps.
type fate string

const (
	stays     fate = "stays"
	advances  fate = "advances"
	rewritten fate = "is rewritten"
	moves     fate = "moves"
	goes      fate = "goes"
)

// befall changes the remote $ROOT/NAME, and keeps it as it was in NAME.was.
func (m *machine) befall(name string, what fate) {
	m.t.Helper()
	const commit = `git update-ref refs/heads/main "$(git commit-tree -m Later %s 'main^{tree}')"`
	m.sh(`cp -a "$1" "$1.was"; cd "$1"; `+map[fate]string{
		stays: `:`, advances: fmt.Sprintf(commit, "-p main"), moves: `mv "$1" "$1.moved"`, goes: `rm -rf "$1"`,
		rewritten: fmt.Sprintf(commit, "") + `; git read-tree --empty; forget; git gc -q --prune=now`,
	}[what], m.path(name))
}

// worldOperations are those of the model's that leave each repository's history on its remote, and its place alone.
var worldOperations = slices.DeleteFunc(slices.Concat(fileOperations, gitOperations), func(operation string) bool {
	return slices.ContainsFunc([]string{"~/", "push", "sparse", ".gitignore", "git init", "/.git", "HEAD~1", "--amend"},
		func(word string) bool { return strings.Contains(operation, word) })
})

func TestWhateverTheWorldDoesTheWorkComesBackOrIsNamed(t *testing.T) {
	rapidDefaults(t, map[string]string{"rapid.checks": fmt.Sprint(scaled(8, 300)), "rapid.seed": fmt.Sprint(scaled(1, 0)), "rapid.nofailfile": "true"})
	rapid.Check(t, func(t *rapid.T) {
		m := newMachine(t)
		m.configure("capture.interval = \"0s\"\nretention.keep = 1\n")
		m.sh(withLesserParts + `echo /out >>.git/info/exclude; put ~/.claude/projects/chat.jsonl
			colleague 'put a; commit A; git push -q origin HEAD:theirs'; library second; git remote add second "file://$ROOT/second"; git fetch -q --all`)
		for i := range rapid.IntRange(0, 8).Draw(t, "operations") {
			dir := rapid.SampledFrom([]string{".", "vendor/lib", "deps/dep"}).Draw(t, "repository")
			m.sh(`set +e; trap - ERR; cd "$4"; (`+rapid.SampledFrom(worldOperations).Draw(t, "operation")+`); :`,
				modelPaths.Draw(t, "$1"), modelPaths.Draw(t, "$2"), fmt.Sprint("w", i), dir)
		}
		m.sh(`put out/app built; "$TUCK" sleep`)
		// A lost branch takes its refs with it, which costs a warning.
		describe := func() description { return m.describe().without(`remotes/(origin/theirs|second/)`) }
		want := describe()
		m.destroy()

		target := rapid.SampledFrom([]string{"blank", "cloned", "prebuilt"}).Draw(t, "target")
		origin := rapid.SampledFrom([]fate{stays, advances, moves}).Draw(t, "origin")
		lesser := map[string]fate{}
		if rapid.Bool().Draw(t, "a branch is pruned") {
			m.sh(`git -C "$ORIGIN" branch -qD theirs; expunge`)
		}
		m.befall("origin.git", origin)
		if target != "blank" {
			m.sh(`git clone -q "file://$(ls -d "$ORIGIN" "$ORIGIN.moved" 2>/dev/null)" "$W"`)
		}
		if target == "prebuilt" {
			m.sh(`git submodule -q update --init; echo /out >>.git/info/exclude; put out/app stock; put ~/.claude/projects/chat.jsonl stock`)
		}
		for _, name := range []string{"lib", "dep", "second"} {
			lesser[name] = rapid.SampledFrom([]fate{stays, advances, rewritten, moves, goes}).Draw(t, name)
			m.befall(name, lesser[name])
		}
		if origin == moves && target == "blank" {
			m.fails(api.CodeHistoryUnavailable, "restore")
			requireSame(t, "the target of a failed restore", nil, describe())
			m.sh(`mv "$ORIGIN.moved" "$ORIGIN"`)
		}

		var lost []string
		for _, path := range []string{"deps/dep", "vendor/lib"} {
			if what := lesser[path[len(path)-3:]]; what != stays && what != advances && (target != "prebuilt" || path == "deps/dep") {
				lost = append(lost, path)
			}
		}
		if target == "prebuilt" {
			m.launchService().await("READY=1")
		} else {
			m.wakesWithout(strings.Join(lost, " "))
		}
		prompt, outside := m.sh(`"$TUCK" prompt`), `^$`
		for _, path := range []string{"deps/dep", "vendor/lib"} {
			if strings.Contains(prompt, `"`+path+`"`) != slices.Contains(lost, path) {
				t.Fatalf("%v are missing, and the prompt is:\n%s", lost, prompt)
			}
		}
		for _, path := range lost { // what Git says of the workspace shows the gap too
			outside += `|` + path + `|^\./deps: |^\./: status ([^12#]|$)`
		}
		requireSame(t, "all that is not named as missing", want.without(outside), describe().without(outside))

		m.churn()
		m.sh(`cd "$ROOT"; for name in lib dep; do rm -rf $name; mv $name.was $name; done`)
		m.fillsAllBut("")
		requireSame(t, "the machine once the remotes are back", want, describe())
	})
}
