package snapshot

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"filippo.io/age"

	"github.com/tuck/tuck/sidecar/api"
)

// Each document is written in the oldest format that says all of it, so that an older tuck refuses only what it would
// misread.
const (
	firstFormat = 1
	// pinsFormat is for a head that lists missing parts. An older tuck would prune the only snapshot that has their work.
	pinsFormat = 2
	// TablesFormat is for an index of warm archives that have tables of contents. An older tuck would take them for empty.
	TablesFormat = 3
	// Format is the newest that this tuck reads.
	Format = TablesFormat
)

const maxDocument = 16 << 20

// NewID returns a random name for a snapshot, a payload or a writer.
func NewID() string {
	var raw [6]byte
	_, _ = rand.Read(raw[:]) // it never fails
	return hex.EncodeToString(raw[:])
}

// KeyOf returns a short name that is the same for the same text.
func KeyOf(text string) string { return digest([]byte(text))[:12] }

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// envelope wraps a head or a manifest.
type envelope struct {
	Format int             `json:"format"`
	SHA256 string          `json:"sha256"`
	Body   json.RawMessage `json:"body"`
}

func wrap(body any, format int) ([]byte, error) {
	data, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	if len(data) > maxDocument/2 {
		return nil, fmt.Errorf("the snapshot's description takes %d bytes, which is over the limit", len(data))
	}
	return fmt.Appendf(nil, `{"format":%d,"sha256":%q,"body":%s}`+"\n", format, digest(data), data), nil
}

// unwrap reports what it cannot read under the code damaged.
func unwrap(data []byte, into any, what string, damaged api.Code) error {
	var e envelope
	err := json.Unmarshal(data, &e)
	switch {
	case e.Format > Format:
		return api.Errorf(api.CodeNewerFormat, "%s has format %d, and this tuck reads up to %d", what, e.Format, Format).
			WithHint("upgrade tuck")
	case err != nil:
	case e.Format < firstFormat || digest(e.Body) != e.SHA256:
		err = errors.New("it does not match its digest")
	default:
		err = json.Unmarshal(e.Body, into)
	}
	if err != nil {
		return api.Errorf(damaged, "%s is damaged: %w", what, err)
	}
	return nil
}

// Keys decrypt what is stored, and the first encrypts it. With none, nothing is encrypted.
type Keys []age.Identity

func (k Keys) recipient() (age.Recipient, error) {
	switch identity := k[0].(type) {
	case *age.X25519Identity:
		return identity.Recipient(), nil
	case *age.HybridIdentity:
		return identity.Recipient(), nil
	}
	return nil, api.Errorf(api.CodeConfig, "cannot encrypt to an identity of type %T", k[0])
}

// Name identifies the key that encrypts, and is empty if none does.
func (k Keys) Name() string {
	if len(k) == 0 {
		return ""
	}
	recipient, _ := k.recipient()
	return KeyOf(fmt.Sprint(recipient))
}

type unencrypted struct{ io.Writer }

func (unencrypted) Close() error { return nil }

func (k Keys) encrypt(w io.Writer) (io.WriteCloser, error) {
	if len(k) == 0 {
		return unencrypted{w}, nil
	}
	recipient, err := k.recipient()
	if err != nil {
		return nil, err
	}
	return age.Encrypt(w, recipient)
}

func (k Keys) seal(data []byte) ([]byte, error) {
	var sealed bytes.Buffer
	w, err := k.encrypt(&sealed)
	if err != nil {
		return nil, err
	}
	_, err = w.Write(data)
	err = errors.Join(err, w.Close())
	return sealed.Bytes(), err
}

// decrypt passes through what was stored before encryption was turned on.
func (k Keys) decrypt(stored io.Reader, what string) (io.Reader, error) {
	const signature = "age-encryption.org/"
	in := bufio.NewReader(stored)
	if start, _ := in.Peek(len(signature)); string(start) != signature {
		return in, nil
	}
	const hint = "set encryption.identity_file to the identity that the snapshot was saved with"
	if len(k) == 0 {
		return nil, api.Errorf(api.CodeWrongKey, "%s is encrypted, and no key is set", what).WithHint(hint)
	}
	plain, err := age.Decrypt(in, k...)
	if _, wrong := errors.AsType[*age.NoIdentityMatchError](err); wrong {
		return nil, api.Errorf(api.CodeWrongKey, "%s is encrypted to another key", what).WithHint(hint)
	}
	return plain, err
}
