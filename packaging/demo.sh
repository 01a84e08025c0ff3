#!/usr/bin/env bash
# Plays an agent's work, sleep, the loss of its VM, waking on another, and a bad turn that is taken back.
# Everything happens in a scratch directory.
#
# usage: demo.sh PATH-TO-TUCK
set -euo pipefail

binary=$(realpath "${1:?usage: demo.sh PATH-TO-TUCK}")
# Not under TMPDIR, which may be too long for a socket's path.
scratch=$(mktemp -d /tmp/tuck-demo.XXXXXX)
sidecar=

start_sidecar() {
	printf '\n$ tuck run &\n'
	"$binary" run 2>"$scratch/sidecar.log" &
	sidecar=$!
	until tuck status >/dev/null 2>&1; do
		kill -0 "$sidecar" 2>/dev/null || { cat "$scratch/sidecar.log" >&2 && exit 1; }
		sleep 0.05
	done
}

lose_sidecar() {
	if [ -n "$sidecar" ]; then
		{ kill -KILL "$sidecar" && wait "$sidecar"; } 2>/dev/null || true
	fi
	sidecar=
}
trap 'lose_sidecar; rm -rf "$scratch"' EXIT

tuck() { "$binary" "$@"; }
act() { printf '\n== %s\n' "$1"; }
show() {
	printf '\n$ %s\n' "$1"
	eval "$1"
}

# The settings of whoever runs the demo must not point it at a real repository, store or sidecar.
unset "${!TUCK_@}" "${!GIT_@}" "${!AWS_@}" "${!XDG_@}" NOTIFY_SOCKET
export GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=$scratch/gitconfig GIT_PAGER=cat
export TUCK_CONFIG=$scratch/tuck.toml TUCK_STORE=$scratch/store TUCK_SESSION=demo
export HOME=$scratch/vm/home TUCK_WORKSPACE=$scratch/vm/shop TUCK_SOCKET=$scratch/vm/tuck.sock
printf '[warm]\ncaches = true\nstore = "shared"\n' >"$TUCK_CONFIG"
git config --global user.name Agent
git config --global user.email agent@example.invalid
git config --global init.defaultBranch main

# describe prints all that the VM's loss, or a turn that is taken back, must not change.
describe() {
	git status --porcelain=v2 --branch --show-stash
	git for-each-ref
	git ls-files --stage
	git ls-files -z --cached --others | xargs -0 sha256sum
	find node_modules -printf '%p %m %T@\n' | sort
}

mkdir -p "$HOME" "$TUCK_WORKSPACE"
cd "$TUCK_WORKSPACE"
git init -q --bare "$scratch/origin.git"
git init -q
echo '# Shop' >README.md
echo 'export const total = (items) => 0' >cart.js
echo '{"name": "shop"}' >package.json
echo '{"lockfileVersion": 3}' >package-lock.json
echo 'node_modules/' >.gitignore
git add -A
git commit -qm 'Start the shop'
git remote add origin "$scratch/origin.git"
git push -qu origin main

act 'CI publishes the pushed history, so that no wake has to clone it'
show 'cat ../../tuck.toml'
show 'tuck warm'

act 'A VM starts, with a clone and the sidecar'
start_sidecar

act 'The agent works, and pushes nothing'
show 'tuck activity busy'
git switch -qc fix-totals
echo 'export const total = (items) => items.reduce((sum, item) => sum + item.price, 0)' >cart.js
git commit -qam 'Add up the prices'
echo 'An idea for later.' >>README.md
git stash -q
echo 'export const tax = 0.2' >tax.js
git add tax.js
echo '// Tax comes next.' >>cart.js
echo 'Ask about rounding.' >notes.txt
mkdir -p node_modules/decimal
echo 'module.exports = {}' >node_modules/decimal/index.js
show 'git log --oneline --decorate && git stash list && git status --short'
show 'tuck status'

act 'The turn ends. tuck saves, reads the snapshot back, keeps node_modules beside it, and lets the VM sleep'
show 'tuck activity idle'
show 'tuck sleep'
describe >"$scratch/before"

act 'A person fetches the work with plain Git. The session is not disturbed'
PATH=$(dirname "$binary"):$PATH
git clone -q "$scratch/origin.git" "$scratch/laptop"
show "git -C $scratch/laptop fetch -q tuck::$TUCK_STORE/demo tuck/worktree && git -C $scratch/laptop diff --stat HEAD FETCH_HEAD"

act 'The VM is deleted. Only the stores and the remote are left'
lose_sidecar
cd "$scratch"
show 'rm -rf vm && ls -d origin.git shared store'
show 'tuck list'

act 'A fresh VM wakes warm: the history comes from the shared store, and node_modules needs no install'
mkdir -p "$HOME"
show 'tuck restore'
show 'tuck prompt --once'
cd "$TUCK_WORKSPACE"
show 'git log --oneline --decorate && git stash list && git status --short'

describe | diff "$scratch/before" -
act 'The files, index, branches, stash and node_modules are the same as before'
start_sidecar

act 'The next turn goes badly: it throws away the edits, the branch and the stash'
show 'tuck activity busy'
show 'git reset -q --hard && git clean -qfd && git switch -q main && git branch -qD fix-totals && git stash clear'
show 'tuck activity idle'
show 'git log --oneline --decorate && git stash list && git status --short'
show 'tuck diff --turn 2'

act 'tuck takes it back, and tells the agent'
show 'tuck rewind'
show 'tuck prompt --once'
show 'git log --oneline --decorate && git stash list && git status --short'

describe | diff "$scratch/before" -
act 'All is as it was before the bad turn'
