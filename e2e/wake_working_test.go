package e2e

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

func TestAWakeBreaksNothingInHome(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`capture.max_file = "1MiB"`)
	const launcher = `claude() { put ~/.local/share/claude/versions/$1 $1; mkdir -p ~/.local/bin; ln -s ../share/claude/versions/$1 ~/.local/bin/claude; }; `
	m.sh(launcher + `claude new; put ~/.claude/settings.json '{"theme": "dark"}'; put ~/.codex/packages/current/codex; cd; mkdir -p .npm-global/lib/node_modules; cd .npm-global/lib/node_modules
		for name in whole half; do put $name/package.json new; put $name/node_modules/dep/index.js new; done; noise half/large 2M; tuck save || true`)
	m.destroy()
	m.sh(launcher + `claude image; put ~/.npm-global/lib/node_modules/half/package.json image; tuck agent install claude`)
	m.tuck("restore")
	m.sh(`is "$(cat ~/.local/bin/claude)" image; grep -q dark ~/.claude/settings.json; grep -q 'agent hook' ~/.claude/settings.json; test ! -e ~/.codex/packages
		cd ~/.npm-global/lib/node_modules; is "$(cat whole/node_modules/dep/index.js half/package.json | xargs)" "new image"`)
}

func TestAWakeGoesOnPastWhatIsMounted(t *testing.T) {
	m := newWarmMachine(t)
	m.sh(`put ~/.config/tool/settings saved; put ~/notes; put work; truncate -s 20M node_modules/sparse`)
	m.sleeps()
	m.destroy()
	m.sh(`mkdir -p ~/.config/tool "$W/node_modules"`)
	m.mountTmpfs(m.workspace+"/node_modules", "64m")
	m.mountTmpfs(m.home+"/.config/tool", "1m")
	m.sh(`put ~/.config/tool/settings host; mount -o remount,ro ~/.config/tool`)
	requireMentions(t, fmt.Sprint(verb[api.Woken](m, 3, "restore").Missing), ".config/tool", "read-only")
	m.sh(`test -e work -a -e ~/notes; is "$(cat node_modules/lib/index.js ~/.config/tool/settings | xargs)" "lib host"
		is "$(stat -c %s node_modules/sparse)" 20971520; test "$(du -k node_modules/sparse | cut -f1)" -lt 1000; test ! -e node_modules/.tuck-unpacking`)
}

var commandInPrompt = regexp.MustCompile("(?m)^- `(\"[^`]*\")`: `(\"[^`]*\")`")

// followPrompt runs the commands that a wake prompt gives, which are all for the workspace's top here. It returns their number.
func (m *machine) followPrompt(prompt string) int {
	commands := commandInPrompt.FindAllStringSubmatch(prompt, -1)
	for _, match := range commands {
		command, err := strconv.Unquote(match[2])
		must(m.t, err)
		m.sh(command)
	}
	return len(commands)
}

// The package is in the repository, so that an install needs no registry.
const typeScriptProject = `put vendor/package/package.json '{"name": "greet", "version": "1.0.0"}'; put vendor/package/index.js 'module.exports = "hello"'
	tar -C vendor -czf vendor/greet.tgz package
	put package.json '{"name": "app", "scripts": {"test": "tsc -p . && node dist/app.js"}, "dependencies": {"greet": "./vendor/greet.tgz"}}'
	put tsconfig.json '{"include": ["src"], "compilerOptions": {"rootDir": "src", "outDir": "dist", "types": [], "lib": ["es5"], "skipLibCheck": true, "incremental": true, "tsBuildInfoFile": "node_modules/.cache/app.tsbuildinfo"}}'
	put src/app.ts 'declare const require: any, console: any; console.log(require("greet"))'
	printf '%s\n' node_modules dist '.pnp.*' .yarn >.gitignore; "$1" install; commit Packages; git push -q`

