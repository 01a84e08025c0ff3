package store

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/tuck/tuck/sidecar/api"
)

// bucket keeps objects under a prefix of an S3 bucket. The library sends each request once; retry.go decides the rest.
type bucket struct {
	client       *minio.Core
	transport    *http.Transport
	keys         *keyring
	pace         *pacer
	name, prefix string
	// location is for messages.
	location string
	stall    time.Duration
	// bareMatch means that the server wants If-Match without quotes.
	bareMatch atomic.Bool
}

func openBucket(opts Options) (Store, error) {
	if err := CheckEndpoint(opts.Endpoint); err != nil {
		return nil, api.Errorf(api.CodeConfig, "the store's endpoint %w", err)
	}
	b := &bucket{location: opts.Location, stall: opts.Stall, pace: &pacer{}, keys: newKeyring(opts.Credentials)}
	if err := b.connect(opts); err != nil {
		return nil, api.Errorf(api.CodeConfig, "open the store %q: %w", opts.Location, err)
	}
	return b, nil
}

func (b *bucket) connect(opts Options) error {
	endpoint, err := url.Parse(cmp.Or(opts.Endpoint, "https://s3.amazonaws.com"))
	if err != nil {
		return err
	}
	if b.name, b.prefix, err = splitLocation(opts.Location); err != nil {
		return err
	}
	if b.transport, err = newTransport(opts.CABundle); err != nil {
		return err
	}
	if isR2(endpoint) {
		b.pace.enable()
	}
	b.client, err = minio.NewCore(endpoint.Host, &minio.Options{
		Creds:      b.keys.credentials,
		Secure:     endpoint.Scheme == "https",
		Transport:  watchedTransport{b.transport},
		Region:     chooseRegion(endpoint, opts.Region),
		MaxRetries: 1,
	})
	if err == nil { // a VPC endpoint does not answer for Amazon's dual-stack hosts
		b.client.SetS3EnableDualstack(strings.Contains(endpoint.Host, ".dualstack."))
	}
	return err
}

func isR2(endpoint *url.URL) bool {
	return strings.HasSuffix(endpoint.Hostname(), ".r2.cloudflarestorage.com")
}

// wellKnown says whether the server is one whose maker documents its conditional writes.
func (b *bucket) wellKnown() bool {
	return isR2(b.client.EndpointURL()) || s3utils.IsAmazonEndpoint(*b.client.EndpointURL())
}

// chooseRegion returns "" only for Amazon, where the library then spends a request on asking.
func chooseRegion(endpoint *url.URL, configured string) string {
	switch {
	case isR2(endpoint):
		return "auto" // AWS_REGION may be set for other programs, and R2 refuses their regions
	case s3utils.IsAmazonEndpoint(*endpoint):
		return configured
	}
	return cmp.Or(configured, "us-east-1")
}

func (b *bucket) List(ctx context.Context, prefix string) ([]Object, error) {
	if err := checkCall(ctx, strings.TrimSuffix(prefix, "/")); err != nil {
		return nil, b.explain("list", prefix, err)
	}
	objects, err := b.list(ctx, prefix)
	return objects, b.explain("list", prefix, err)
}

func (b *bucket) list(ctx context.Context, prefix string) ([]Object, error) {
	options := minio.ListObjectsOptions{Prefix: b.prefix + prefix, Recursive: true, FetchOwner: new(false)}
	return retry(ctx, b, func(ctx context.Context) ([]Object, error) {
		var objects []Object
		for info := range b.client.ListObjectsIter(ctx, b.name, options) {
			if info.Err != nil {
				return nil, info.Err
			}
			// Consoles add markers for folders, which are no objects of ours.
			if key := strings.TrimPrefix(info.Key, b.prefix); validKey(key) {
				objects = append(objects, describeObject(key, info))
			}
		}
		// A cancelled listing just stops.
		return objects, ctx.Err()
	})
}

func (b *bucket) Dirs(ctx context.Context) ([]string, error) {
	options := minio.ListObjectsOptions{Prefix: b.prefix, FetchOwner: new(false)}
	names, err := retry(ctx, b, func(ctx context.Context) ([]string, error) {
		var names []string
		for info := range b.client.ListObjectsIter(ctx, b.name, options) {
			if info.Err != nil {
				return nil, info.Err
			}
			if name, isDir := strings.CutSuffix(strings.TrimPrefix(info.Key, b.prefix), "/"); isDir && validKey(name) {
				names = append(names, name)
			}
		}
		return names, ctx.Err()
	})
	slices.Sort(names)
	return slices.Compact(names), b.explain("list", "/", err)
}

func describeObject(key string, info minio.ObjectInfo) Object {
	return Object{Key: key, Size: info.Size, Version: info.ETag, Modified: info.LastModified}
}

func (b *bucket) Delete(ctx context.Context, keys ...string) error {
	const batchLimit = 1000
	for batch := range slices.Chunk(keys, batchLimit) {
		var objects []minio.ObjectInfo
		for _, key := range batch {
			if err := checkCall(ctx, key); err != nil {
				return b.explain("delete", key, err)
			}
			objects = append(objects, minio.ObjectInfo{Key: b.prefix + key})
		}
		if err := b.try(ctx, func(ctx context.Context) error { return b.deleteBatch(ctx, objects) }); err != nil {
			return b.explain("delete", batch[0], err)
		}
	}
	return nil
}

func (b *bucket) deleteBatch(ctx context.Context, objects []minio.ObjectInfo) error {
	results, err := b.client.RemoveObjectsWithIter(ctx, b.name, slices.Values(objects), minio.RemoveObjectsOptions{})
	if err != nil {
		return err
	}
	for result := range results {
		if result.Err != nil && codeOf(result.Err) != minio.NoSuchKey {
			return result.Err
		}
	}
	return ctx.Err()
}
