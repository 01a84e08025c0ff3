//go:build !linux

package config

// Only Linux has mount namespaces.
func (*loader) refuseOtherMounts(_, _ string) error { return nil }
