// Package doctor checks that this machine can save and restore, and says how to mend what cannot.
//
// A check does the real thing where that is harmless. It sends the manager no event, and leaves nothing in the store.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"filippo.io/age"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/store/awskeys"
)

// Inputs holds what only root may be able to find out, since the checks run as the workspace's owner.
type Inputs struct {
	Config      *config.Config
	Credentials func() (awskeys.Keys, error)
	Identities  []age.Identity
	// IdentityErr comes from reading the identity file, HookErr from setting up the hook, and FUSEErr from [ProbeFUSE].
	IdentityErr, HookErr, FUSEErr error
	// MountErr comes from trying a mount, if warm.mount is on.
	MountErr error
	// Template is the text of wake.template as the owner reads it, and TemplateErr comes from reading it.
	Template    string
	TemplateErr error
}

// Run makes every check.
func Run(ctx context.Context, in Inputs) api.Diagnosis {
	checks := append(checkGit(ctx, in.Config), checkStore(ctx, in)...)
	checks = append(checks, checkEncryption(in), checkSession(ctx, in, checks), checkHook(in), checkTemplate(in),
		checkInotify(ctx, in.Config), checkFUSE(in), checkMount(in), checkAgents(ctx, in.Config))
	isFailed := func(check api.Check) bool { return check.Verdict == api.VerdictFailed }
	return api.Diagnosis{OK: !slices.ContainsFunc(checks, isFailed), Checks: checks}
}

// A topic is a check's name.
type topic string

func (t topic) ok(format string, args ...any) api.Check {
	return api.Check{Name: string(t), Verdict: api.VerdictOK, Detail: fmt.Sprintf(format, args...)}
}

func (t topic) skipped(why string) api.Check {
	return api.Check{Name: string(t), Verdict: api.VerdictSkipped, Detail: why}
}

func (t topic) warning(detail, remedy string) api.Check {
	return api.Check{Name: string(t), Verdict: api.VerdictWarning, Detail: detail, Remedy: remedy}
}

// failed prefers the error's own hint to remedy.
func (t topic) failed(err error, remedy string) api.Check {
	if coded, ok := errors.AsType[*api.Error](err); ok {
		remedy = cmp.Or(coded.Hint, remedy)
	}
	return api.Check{Name: string(t), Verdict: api.VerdictFailed, Detail: err.Error(), Remedy: remedy}
}
