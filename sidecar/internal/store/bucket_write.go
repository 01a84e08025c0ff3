package store

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/minio/minio-go/v7"
)

// A requestBody is the body of one request, with the digests that let the server refuse it if it arrives changed.
type requestBody struct {
	body         io.ReaderAt
	offset, size int64
	md5, sha256  string
}

func newPiece(body io.ReaderAt, offset, size int64) (requestBody, error) {
	p := requestBody{body: body, offset: offset, size: size}
	weak, strong := md5.New(), sha256.New()
	if _, err := io.CopyN(io.MultiWriter(weak, strong), p.reader(), size); err != nil {
		return p, fmt.Errorf("read the %d bytes to upload: %w", size, err)
	}
	p.md5, p.sha256 = base64.StdEncoding.EncodeToString(weak.Sum(nil)), hex.EncodeToString(strong.Sum(nil))
	return p, nil
}

func (p requestBody) reader() io.Reader { return io.NewSectionReader(p.body, p.offset, p.size) }

func (b *bucket) Put(ctx context.Context, key string, body io.ReaderAt, size int64) (version string, err error) {
	switch err = checkCall(ctx, key); {
	case err != nil:
	case size > PartSize:
		version, err = b.putParts(ctx, key, body, size)
	default:
		version, err = b.putWhole(ctx, key, body, size, minio.PutObjectOptions{})
	}
	return version, b.explain("write", key, err)
}

// putWhole makes a single PUT, the only kind of write on which a condition holds.
func (b *bucket) putWhole(ctx context.Context, key string, body io.ReaderAt, size int64, options minio.PutObjectOptions) (string, error) {
	whole, err := newPiece(body, 0, size)
	if err != nil {
		return "", err
	}
	// Only turns off signing in chunks: the digest of the whole body is signed instead.
	options.DisableContentSha256 = true
	return retry(ctx, b, func(ctx context.Context) (string, error) {
		info, err := b.client.PutObject(ctx, b.name, b.prefix+key, whole.reader(), size, whole.md5, whole.sha256, options)
		return needETag(info.ETag, err)
	})
}

// needETag keeps a bare 200 from something that is no S3 server from counting as a write.
func needETag(etag string, err error) (string, error) {
	if err == nil && etag == "" {
		return "", errNotS3
	}
	return etag, err
}

func (b *bucket) Swap(ctx context.Context, key string, data []byte, old string) (string, error) {
	version, err := b.swap(ctx, key, data, old)
	return version, b.explain("write", key, err)
}

func (b *bucket) swap(ctx context.Context, key string, data []byte, old string) (string, error) {
	if err := checkCall(ctx, key); err != nil {
		return "", err
	}
	bare := b.bareMatch.Load()
	version, err := b.swapAs(ctx, key, data, old, bare)
	if !bare && errors.Is(err, errMatchRefused) {
		// Ceph, and the services built on it, compare the quotes too.
		version, err = b.swapAs(ctx, key, data, old, true)
		b.bareMatch.Store(err == nil)
	}
	return version, err
}

var errMatchRefused = fmt.Errorf("%w: a write from the current version was refused", errUnconditional)

// swapAs writes If-Match with quotes, as the standard has it, or bare.
func (b *bucket) swapAs(ctx context.Context, key string, data []byte, old string, bare bool) (string, error) {
	var options minio.PutObjectOptions
	switch {
	case old == "":
		options.SetMatchETagExcept("*")
	case bare:
		ctx = context.WithValue(ctx, bareMatchKey{}, old)
	default:
		options.SetMatchETag(old)
	}
	if err := b.pace.wait(ctx, key); err != nil {
		return "", err
	}
	version, err := b.putWhole(ctx, key, bytes.NewReader(data), int64(len(data)), options)
	b.pace.wrote(key)
	if err == nil {
		return version, nil
	}
	if rejectsConditions(err) {
		return "", fmt.Errorf("%w: %w", errUnconditional, err)
	}

	// A try whose reply was lost may have won, and then it is what made the next one fail.
	refused := statusOf(err) == http.StatusPreconditionFailed || codeOf(err) == minio.NoSuchKey
	if !refused {
		var cancel context.CancelFunc
		ctx, cancel = b.afterthought(ctx)
		defer cancel()
	}
	now, readErr := b.readBack(ctx, key, data)
	known := readErr == nil || codeOf(readErr) == minio.NoSuchKey
	switch {
	case now.same:
		return now.version, nil
	case codeOf(err) == "" && known && now.version != old:
		// A server that refuses a large write may hang up before its answer can be read.
		return "", ErrConflict
	case !refused:
		return "", err
	case !known:
		return "", fmt.Errorf("find out whose write came first: %w", readErr)
	case old != "" && now.version == old:
		return "", errMatchRefused
	}
	return "", ErrConflict
}

// stored is an object's version, and whether its bytes are the ones that were looked for.
type stored struct {
	version string
	same    bool
}

func (b *bucket) readBack(ctx context.Context, key string, data []byte) (stored, error) {
	return retry(ctx, b, func(ctx context.Context) (stored, error) {
		body, info, _, err := b.client.GetObject(ctx, b.name, b.prefix+key, minio.GetObjectOptions{})
		if err != nil {
			return stored{}, err
		}
		defer body.Close()
		read, err := io.ReadAll(io.LimitReader(body, int64(len(data))+1))
		return stored{info.ETag, info.ETag != "" && bytes.Equal(read, data)}, err
	})
}

// afterthought bounds what is still done once a call has failed, so that a dead store does not cost a second stall.
func (b *bucket) afterthought(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, min(b.stall, 3*time.Second))
}

// writeInterval is how often R2 lets one key be written.
const writeInterval = time.Second

// A pacer spaces the swaps of a key, on R2 and on any server that has answered 429. It remembers only the last key,
// because a process swaps the same one over and over.
type pacer struct {
	mu      sync.Mutex
	enabled bool
	key     string
	last    time.Time
}

func (p *pacer) enable() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.enabled = true
}

func (p *pacer) wrote(key string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.key, p.last = key, time.Now()
}

func (p *pacer) wait(ctx context.Context, key string) error {
	p.mu.Lock()
	due, left := p.enabled && p.key == key, writeInterval-time.Since(p.last)
	p.mu.Unlock()
	if !due {
		return nil
	}
	return pause(ctx, left)
}
