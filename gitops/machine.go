package gitops

import "context"

// MachineSettings returns the settings that apply outside any repository: the system's, the user's and the environment's.
func MachineSettings(ctx context.Context) ([]Setting, error) { return listSettings(ctx) }

// HasStaged reports whether the index may differ from HEAD.
func (r *Repo) HasStaged(ctx context.Context) bool {
	return r.git("diff", "--cached", "--quiet", "--no-ext-diff", "--no-textconv").run(ctx) != nil
}
