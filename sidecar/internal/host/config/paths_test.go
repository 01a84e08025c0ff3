package config

import (
	"os"
	"slices"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

func TestDefaultsFollowTheEnclosingRepository(t *testing.T) {
	dir := isolate(t)
	write(t, "my app/.git", "gitdir: elsewhere")
	write(t, "my app/src/main.go", "")
	t.Chdir("my app/src")
	t.Setenv("XDG_STATE_HOME", dir+"/xdg")
	cfg := load(t, "", Flags{})
	equal(t, cfg.Workspace, dir+"/my app")
	equal(t, cfg.Session, deriveSession(cfg.Workspace))
	equal(t, cfg.Store, dir+"/.local/share/tuck/store")
	equal(t, cfg.Socket, dir+"/xdg/tuck/"+cfg.Session+"/tuck.sock")
	equal(t, cfg.Home, "")
	must(t, cfg.NeedWorkspace())
	must(t, cfg.NeedSession())
	requireError(t, load(t, "", Flags{Store: "s3://bucket"}).NeedSession(), api.CodeConfig, "session name is required")

	t.Chdir("/")
	requireError(t, load(t, "", Flags{}).NeedWorkspace(), api.CodeNoWorkspace, "not in a Git repository")
	requireError(t, load(t, "", Flags{}).NeedSession(), api.CodeNoWorkspace, "no session is named")
}

func TestDerivedSessionsNeverChange(t *testing.T) {
	equal(t, deriveSession("/srv/my app"), "my-app-8945ea3e2e")
	equal(t, deriveSession("/srv/日本"), "workspace-3ff0167371")
}

func TestPathsAreRelativeToWhereTheyWereWritten(t *testing.T) {
	dir := isolate(t)
	cfg := load(t, "store = 'store'\nhome = '~'\nhook.command = ['./tell', './as-is']", Flags{Workspace: "work"})
	equal(t, cfg.Store, dir+"/etc/store")
	equal(t, cfg.Home, dir)
	equal(t, cfg.Workspace, dir+"/work")
	equal(t, [2]string(cfg.Hook.Command), [2]string{dir + "/etc/tell", "./as-is"})
}

func TestAWorkspaceHasOneNameBeforeAndAfterItExists(t *testing.T) {
	dir := isolate(t)
	must(t, os.Symlink("disk", "link"))
	before := load(t, "", Flags{Workspace: "link/work/"})
	must(t, os.MkdirAll("disk/work", 0o755))
	equal(t, before.Workspace, dir+"/disk/work")
	equal(t, before.AsWritten(before.Workspace), dir+"/link/work")
	equal(t, before.Session, load(t, "", Flags{Workspace: "disk/work"}).Session)
}

func TestPrivateNamesStateStoreAndSecrets(t *testing.T) {
	dir := isolate(t)
	must(t, os.Symlink("key.2", "key"))
	got := load(t, "encryption.identity_file = '../key'", Flags{Session: "s", Store: "store", State: "state"}).Private()
	if want := []string{dir + "/state", dir + "/store", dir + "/state/tuck.sock", dir + "/key.2", dir + "/.config/tuck/tuck.toml"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestClientFallsBackToTheServiceSocket(t *testing.T) {
	dir := isolate(t)
	cfg, service := load(t, "", Flags{Session: "s"}), dir+"/service.sock"
	equal(t, cfg.clientSocket(service), cfg.Socket)
	write(t, service, "")
	equal(t, cfg.clientSocket(service), service)
	equal(t, load(t, "", Flags{Socket: "named"}).clientSocket(service), dir+"/named")
	write(t, cfg.Socket, "")
	equal(t, cfg.clientSocket(service), cfg.Socket)
}

func TestRootActsForTheWorkspacesOwner(t *testing.T) {
	if os.Geteuid() != 0 {
		if os.Getenv("CI") == "true" {
			t.Fatal("needs root")
		}
		t.Skip("needs root")
	}
	isolate(t)
	must(t, os.Mkdir("theirs", 0o755))
	must(t, os.Chown("theirs", 54321, 54321))
	cfg := load(t, "", Flags{Workspace: "theirs/not/yet"})
	equal(t, *cfg.Owner, Owner{Name: "54321", UID: 54321, GID: 54321})
	requireError(t, cfg.NeedSession(), api.CodeConfig, "no home directory")
	equal(t, load(t, "", Flags{Workspace: "theirs", User: "root"}).Owner, nil)
	_, err := Load(Flags{User: "no-such-user"})
	requireError(t, err, api.CodeConfig, `--user: look up "no-such-user"`)
}
