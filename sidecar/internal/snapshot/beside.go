package snapshot

import (
	"io"

	"github.com/tuck/tuck/sidecar/api"
)

// WarmDir holds a session's own caches, beneath its prefix.
const WarmDir = "warm/"

// What is stored beside the snapshots is encrypted and wrapped as they are.

// Seal encrypts data.
func (k Keys) Seal(data []byte) ([]byte, error) { return k.seal(data) }

// Decrypt undoes Seal. What names the object in errors.
func (k Keys) Decrypt(stored io.Reader, what string) (io.Reader, error) {
	return k.decrypt(stored, what)
}

// SealDocument stores a value as a manifest is stored: as JSON with a format and a digest, encrypted.
func (k Keys) SealDocument(body any, format int) ([]byte, error) {
	data, err := wrap(body, format)
	if err != nil {
		return nil, err
	}
	return k.seal(data)
}

// ReadDocument undoes SealDocument.
func (k Keys) ReadDocument(stored io.Reader, into any, what string) error {
	plain, err := k.decrypt(stored, what)
	if err != nil {
		return err
	}
	data, err := io.ReadAll(io.LimitReader(plain, maxDocument))
	if err != nil {
		return err
	}
	return unwrap(data, into, what, api.CodeManifestDamaged)
}