func TestFollowingThePromptMakesAProjectWork(t *testing.T) {
	for _, c := range [][2]string{{"npm", "plain"}, {"npm", "own"}, {"npm", "shared"}, {"pnpm", "plain"}, {"pnpm", "own"}, {"pnpm", "shared"}, {"yarn", "plain"}, {"yarn", "own"}} {
		manager, kind := c[0], c[1]
		t.Run(manager+"/"+kind, func(t *testing.T) {
			m := newToolMachine(t, "node", "tsc", manager)
			m.setenv("YARN_ENABLE_IMMUTABLE_INSTALLS", "false")
			m.setenv("YARN_ENABLE_TELEMETRY", "false")
			if kind != "own" {
				m.configure("")
			}
			m.sh(typeScriptProject+`; "$1" test`, manager)
			if kind == "shared" {
				m.setenv("TUCK_WARM_STORE", m.path("shared"))
				m.sh(`tuck warm; rm -r dist`)
			}
			m.sleeps()
			m.destroy()
			prompt := verb[api.Woken](m, 0, "restore").Prompt
			if commands := m.followPrompt(prompt); (commands == 0) != (kind != "plain" && manager != "yarn") {
				t.Errorf("the prompt has %d commands: %s", commands, prompt)
			}
			requireMentions(t, m.sh(`"$1" test`, manager), "hello")
		})
	}
}

func TestACacheIsReadyOnlyIfItFitsTheWorkspace(t *testing.T) {
	vm, ci := newSharingMachines(t)
	ci.sh(`put .next/built; echo .next >>.git/info/exclude`)
	ci.publishes("node_modules")
	vm.saveEdit(`put patches/lib.patch`)
	prompt, _ := vm.wakesWith("node_modules shared")
	requireMentions(t, prompt, "npm ci", "out of date")

	// It stays a head start when it has become the session's own, until an install.
	vm.configure(keepCaches)
	needsInstall := func() bool {
		vm.sleeps()
		prompt, _ := vm.wakesWith("node_modules own")
		return strings.Contains(prompt, "npm ci")
	}
	requireEqual(t, "after another sleep", needsInstall(), true)
	vm.sh(`sleep 0.05; put node_modules/.package-lock.json`)
	requireEqual(t, "after an install", needsInstall(), false)
	sidecar := vm.start(withNotify)
	vm.turn(`put package-lock.json newer; put node_modules/.package-lock.json newer; put node_modules/cypress/package.json`)
	vm.rewind()
	sidecar.stop()
	requireEqual(t, "after a rewind", needsInstall(), true)
	requireMentions(t, vm.sh(`tuck prompt`), "npx cypress install")
}

func TestAWakeTellsWhatWasRunningAndHowToResume(t *testing.T) {
	t.Parallel()
	needPrograms(t, "python3", "make")
	m := newMachine(t)
	m.sh(`mkdir site; printf 'preview:\n\tpython3 -um http.server -b 127.0.0.1 0\n' >site/Makefile; put ~/.claude/projects/w/4711.jsonl`)
	m.start(withNotify)
	server := m.script(`cd site; HIDDEN=secret make preview TOKEN=secret >"$ROOT/served" 2>&1; true`)
	server.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	must(t, server.Start())
	defer func() { _, _ = syscall.Kill(-server.Process.Pid, syscall.SIGKILL), server.Wait() }()
	port := m.sh(`until grep -soP 'port \K\d+' "$ROOT/served"; do sleep 0.1; done`)
	m.sh(`tuck activity idle --agent claude:4711 --transcript ~/.claude/projects/w/4711.jsonl`)
	m.sleeps()
	m.destroy()
	woken := verb[api.Woken](m, 0, "restore")
	requireEqual(t, "the jobs", fmt.Sprint(woken.Running), "[{make preview TOKEN=… site ["+port+"]}]")
	requireMentions(t, woken.Prompt, "make preview", "port "+port)
	requireEqual(t, "the command", fmt.Sprint(verb[api.Briefing](m, 0, "prompt").ResumeCommand), "&[claude --resume 4711]")
}
