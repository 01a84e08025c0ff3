package shelltest

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// In these, $a and $b are paths, $d and $e directories, $n a number and $r a branch. Many fail in many states.
var (
	fileWork = []string{
		`put $a $n`, `put $a $n`, `echo $n >>$a`, `rm -rf $a`, `rm -rf $d`, `mv -T $a $b`, `mv -T $d $e`, `mkdir -p $d/empty`,
		`chmod +x $a`, `chmod 640 $a`, `chmod 750 $d`, `rm -rf $a; ln -s $n $a`, `ln -f $a $b`, `rm -rf $a; put $a/inner $n`,
		`rm -rf $d; put $d $n`, `cp -a $a $b`, `touch $a`, `: >$a`, `cp -p $a kept; put $a $((n % 10)); touch -r kept $a`,
		`put package.json; put node_modules/dep/index.js $n`, `put node_modules/.pnpm_patches/$a $n`, `rm -f package.json`,
		`put $d/pyvenv.cfg $n`, `rm -f $d/pyvenv.cfg`, `put $d/PG_VERSION; mkdir -p $d/base $d/global`, `put .gitignore $d`,
	}
	gitWork = []string{
		`git add $a`, `git add -A`, `git add -N $a`, `git add -f node_modules`, `git rm -qrf --cached $d`, `git mv $a $b`,
		`git commit -qm $n`, `git commit -qam $n`, `git add -A; git commit -qm $n`, `git commit -q --amend -m $n`,
		`git reset -q`, `git reset -q --soft HEAD~`, `git reset -q --hard HEAD~`, `git checkout -q .`, `git clean -qfd`,
		`git switch -qC $r`, `git switch -q $r`, `git switch -q --detach HEAD~`, `git branch -qD $r`,
		`git stash -qu`, `git stash pop -q`, `git stash drop -q`, `git merge -q $r`, `git merge --abort`,
		`git rebase -q $r`, `git rebase --abort`, `git cherry-pick $r`, `git tag t$n`, `git tag -am $n t$n`,
		`git push -qf origin HEAD:main`, `git push -qf origin HEAD:refs/heads/$r`, `git fetch -q --prune`, `git status`,
		`git gc -q --prune=now`, `git reflog expire --expire=now --all`, `git pack-refs --all`,
		`git update-index --skip-worktree $a`, `git update-index --assume-unchanged $a`, `git update-index --index-version $((2 + n % 3))`,
	}
	nestedWork = []string{
		`git init -q $d`, `cd $d; git add -A; git commit -qm $n`, `rm -rf $d/.git`,
		`git worktree add -qf --detach $d/tree`, `git worktree add -qf --detach ../beside`, `put ../beside/$a $n`,
		`git worktree remove -f ../beside`, `git worktree prune`,
	}
)

// Clone makes, in the current directory, the repository origin.git and its clone "work", with a file at each path that
// the random work uses.
const Clone = `git init -q --bare -b main origin.git; git clone -q origin.git work 2>/dev/null; cd work
	for d in x y x/z; do for f in a b c; do put $d/$f; done; done; for f in {1..40}; do put still/$f; done
	git add -A; git commit -qm First; git push -q origin HEAD:main`

// FileWork returns a script of a few random changes to files.
func FileWork(random *rand.Rand) string { return work(random, fileWork) }

// GitWork is FileWork with Git commands in one repository.
func GitWork(random *rand.Rand) string { return work(random, fileWork[:11], gitWork, gitWork[:10]) }

// AnyWork is all of those, and nested repositories and worktrees that come and go.
func AnyWork(random *rand.Rand) string { return work(random, fileWork, gitWork, nestedWork) }

func work(random *rand.Rand, kinds ...[]string) string {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	dir := func() string { return pick("x", "y", "x/z", "w") }
	path := func() string { return dir() + "/" + pick("a", "b", "c", "d") }
	var all []string
	for _, kind := range kinds {
		all = append(all, kind...)
	}
	var script strings.Builder
	for range 1 + random.IntN(4) {
		fmt.Fprintf(&script, "(a=%s b=%s d=%s e=%s n=%d r=%s; %s) &>/dev/null || true\n",
			path(), path(), dir(), dir(), random.IntN(1000), pick("main", "one", "two"), pick(all...))
	}
	return script.String()
}
