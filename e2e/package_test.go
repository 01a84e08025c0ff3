package e2e

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

// runOnHost runs a program with the developer's own environment, and so with Go's caches.
func runOnHost(program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), "MAKEFLAGS=", "LC_ALL=C")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("run %s: %w\n%s", program, err, out)
	}
	return nil
}

type packageFiles struct{ binary, deb, rpm string }

const packagedVersion = "1.2.3"

var builtPackages = sync.OnceValues(func() (packageFiles, error) {
	dist := filepath.Join(buildDir, "dist")
	if err := runOnHost("make", "-C", "..", "package", "DIST="+dist, "VERSION="+packagedVersion); err != nil {
		return packageFiles{}, err
	}
	debs, _ := filepath.Glob(dist + "/*.deb")
	rpms, _ := filepath.Glob(dist + "/*.rpm")
	if len(debs) != 1 || len(rpms) != 1 {
		return packageFiles{}, errors.New("make package did not leave one .deb and one .rpm")
	}
	return packageFiles{dist + "/tuck", debs[0], rpms[0]}, nil
})

// baseSystem is a tar file of Debian with systemd and Git. It is kept for later runs.
var baseSystem = sync.OnceValues(func() (string, error) {
	if err := runOnHost("make", "-C", "..", ".tools/debian.tar"); err != nil {
		return "", err
	}
	return filepath.Abs("../.tools/debian.tar")
})

func needImageTools(t *testing.T) {
	t.Helper()
	needRoot(t)
	needPrograms(t, "make", "nfpm", "mmdebstrap", "chroot")
}

// installedFiles are what every way to install gives, under its prefix.
var installedFiles = []string{
	"bin/tuck", "lib/systemd/system/tuck.service", "lib/systemd/system/tuck.socket",
	"lib/systemd/system/tuck@.service", "lib/systemd/system/tuck@.socket",
	"share/man/man1/tuck.1.gz", "share/man/man1/tuck-restore.1.gz",
	"share/bash-completion/completions/tuck", "share/fish/vendor_completions.d/tuck.fish",
	"share/doc/tuck/install.md", "share/doc/tuck/openapi.yaml", "share/doc/tuck/examples/tuck.env",
}

func requireInstalled(t *testing.T, prefix string, more ...string) {
	t.Helper()
	for _, name := range slices.Concat(installedFiles, more) {
		if info, err := os.Stat(filepath.Join(prefix, name)); err != nil || info.Size() == 0 || info.Mode()&0o026 != 0o004 {
			t.Errorf("%s should have contents that all can read and only its owner can write: %v, %v", name, info, err)
		}
	}
}

// requireDoesTheMainJob saves and restores with the given binary, away from the checkout.
func requireDoesTheMainJob(m *machine, binary string) {
	m.t.Helper()
	m.binary = binary
	m.sh(`echo edited >>README; put notes.txt; git add notes.txt`)
	m.start(withNotify)
	m.roundTrip()
}

func TestSystemDebInstallsIntoAnImageBeingBuilt(t *testing.T) {
	needImageTools(t)
	t.Parallel()
	base, err := baseSystem()
	must(t, err)
	built, err := builtPackages()
	must(t, err)
	m := newEmptyMachine(t)
	m.sh(`mkdir image; tar -xf "$1" -C image; cp "$2" image/tuck.deb`, base, built.deb)
	inImage := func(script string) string {
		t.Helper()
		return m.sh(`env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin "$(command -v chroot)" image bash -c "$1"`, "W=/\n"+shellPrelude+script)
	}

	inImage(`dpkg --install tuck.deb`)
	requireInstalled(t, m.path("image/usr"), "share/zsh/vendor-completions/_tuck")
	requireMentions(t, inImage(`tuck --version; zcat /usr/share/man/man1/tuck-restore.1.gz`), packagedVersion, ".SH SYNOPSIS", "release")
	inImage(`
		is "$(dpkg --verify tuck)" ''
		. /usr/share/bash-completion/completions/tuck; complete -p tuck
		is "$(systemctl is-enabled tuck.service || true)" disabled
		systemctl enable tuck.service
		systemctl is-enabled tuck.socket

		echo '# mine' >>/etc/tuck/tuck.toml
		dpkg --install tuck.deb
		systemctl is-enabled tuck.service
		grep -q '# mine' /etc/tuck/tuck.toml

		dpkg --purge tuck
		is "$(find /etc /usr -name '*tuck*')" ''`)
}

