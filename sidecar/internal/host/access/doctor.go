package access

import (
	"context"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/host/doctor"
	"github.com/tuck/tuck/sidecar/internal/host/mount"
	"github.com/tuck/tuck/sidecar/internal/warm"
)

// Diagnose becomes the owner as far as it can, and checks the set-up. What would stop [BecomeOwner] is a failed check.
func Diagnose(ctx context.Context, cfg *config.Config) (api.Diagnosis, error) {
	inputs := doctor.Inputs{Config: cfg, FUSEErr: doctor.ProbeFUSE()}
	if cfg.Warm.Mount && cfg.Workspace != "" {
		inputs.MountErr = mount.Try(cfg.Workspace, warm.WriteEmptyImage)
	}
	inputs.Identities, inputs.IdentityErr = cfg.Encryption.ReadIdentities()
	if err := grantDirectories(cfg, Needs{State: cfg.NeedSession() == nil}); err != nil {
		return api.Diagnosis{}, err
	}
	a := &Access{cfg: cfg}
	defer a.Close()
	inputs.HookErr = a.keepSecrets(true)
	if inputs.HookErr != nil {
		if err := a.keepSecrets(false); err != nil {
			return api.Diagnosis{}, err
		}
	}
	if err := a.dropPrivileges(); err != nil {
		return api.Diagnosis{}, err
	}
	inputs.Credentials = a.credentials
	inputs.Template, inputs.TemplateErr = ReadTemplate(cfg.Wake.Template)
	return doctor.Run(ctx, inputs), nil
}
