package config

import (
	"bytes"

	"filippo.io/age"

	"github.com/tuck/tuck/sidecar/api"
)

// ReadIdentities returns the keys in the identity file, or none if no file is named.
func (e Encryption) ReadIdentities() ([]age.Identity, error) {
	path := e.IdentityFile
	if path == "" && e.Required {
		return nil, api.Errorf(api.CodeConfig, "encryption.required is set, but there is no key").
			WithHint("set encryption.identity_file, or pass the credential tuck.identity; systemd before 251 does not look in /etc/credstore")
	}
	if path == "" {
		return nil, nil
	}
	data, err := readSmall(path)
	if err != nil {
		return nil, api.Errorf(api.CodeConfig, "read encryption.identity_file: %w", err).WithHint("name a readable file that `tuck keygen` wrote")
	}
	identities, err := age.ParseIdentities(bytes.NewReader(bytes.TrimPrefix(data, []byte("\ufeff"))))
	if err != nil {
		// The parser's error is left out, because it can quote the key.
		return nil, api.Errorf(api.CodeConfig, "encryption.identity_file: %q does not hold an age identity", path).
			WithHint("it must be a file that `tuck keygen` wrote, with a line that starts AGE-SECRET-KEY-, and no passphrase")
	}
	return identities, nil
}
