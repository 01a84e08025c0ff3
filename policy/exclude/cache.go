package exclude

import (
	"fmt"
	"slices"
	"strings"
)

// Evidence tells what is in and around a directory.
type Evidence interface {
	Inside(name string) bool
	// Beside takes a path from the directory above. It starts with "../" to ask further up, though never past the root.
	Beside(name string) bool
	// CacheTag reports whether a CACHEDIR.TAG with the right signature is inside.
	CacheTag() bool
}

// toolRule recognises a directory that a tool generates. Each list that is not empty must have a name present.
type toolRule struct {
	names, beside, inside []string
	rebuild               string
}

var (
	nodeModules = []string{"node_modules"}
	packageJSON = []string{"package.json"}
	gradleFiles = []string{"build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"}
	pythonFiles = []string{
		"__init__.py", "__main__.py", "main.py", "app.py", "manage.py", "conftest.py", "setup.py",
		"pyproject.toml", "requirements.txt",
	}
	// projectFiles show that someone works in a directory, as after `python -m venv .`.
	projectFiles = append([]string{"package.json", "Cargo.toml", "go.mod", "src"}, pythonFiles...)
)

// npmInstall is for a package with no lock file beside it.
const npmInstall = "npm install"

// workInCaches has, by the name of a cache, the names in it that people edit and no command makes again.
var workInCaches = map[string][]string{
	"node_modules": {".pnpm_patches"}, // from `pnpm patch` until `pnpm patch-commit`
}

// toolRules are tried in order.
var toolRules = []toolRule{
	{names: nodeModules, beside: []string{"pnpm-lock.yaml"}, rebuild: "pnpm install --frozen-lockfile"},
	{names: nodeModules, beside: []string{"pnpm-workspace.yaml"}, rebuild: "pnpm install"},
	{names: nodeModules, beside: []string{"yarn.lock"}, rebuild: "yarn install"},
	{names: nodeModules, beside: []string{"bun.lock", "bun.lockb"}, rebuild: "bun install"},
	{names: nodeModules, beside: []string{"package-lock.json", "npm-shrinkwrap.json"}, rebuild: "npm ci"},
	{names: nodeModules, beside: packageJSON, rebuild: npmInstall},
	{names: []string{".next"}, beside: packageJSON, rebuild: "npx next build"},
	{names: []string{".nuxt"}, beside: packageJSON, rebuild: "npx nuxt prepare"},
	{names: []string{".svelte-kit"}, beside: packageJSON, rebuild: "npx svelte-kit sync"},
	{names: []string{".turbo", ".parcel-cache", ".angular", ".pnpm-store"}, beside: packageJSON, rebuild: refills},

	{names: []string{"__pycache__"}, beside: pythonFiles, rebuild: refills},
	{names: []string{".tox"}, beside: []string{"tox.ini", "tox.toml", "pyproject.toml", "setup.cfg"}, rebuild: "tox --notest"},
	{names: []string{".nox"}, beside: []string{"noxfile.py"}, rebuild: "nox --install-only"},

	{names: []string{"target"}, beside: []string{"Cargo.toml"}, rebuild: "cargo build"},

	{names: []string{"go-build", "gocache", ".gocache", ".go-cache"}, inside: []string{"trim.txt"}, rebuild: refills},
	{names: []string{".gomodcache", ".modcache"}, beside: []string{"go.mod"}, inside: []string{"cache"}, rebuild: "go mod download"},

	{names: []string{"target"}, beside: []string{"pom.xml"}, rebuild: "mvn package"},
	{names: []string{"target"}, beside: []string{"build.sbt"}, rebuild: "sbt compile"},
	{names: []string{".gradle"}, beside: gradleFiles, rebuild: refills},
	{names: []string{"build"}, beside: gradleFiles, inside: []string{"classes", "intermediates", "kotlin", "tmp"}, rebuild: "gradle assemble"},
}

// venvInstallers fill a Python environment, by the file beside it that lists the packages.
var venvInstallers = []struct{ beside, rebuild string }{
	{"uv.lock", "uv sync"},
	{"poetry.lock", "poetry install"},
	{"pdm.lock", "pdm install"},
	{"Pipfile.lock", "pipenv sync"},
}

var toolRulesByName, vouchedFor = indexToolRules()

func indexToolRules() (byName map[string][]toolRule, vouched map[string][]string) {
	byName, vouched = map[string][]toolRule{}, map[string][]string{}
	for _, rule := range toolRules {
		for _, name := range rule.names {
			byName[name] = append(byName[name], rule)
			for _, file := range rule.beside {
				vouched[file] = append(vouched[file], name)
			}
		}
	}
	return byName, vouched
}

