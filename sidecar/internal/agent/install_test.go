package agent

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

func newMachine(t *testing.T) Machine {
	t.Helper()
	return Machine{Home: t.TempDir(), Root: t.TempDir(), Getenv: func(string) string { return "" }}
}

func put(t *testing.T, file, text string) {
	t.Helper()
	if err := replace(file, []byte(text)); err != nil {
		t.Fatal(err)
	}
}

func content(file string) string {
	data, _ := os.ReadFile(file)
	return string(data)
}

func TestAnInstallKeepsWhatIsThereAndCanBeRepeatedOrUndone(t *testing.T) {
	for name, before := range map[string]string{
		"no file":     "",
		"settings":    "{\n  \"z\": 1.50,\n  \"a\": \"<&>\"\n}\n",
		"other hooks": `{"hooks":{"Stop":[{"matcher":"x","hooks":[{"type":"command","command":"lint"}]}],"Other":[]},"model":"m"}`,
		"comments":    "\ufeff// mine\r\n{\r\n\t\"theme\": \"dark\" // why\r\n}",
	} {
		for _, a := range agents[:3] {
			m := newMachine(t)
			file := a.File(m, false)
			if before != "" {
				put(t, file, before)
			}
			for try, wantChange := range []bool{true, true, false} {
				if changed, err := a.Install(file, []string{[]string{"/old/tuck", "/bin/tuck", "/bin/tuck"}[try]}); err != nil || changed != wantChange {
					t.Fatalf("%s, %s: install %d: changed %v, %v", name, a.Name, try, changed, err)
				}
			}
			after := content(file)
			if strings.Count(after, "/bin/tuck agent hook") != len(a.events) || strings.Contains(after, "/old/") || name != "comments" && !json.Valid([]byte(after)) {
				t.Errorf("%s, %s: installed as\n%s", name, a.Name, after)
			}
			if changed, err := a.Uninstall(file); !changed || err != nil || content(file) != before {
				t.Errorf("%s, %s: undone to %q: %v", name, a.Name, content(file), err)
			}
			if changed, err := a.Uninstall(file); changed || err != nil {
				t.Errorf("%s, %s: undone twice: %v", name, a.Name, err)
			}
		}
	}
}

func TestTheMachinesPluginIsListedBesideOthers(t *testing.T) {
	for _, before := range []string{"", `{"model":"m"}`, `{"plugin":["other"]}`} {
		m, opencode := newMachine(t), agents[3]
		file := filepath.Join(m.Root, opencode.pluginList)
		put(t, file, before)
		for step, listed := range []bool{true, true, false, false} {
			changed, err := opencode.ListPlugin(m, listed)
			if err != nil || changed != (step%2 == 0) || listed != strings.Contains(content(file), `"file:///etc/opencode/tuck.js"`) {
				t.Errorf("step %d on %s: changed %v to %s: %v", step, before, changed, content(file), err)
			}
		}
		if content(file) != before {
			t.Errorf("%s was undone to %s", before, content(file))
		}
	}
}

func TestAFileThatCannotBeUnderstoodIsLeftAlone(t *testing.T) {
	for _, a := range agents {
		for _, text := range []string{`{"hooks": `, `[]`, `{"hooks": []}`, `{"hooks": {"SessionEnd": "x"}}`} {
			file := a.File(newMachine(t), true)
			put(t, file, text)
			if _, err := a.Install(file, []string{"tuck"}); api.CodeOf(err) != api.CodeConfig || content(file) != text {
				t.Errorf("%s: %s became %s: %v", a.Name, text, content(file), err)
			}
		}
	}
}

func TestLinkedSettingsStayLinkedAndPrivate(t *testing.T) {
	dir := t.TempDir()
	real, link := filepath.Join(dir, "dotfiles.json"), filepath.Join(dir, "settings.json")
	if err := os.WriteFile(real, []byte(`{"hooks": null}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(real, link); err != nil {
		t.Fatal(err)
	}
	_, err := agents[0].Install(link, []string{"tuck"})
	if info, _ := os.Stat(real); err != nil || !isLink(link) || !strings.Contains(content(real), "agent hook") || info.Mode() != 0o600 {
		t.Errorf("%v, with mode %v: %s", err, info.Mode(), content(real))
	}
}

func TestTheCommandLineKeepsEachWord(t *testing.T) {
	words := []string{"a b", "it's", "$(x) `y` \\ \"", "", "--socket=/run/x"}
	out, err := exec.CommandContext(t.Context(), "sh", "-c", shellLine(append([]string{"printf", `%s\n`}, words...))).Output()
	if want := strings.Join(words, "\n") + "\n"; err != nil || string(out) != want {
		t.Errorf("got %q, %v", out, err)
	}
}

func TestSurveyNoticesWhatKeepsHooksFromRunning(t *testing.T) {
	t.Setenv("PATH", "")
	m := newMachine(t)
	expect := func(a Agent, problem string) {
		t.Helper()
		for _, w := range Survey(t.Context(), m) {
			if w.Agent == a.Name && (problem == "") == (w.Problem == "") && strings.Contains(w.Problem, problem) {
				return
			}
		}
		t.Errorf("%s: want the problem %q, got %+v", a.Name, problem, Survey(t.Context(), m))
	}
	if found := Survey(t.Context(), m); len(found) > 0 {
		t.Fatalf("found %+v", found)
	}
	for _, a := range agents {
		program := filepath.Join(m.Home, ".local/bin", a.Name)
		put(t, program, "")
		if err := os.Chmod(program, 0o755); err != nil {
			t.Fatal(err)
		}
		expect(a, "does not report")
		file := a.File(m, false)
		if _, err := a.Install(file, []string{"tuck"}); err != nil {
			t.Fatal(err)
		}
		if a.Name == "codex" {
			expect(a, "trusted")
			put(t, filepath.Join(m.Home, ".codex/config.toml"), `hooks.state."`+file+`:stop:0:0".trusted_hash = "sha256:0"`)
		}
		expect(a, "")
		if a.Name == "claude" {
			put(t, file, strings.Replace(content(file), "{", `{"disableAllHooks": true,`, 1))
			expect(a, "hooks off")
			if _, err := a.Install(a.File(m, true), []string{"tuck"}); err != nil {
				t.Fatal(err)
			}
			expect(a, "")
		}
	}
}
