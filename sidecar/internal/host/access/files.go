package access

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"filippo.io/age"

	"github.com/tuck/tuck/sidecar/api"
)

// maxNamedFile bounds the files that settings name: an identity, a release event, a template.
const maxNamedFile = 1 << 20

func readNamedFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readBounded(file)
}

func readBounded(file *os.File) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(file, maxNamedFile+1))
	if len(data) > maxNamedFile {
		return nil, fmt.Errorf("%q is larger than 1 MiB", file.Name())
	}
	return bytes.TrimPrefix(data, []byte("\ufeff")), err
}

// WriteIdentity makes a key in a new file that only its owner can read, and returns the key's public half.
func WriteIdentity(path string) (recipient string, err error) {
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", fmt.Errorf("make the key's directory: %w", err)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return "", api.Errorf(api.CodeFailed, "%q exists, and may be the only key to a session", path).WithHint("name a new file")
	}
	if err != nil {
		return "", fmt.Errorf("write the key: %w", err)
	}
	_, err = fmt.Fprintf(file, "# public key: %s\n%s\n", identity.Recipient(), identity)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return "", fmt.Errorf("write the key: %w", errors.Join(err, os.Remove(path)))
	}
	return identity.Recipient().String(), nil
}

// ReadRelease returns the manager's release event, or nil. The setting names a file, or "-" for standard input, or is
// the event itself.
func (s *Settings) ReadRelease() (event []byte, err error) {
	switch given := strings.TrimSpace(cmp.Or(s.Flags.Release, os.Getenv("TUCK_RELEASE"))); {
	case strings.HasPrefix(given, "{") && !json.Valid([]byte(given)):
		return nil, api.Errorf(api.CodeConfig, "the release event in --release or TUCK_RELEASE is not JSON").
			WithHint("systemd drops the backslashes of an unquoted value in tuck.env: put the event in a file, and name that")
	case strings.HasPrefix(given, "{"):
		return []byte(given), nil
	case given == "-":
		event, err = readBounded(os.Stdin)
	case s.Config.Release != "":
		event, err = readNamedFile(s.Config.Release)
	}
	if err != nil {
		return nil, api.Errorf(api.CodeConfig, "read the release event: %w", err).
			WithHint("--release and TUCK_RELEASE take a file that holds the event's JSON, or the JSON itself")
	}
	return event, nil
}

// ReadTemplate returns the text of wake.template, or "" if path is empty.
func ReadTemplate(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	data, err := readNamedFile(path)
	if err != nil {
		return "", api.Errorf(api.CodeConfig, "read wake.template: %w", err).WithHint("name a file that the workspace's owner can read")
	}
	return string(data), nil
}
