package sidecar

import (
	"path/filepath"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/host/access"
)

// Keygen makes an encryption key in a new file.
func Keygen(file string) (api.Key, error) {
	file, err := filepath.Abs(file)
	if err != nil {
		return api.Key{}, err
	}
	recipient, err := access.WriteIdentity(file)
	return api.Key{File: api.Path(file), Recipient: recipient}, err
}