// Cache reports whether dir can be rebuilt, and the command that does so when run in the directory above it.
// The command is empty when none is needed or known. A directory with a Keep pattern beneath it is still a cache.
func (r *Rules) Cache(dir Place, e Evidence) (rebuild string, ok bool) {
	if r.keep.cover(dir) {
		return "", false
	}
	for _, rule := range r.caches {
		if rule.matches(dir) {
			return rule.rebuild, true
		}
	}
	if dir.InHome {
		rebuild, ok = homeCaches[dir.Path]
		if ok {
			return rebuild, true
		}
		if base(dir.Path) == "node_modules" && (strings.Contains(dir.Path, "lib/node_modules/") || selfOrParent(dir.Path, IsAgentProgram)) { // it is part of a program
			return "", false
		}
	}
	rebuild, ok = byEvidence(base(dir.Path), e)
	if !ok || e.Inside(".git") {
		return "", false
	}
	if rebuild == npmInstall {
		rebuild = memberRebuild(dir.Path, e)
	}
	return rebuild, true
}

// memberRebuild returns the command for a node_modules with no lock file beside it. The members of a package manager's
// workspace share the nearest lock file above them.
func memberRebuild(dir string, e Evidence) string {
	if e.Inside(".package-lock.json") { // npm made it, whatever lies above
		return npmInstall
	}
	for levels := 1; levels <= strings.Count(dir, "/"); levels++ {
		above := func(name string) bool { return name != "package.json" && e.Beside(strings.Repeat("../", levels)+name) }
		if above("package-lock.json") && !above("pnpm-lock.yaml") { // `npm ci` in a member would remove the others' packages
			break
		}
		for _, rule := range toolRulesByName["node_modules"] {
			if slices.ContainsFunc(rule.beside, above) {
				return rule.rebuild
			}
		}
	}
	return npmInstall
}

// Work reports whether p is, or lies beneath, something that people have edited inside a cache: a pnpm patch in
// progress, or one of [Machine.Kept]. It is as precious as an untracked file, although Git ignores it.
func (r *Rules) Work(p Place) bool {
	if len(r.keptInRoot) > 0 && selfOrParent(p.Path, func(path string) bool { return r.keptInRoot[path] }) {
		return true
	}
	parent := ""
	for name := range strings.SplitSeq(p.Path, "/") {
		if slices.Contains(workInCaches[parent], name) {
			return true
		}
		parent = name
	}
	return false
}

// Vouches returns the names of the sibling directories for which a file of this name is evidence.
// The caller must not change the result.
func (r *Rules) Vouches(file string) []string { return vouchedFor[file] }

func byEvidence(name string, e Evidence) (rebuild string, ok bool) {
	for _, rule := range toolRulesByName[name] {
		if anyOrNone(rule.beside, e.Beside) && anyOrNone(rule.inside, e.Inside) {
			return rule.rebuild, true
		}
	}
	if e.Inside("pyvenv.cfg") {
		return venvRebuild(name, e), !slices.ContainsFunc(projectFiles, e.Inside)
	}
	return refills, e.CacheTag()
}

func anyOrNone(names []string, present func(string) bool) bool {
	return len(names) == 0 || slices.ContainsFunc(names, present)
}

func venvRebuild(name string, e Evidence) string {
	for _, installer := range venvInstallers {
		if e.Beside(installer.beside) {
			return installer.rebuild
		}
	}
	dir := ShellWord("./" + name)
	create := "python3 -m venv " + dir
	switch {
	case e.Beside("requirements.txt"):
		return create + " && " + dir + "/bin/pip install -r requirements.txt"
	case e.Beside("pyproject.toml"), e.Beside("setup.py"):
		return create + " && " + dir + "/bin/pip install -e ."
	}
	return create
}

// RebuildAround returns a command that rebuilds a cache, and keeps the files that are in it now.
func RebuildAround(name, rebuild string) string {
	dir, aside := ShellWord("./"+name), ShellWord("./"+name+".work")
	return fmt.Sprintf("mv %s %s && (%s) && cp -RP --remove-destination %[2]s/. %[1]s && rm -rf %[2]s", dir, aside, rebuild)
}

var plainWord = lazily(`^[\w./-]+$`)

// ShellWord quotes a word for the shell, if it needs that.
func ShellWord(word string) string {
	if plainWord().MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
