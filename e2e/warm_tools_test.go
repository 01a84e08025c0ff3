package e2e

import (
	"cmp"
	"os"
	"path/filepath"
	"testing"
)

// These wake projects of real tools. Their packages are made here, and are gone by the wake, so no install could work.

// newToolMachine lets toolchains that live in the caller's home be found from the machine's.
func newToolMachine(t *testing.T, programs ...string) *machine {
	t.Helper()
	needPrograms(t, programs...)
	t.Parallel()
	m := newMachine(t)
	m.configure(keepCaches)
	m.setenv("RUSTUP_HOME", cmp.Or(os.Getenv("RUSTUP_HOME"), filepath.Join(os.Getenv("HOME"), ".rustup")))
	for _, name := range []string{"CARGO_HOME", "CARGO_TARGET_DIR", "PNPM_HOME"} {
		m.unsetenv(name)
	}
	for name, value := range map[string]string{
		"npm_config_offline": "true", "npm_config_update_notifier": "false", "npm_config_audit": "false", "npm_config_fund": "false",
		"CARGO_NET_OFFLINE": "true", "PIP_NO_INDEX": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1",
	} {
		m.setenv(name, value)
	}
	return m
}

func TestANodeProjectRunsAfterAWake(t *testing.T) {
	for _, manager := range []string{"npm", "pnpm"} {
		t.Run(manager, func(t *testing.T) {
			m := newToolMachine(t, "node", manager)
			m.sh(`(mkdir -p "$ROOT/registry/package"; cd "$ROOT/registry"
					put package/package.json '{"name": "greet", "version": "1.0.0", "bin": "cli.js"}'
					put package/index.js 'module.exports = "hello"'
					put package/cli.js $'#!/usr/bin/env node\nconsole.log(require("./index.js"))'
					tar -czf greet.tgz package)
				put package.json '{"name": "app", "scripts": {"test": "greet"}, "dependencies": {"greet": "file:../registry/greet.tgz"}}'
				put .gitignore node_modules; "$1" install; commit Packages; git push -q
				sed -i 's/hello/edited by hand/' node_modules/greet/index.js; rm -r "$ROOT/registry"`, manager)
			// pnpm's files are also names in its store, which lies in home.
			m.sh(`rm -rf ~/.local/share/pnpm`)
			want := m.exactly("node_modules")
			m.sleeps()
			m.wakesWith("node_modules own")
			m.requireExactly("node_modules", want)
			requireMentions(t, m.sh(`"$1" test`, manager), "edited by hand")
		})
	}
}

func TestAPythonEnvironmentRunsAfterAWake(t *testing.T) {
	m := newToolMachine(t, "python3")
	if done := m.run(m.script(`python3 -m venv .venv`)); done.exit != 0 {
		skipOrFail(t, "needs Python's venv module: %v", done)
	}
	m.sh(`(mkdir "$ROOT/wheel"; cd "$ROOT/wheel"; info=greet-1.0.dist-info
			put greet.py 'def main(): print("hello")'
			put $info/METADATA $'Metadata-Version: 2.1\nName: greet\nVersion: 1.0'
			put $info/WHEEL $'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any'
			put $info/entry_points.txt $'[console_scripts]\ngreet = greet:main'; touch $info/RECORD
			python3 -m zipfile -c greet-1.0-py3-none-any.whl greet.py $info)
		put requirements.txt greet==1.0; put .gitignore .venv; commit Packages; git push -q
		.venv/bin/pip install -q --find-links "$ROOT/wheel" -r requirements.txt; rm -r "$ROOT/wheel"`)
	want := m.exactly(".venv")
	m.sleeps()
	m.wakesWith(".venv own")
	m.requireExactly(".venv", want)
	m.sh(`. .venv/bin/activate; is "$(greet)" hello; is "$(python -c 'import sys; print(sys.prefix)')" "$W/.venv"`)
}

// seedCrate pushes and builds a program that has one dependency, and prints "one".
const seedCrate = `
	put "$ROOT/crates/greet/Cargo.toml" $'[package]\nname = "greet"\nversion = "1.0.0"'
	put "$ROOT/crates/greet/src/lib.rs" 'pub fn say(word: &str) { println!("{}", word) }'
	put "$ROOT/crates/greet/.cargo-checksum.json" '{"files": {}}'
	put .cargo/config.toml $'[source.crates-io]\nreplace-with = "here"\n[source.here]\ndirectory = "../crates"'
	put Cargo.toml $'[package]\nname = "app"\nversion = "1.0.0"\n[dependencies]\ngreet = "1"'
	put src/main.rs 'extern crate greet; fn main() { greet::say("one") }'
	put .gitignore target; cargo build -q; commit Crate; git push -q`

// requireCargoPrints also requires that the dependency is not compiled again.
func (m *machine) requireCargoPrints(word string) {
	m.t.Helper()
	m.sh(`is "$(cargo run -v 2>"$ROOT/log")" "$1"; grep -q 'Fresh greet' "$ROOT/log" || { cat "$ROOT/log" >&2; false; }`, word)
}

func TestCargoReusesItsTargetAndSkipsNoChangedSource(t *testing.T) {
	m := newToolMachine(t, "cargo")
	m.sh(seedCrate)
	m.sh(`sed -i s/one/two/ src/main.rs`)
	older := m.save()
	want := m.exactly("target")
	m.sleeps()
	m.wakesWith("target own")
	m.requireExactly("target", want)
	m.sh(`is "$(target/debug/app)" one`)
	m.requireCargoPrints("two")

	// The target is newer than an older snapshot's source.
	m.sh(`sed -i s/two/three/ src/main.rs; cargo build -q`)
	m.sleeps()
	m.wakesWith("target own_other_time", "--snapshot", older.ID)
	m.requireCargoPrints("two")

	// It is newer than the sources of a clone that was there already.
	m.sh(`git checkout -q src/main.rs`)
	m.sleeps()
	m.destroy()
	m.sh(`reclone; touch -d yesterday src/main.rs Cargo.*; git status >/dev/null`)
	m.restoresWith("target own")
	m.requireCargoPrints("one")

	// The output of CI's build is not shared.
	m.configure("")
	m.setenv("TUCK_WARM_STORE", m.path("shared"))
	m.saveEdit(`sed -i s/one/four/ src/main.rs`)
	m.sh(`git checkout -q src/main.rs; cargo build -q`)
	m.publishes()
	m.wakesWith("")
	m.sh(`is "$(cargo run -q)" four`)
}
