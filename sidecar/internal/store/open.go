package store

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/store/awskeys"
)

// DefaultStall stands in for a Stall of zero.
const DefaultStall = 30 * time.Second

// Options says where a store is. All but Location, Public and Stall are for S3.
type Options struct {
	// Location is a directory, or s3://bucket/prefix.
	Location string
	// Public lets other users read what is written to a directory, as far as the umask does.
	Public bool
	// Endpoint is the server's URL. Empty means Amazon's.
	Endpoint string
	Region   string
	// CABundle is a file of the only certificate authorities to trust. Empty means the system's.
	CABundle string
	// Credentials fetches the keys. It is called before the first request, before they expire, and whenever the server
	// may have refused them.
	Credentials func() (awskeys.Keys, error)
	// Stall is how long a request may go without progress.
	Stall time.Duration
}

// Open returns the store at a location. It makes no request and creates nothing.
func Open(opts Options) (Store, error) {
	if err := CheckLocation(opts.Location); err != nil {
		return nil, api.Errorf(api.CodeConfig, "open the store: %w", err)
	}
	opts.Stall = cmp.Or(opts.Stall, DefaultStall)
	if IsS3(opts.Location) {
		return openBucket(opts)
	}
	d := &directory{root: opts.Location, stall: opts.Stall, mode: 0o700}
	if opts.Public {
		d.mode = 0o755
	}
	return d, nil
}

// IsS3 says whether a location is in a bucket.
func IsS3(location string) bool { return strings.HasPrefix(location, "s3://") }

var looksLikeURL = regexp.MustCompile(`^["']?([A-Za-z][A-Za-z0-9+.-]*:/|[sS]3:)`)

// CheckLocation says why location cannot be a store's.
func CheckLocation(location string) error {
	if location != strings.TrimSpace(location) {
		return errors.New("starts or ends with a space or a line break")
	}
	if IsS3(location) {
		_, _, err := splitLocation(location)
		return err
	}
	// A mistyped URL must not become a local directory, which would die with the VM.
	if scheme := looksLikeURL.FindString(location); scheme != "" {
		return fmt.Errorf("a store is a directory or s3://bucket/prefix, and cannot start with %q (a server's URL goes in AWS_ENDPOINT_URL)", scheme)
	}
	return nil
}

// splitLocation returns a prefix that is empty or ends in a slash.
func splitLocation(location string) (bucket, prefix string, err error) {
	if strings.Contains(location, "@") && strings.Contains(strings.TrimPrefix(location, "s3://"), ":") {
		return "", "", errors.New("keys do not go in the URL: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	bucket, prefix, _ = strings.Cut(strings.TrimPrefix(location, "s3://"), "/")
	if err := s3utils.CheckValidBucketNameStrict(bucket); err != nil {
		return "", "", fmt.Errorf("bucket %q: %w", bucket, err)
	}
	prefix = strings.TrimRight(prefix, "/")
	if prefix == "" {
		return bucket, "", nil
	}
	if !validKey(prefix) || strings.ContainsAny(prefix, "?#") {
		return "", "", fmt.Errorf(`prefix %q has an empty, "." or ".." segment, or a query`, prefix)
	}
	return bucket, prefix + "/", nil
}

// CheckEndpoint says why endpoint cannot be an S3 server's URL.
func CheckEndpoint(endpoint string) error {
	if endpoint == "" {
		return nil
	}
	parsed, err := url.Parse(endpoint)
	if err != nil || parsed.Hostname() == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return errors.New("must be an http:// or https:// URL")
	}
	if strings.Trim(parsed.Path, "/") != "" || parsed.RawQuery != "" || parsed.User != nil {
		return fmt.Errorf("must be only %s://%s; the bucket goes in the store's s3:// URL", parsed.Scheme, parsed.Host)
	}
	return nil
}
