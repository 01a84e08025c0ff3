package briefing

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/tuck/tuck/policy/brief"
)

// homeTools are the packages that keep a program in one of home's caches, with the command that fetches it.
var homeTools = []struct {
	packages []string
	command  string
}{
	{[]string{"cypress"}, "cypress install"},
	{[]string{"@playwright/test", "playwright"}, "playwright install"},
	{[]string{"puppeteer"}, "puppeteer browsers install"},
}

// homeCommands returns what brings back the things that a workspace's projects keep in home's caches, which no wake has. It looks
// beside the lock files up to two levels down, and beside the caches.
func homeCommands(workspace string, caches, locks []string) (commands []brief.Cache) {
	files, dirs := os.DirFS(workspace), []string{"."}
	for _, lock := range locks {
		if strings.Count(lock, "/") <= 2 && !strings.HasPrefix(lock, ".") && !strings.Contains(lock, "node_modules/") {
			caches = append(caches, lock)
		}
	}
	for _, rel := range caches {
		dirs = append(dirs, path.Dir(rel))
	}
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(dirs))) {
		has := func(name string) bool {
			_, err := fs.Stat(files, path.Join(dir, name))
			return err == nil || slices.Contains(caches, path.Join(dir, name))
		}
		mentions := func(name, text string) bool {
			info, err := fs.Stat(files, path.Join(dir, name))
			if err != nil || !info.Mode().IsRegular() || info.Size() > 32<<20 {
				return false
			}
			data, _ := fs.ReadFile(files, path.Join(dir, name))
			return strings.Contains(string(data), text)
		}
		var run []string
		runner := "npx "
		if has(".pnp.cjs") || !has("node_modules") && mentions("yarn.lock", "__metadata:") {
			run, runner = append(run, "yarn install"), "yarn "
		}
		for lock, command := range map[string]string{"poetry.lock": "poetry install", "Pipfile.lock": "pipenv sync"} {
			if has(lock) && !has(".venv") {
				run = append(run, command)
			}
		}
		slices.Sort(run)
		for _, tool := range homeTools {
			if slices.ContainsFunc(tool.packages, func(name string) bool { return has("node_modules/"+name) || mentions("package.json", `"`+name+`":`) }) {
				run = append(run, runner+tool.command)
			}
		}
		if len(run) > 0 {
			commands = append(commands, brief.Cache{Path: dir, Rebuild: strings.Join(run, " && ")})
		}
	}
	return commands
}
