package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"net/url"
	"os"
	"os/exec"

	"github.com/tuck/tuck/policy/brief"
	"github.com/tuck/tuck/sidecar/api"
)

const (
	hook       topic = "hook"
	encryption topic = "encryption"
	template   topic = "wake template"
)

// checkHook shows only the URL's host, since the rest may hold a token.
func checkHook(in Inputs) api.Check {
	settings := in.Config.Hook
	switch {
	case in.HookErr != nil:
		return hook.failed(in.HookErr, "correct the [hook] settings; docs/hook.md describes them")
	case len(settings.Command) > 0:
		return checkHookCommand(settings.Command[0], in.Config.Owner != nil)
	case settings.URL == "":
		return hook.skipped("no hook is set, so the manager learns of a release only from tuck sleep or tuck events")
	}
	target, err := url.Parse(settings.URL)
	switch {
	case err != nil:
		return hook.failed(errors.New("hook.url is not a URL"), "set hook.url to an http:// or https:// URL")
	case settings.SecretFile == "":
		return hook.warning(fmt.Sprintf("events to %q are not signed, so anyone who can reach it can forge a release", target.Host),
			"put a secret that the manager checks in a file, and name it in hook.secret_file")
	case target.Scheme == "http" && !isLoopback(target.Hostname()):
		return hook.warning(fmt.Sprintf("events to %q name paths and branches, and travel unencrypted", target.Host),
			"use an https:// URL")
	}
	return hook.ok("signed events go to %q; none was sent", target.Host)
}

func checkHookCommand(program string, actingForOwner bool) api.Check {
	path, err := exec.LookPath(program)
	switch {
	case errors.Is(err, fs.ErrPermission) && actingForOwner:
		return hook.warning(fmt.Sprintf("the workspace's owner may not run %q, so it was not checked", program),
			"check that root can run it")
	case err != nil:
		return hook.failed(err, "give the absolute path of an executable file as the first element of hook.command")
	}
	return hook.ok("events go to %q; none was sent", path)
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}

const makeKey = "make a key with tuck keygen FILE, name it in encryption.identity_file or TUCK_IDENTITY_FILE, and keep a copy off the VM"

func checkEncryption(in Inputs) api.Check {
	file := in.Config.Encryption.IdentityFile
	switch {
	case in.IdentityErr != nil:
		return encryption.failed(in.IdentityErr, makeKey)
	case len(in.Identities) == 0 && in.Config.Home != "":
		return encryption.warning("home is saved without encryption, and settings files, transcripts and opencode.db there can hold secrets",
			makeKey)
	case len(in.Identities) == 0:
		return encryption.skipped("encryption.identity_file is not set, so whoever can read the store can read the work")
	}
	if info, err := os.Stat(file); err == nil && info.Mode()&0o004 != 0 {
		return encryption.warning(fmt.Sprintf("every user may read the key %q", file), "set the file's mode to 0600")
	}
	return encryption.ok("snapshots are encrypted to the first key in %q", file)
}

// checkTemplate fills the template in for both kinds of agent.
func checkTemplate(in Inputs) api.Check {
	file := in.Config.Wake.Template
	if file == "" {
		return template.skipped("wake.template is not set, so the built-in one is used")
	}
	_, freshErr := brief.Wake{}.Prompt(in.Template)
	_, resumeErr := brief.Wake{Point: brief.Point{Complete: true}, Slept: true}.Prompt(in.Template)
	if err := cmp.Or(in.TemplateErr, freshErr, resumeErr); err != nil {
		return template.failed(err, "correct the template; docs/sleep.md lists its fields")
	}
	return template.ok("%q makes a prompt", file)
}