func TestSystemRPMHoldsTheSameFiles(t *testing.T) {
	needPrograms(t, "make", "nfpm", "rpm", "rpm2archive")
	t.Parallel()
	built, err := builtPackages()
	must(t, err)
	m := newMachine(t)
	query := func(what string) string {
		return m.sh(`rpm --dbpath "$ROOT/db" --query --package "$1" "$2"`, built.rpm, what)
	}
	m.sh(`mkdir "$ROOT/rpm"; rpm2archive - <"$1" | tar -xz -C "$ROOT/rpm"`, built.rpm)

	requireInstalled(t, m.path("rpm/usr"), "share/zsh/site-functions/_tuck")
	requireMentions(t, query("--requires"), "git-core >= 2.39")
	requireMentions(t, query("--scripts"), "postinstall", "preuninstall", "postuninstall")
	requireMentions(t, query("--queryformat=%{VERSION} [%{FILENAMES} %{FILEFLAGS:fflags}\n]"), packagedVersion, "/etc/tuck/tuck.toml cn")
	for _, path := range strings.Fields(query("--list")) {
		if !strings.Contains(path, "tuck") {
			t.Errorf("the package claims %s, which is the system's", path)
		}
	}
	requireDoesTheMainJob(m, m.path("rpm/usr/bin/tuck"))
}

func TestSystemPackagedBinaryNeedsNoLibraries(t *testing.T) {
	needPrograms(t, "make", "nfpm")
	t.Parallel()
	built, err := builtPackages()
	must(t, err)
	binary, err := elf.Open(built.binary)
	must(t, err)
	defer binary.Close()
	libraries, err := binary.ImportedLibraries()
	must(t, err)
	if len(libraries) > 0 || binary.Section(".interp") != nil {
		t.Fatalf("the binary is linked dynamically, to %q", libraries)
	}
}

func TestSystemGoInstallGivesAWorkingBinary(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	must(t, runOnHost("env", "GOBIN="+m.path("gobin"), "go", "install", "../cmd/tuck"))
	requireDoesTheMainJob(m, m.path("gobin/tuck"))
}

func TestSystemMakeInstallGivesAWorkingBinary(t *testing.T) {
	needPrograms(t, "make")
	t.Parallel()
	m := newMachine(t)
	target := func(name string) error {
		return runOnHost("make", "-C", "..", name, "BIN="+madeBinDir(), "DESTDIR="+m.path("stage"), "PREFIX=/opt/tuck")
	}
	must(t, madeBuild())
	must(t, target("install"))

	requireInstalled(t, m.path("stage/opt/tuck"), "share/zsh/site-functions/_tuck")
	requireMentions(t, m.sh(`cat "$ROOT/stage/opt/tuck/lib/systemd/system/tuck.service"`), "\nExecStart=/opt/tuck/bin/tuck run")
	requireDoesTheMainJob(m, m.path("stage/opt/tuck/bin/tuck"))

	m.killSidecars()
	must(t, target("uninstall"))
	m.sh(`is "$(find "$ROOT/stage" -type f)" ''`)
}

func madeBinDir() string { return filepath.Join(buildDir, "made") }

// madeBuild runs `make build` once, for the tests of the targets that depend on it.
var madeBuild = sync.OnceValue(func() error { return runOnHost("make", "-C", "..", "build", "BIN="+madeBinDir()) })
