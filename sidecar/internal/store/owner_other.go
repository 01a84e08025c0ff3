//go:build !linux

package store

// AsOwnerOf just does the work, since only Linux has rights for one thread. What runs elsewhere only reads.
func AsOwnerOf(_ Store, _ string, work func() error) error { return work() }
