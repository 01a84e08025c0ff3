package snapshot

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"os"
	"sync"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// meter counts and digests what is written to it.
type meter struct {
	hash.Hash
	size int64
}

func (m *meter) Write(p []byte) (int, error) {
	m.size += int64(len(p))
	return m.Hash.Write(p)
}

// tempFile returns a file that has no name, and so outlives no process.
func tempFile(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, "payload-")
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}

// Spool is a payload being written to local disk. An upload can then know its size, and start again.
type Spool struct {
	*os.File
	payload Payload
	stored  *meter
	buffer  *bufio.Writer
	plain   io.WriteCloser
}

// NewSpool starts a payload in dir. It must be closed.
func NewSpool(dir, id string, keys Keys) (*Spool, error) {
	file, err := tempFile(dir)
	if err != nil {
		return nil, err
	}
	s := &Spool{File: file, payload: Payload{ID: id}, stored: &meter{Hash: sha256.New()}}
	s.buffer = bufio.NewWriterSize(io.MultiWriter(file, s.stored), 64<<10)
	if s.plain, err = keys.encrypt(s.buffer); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return s, nil
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// Add appends the bundle that write produces.
func (s *Spool) Add(bundle Bundle, write func(io.Writer) error) error {
	err := write(writerFunc(func(p []byte) (int, error) {
		bundle.Size += int64(len(p))
		return s.plain.Write(p)
	}))
	s.payload.Bundles = append(s.payload.Bundles, bundle)
	return err
}

// Finish completes the payload, which can then be read from the spool.
func (s *Spool) Finish() (Payload, error) {
	err := errors.Join(s.plain.Close(), s.buffer.Flush())
	s.payload.Size, s.payload.SHA256 = s.stored.size, hex.EncodeToString(s.stored.Sum(nil))
	return s.payload, err
}

// ReadPayload downloads a payload into dir, unless ahead has it, and checks its digest; only then does it pass each bundle to use.
// It tells advance how many bytes arrive, and returns the payload's version in the store.
func (l *Line) ReadPayload(ctx context.Context, p Payload, ahead *Download, dir string, advance func(int64), use func(Bundle, io.Reader) error) (version string, err error) {
	var stored io.ReaderAt
	if ahead != nil {
		ahead.Wait()
		stored, version, err = bytes.NewReader(ahead.data.Bytes()), ahead.version, ahead.err
		advance(p.Size)
	} else {
		var file *os.File
		if file, err = tempFile(dir); err != nil {
			return "", err
		}
		defer file.Close()
		stored = file
		version, err = l.download(ctx, p, writerFunc(func(data []byte) (int, error) {
			advance(int64(len(data)))
			return file.Write(data)
		}))
	}
	if err != nil {
		return "", err
	}
	plain, err := l.keys.decrypt(io.NewSectionReader(stored, 0, p.Size), "payload "+p.ID)
	if err != nil {
		return "", err
	}
	for _, bundle := range p.Bundles {
		section := io.LimitReader(plain, bundle.Size)
		if err := use(bundle, section); err != nil {
			return "", err
		}
		if _, err := io.Copy(io.Discard, section); err != nil {
			return "", api.Errorf(api.CodePayloadDamaged, "payload %s is damaged: %w", p.ID, err)
		}
	}
	return version, nil
}

// Download is a payload on its way into memory.
type Download struct {
	// Wait downloads it, or waits for the call that does.
	Wait    func()
	data    bytes.Buffer
	version string
	err     error
}

// Download prepares to read a small payload ahead of [Line.ReadPayload].
func (l *Line) Download(ctx context.Context, p Payload) *Download {
	d := &Download{}
	d.Wait = sync.OnceFunc(func() { d.version, d.err = l.download(ctx, p, &d.data) })
	return d
}

func (l *Line) download(ctx context.Context, p Payload, w io.Writer) (string, error) {
	body, object, err := l.store.Get(ctx, l.prefix+payloadKey(p.ID))
	if errors.Is(err, store.ErrNotFound) {
		return "", MissingPayload(p.ID)
	}
	if err != nil {
		return "", err
	}
	defer body.Close()
	if object.Size != p.Size {
		return "", api.Errorf(api.CodePayloadDamaged, "payload %s is damaged: it has %d bytes, not %d", p.ID, object.Size, p.Size)
	}
	sum := sha256.New()
	if _, err := io.Copy(io.MultiWriter(w, sum), io.LimitReader(body, p.Size)); err != nil {
		return "", err
	}
	if hex.EncodeToString(sum.Sum(nil)) != p.SHA256 {
		return "", api.Errorf(api.CodePayloadDamaged, "payload %s is damaged: it does not match its digest", p.ID)
	}
	return object.Version, nil
}

// MissingPayload returns the error for a payload that the store lacks.
func MissingPayload(id string) error {
	return api.Errorf(api.CodePayloadMissing, "payload %s is missing from the store", id)
}
