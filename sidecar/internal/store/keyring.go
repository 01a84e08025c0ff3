package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"golang.org/x/sync/singleflight"

	"github.com/tuck/tuck/sidecar/internal/store/awskeys"
)

var errNoKeys = errors.New("no credentials")

// renewalWait is how long a request waits for new keys while the old ones still work.
const renewalWait = time.Second

// A keyring is the library's only source of keys, so it never looks for any itself. Keys are renewed by the first
// request in the last fifth of their life, and an idle sidecar asks for none.
type keyring struct {
	fetch       func() (awskeys.Keys, error)
	credentials *credentials.Credentials
	flight      singleflight.Group

	mu   sync.Mutex
	keys awskeys.Keys
	// due is when to renew, by the wall clock, which alone counts the time that a VM was paused. Zero means never.
	due     time.Time
	changes int
}

func newKeyring(fetch func() (awskeys.Keys, error)) *keyring {
	k := &keyring{fetch: fetch}
	k.credentials = credentials.New(k)
	return k
}

// generation moves whenever one set of keys takes the place of another.
func (k *keyring) generation() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.changes
}

// renew keeps the old keys if there are no new ones: a file may be half written, or a service down for a moment.
// It may stop waiting, and the keys are then there for a later request.
func (k *keyring) renew(ctx context.Context) error {
	fetched := k.flight.DoChan("", func() (any, error) {
		if k.fetch == nil {
			return nil, errors.New("no source is set")
		}
		keys, err := k.fetch()
		k.mu.Lock()
		defer k.mu.Unlock()
		if err == nil {
			if k.keys.AccessKeyID != "" && keys != k.keys {
				k.changes++
			}
			k.keys = keys
		}
		if now := time.Now().Round(0); k.keys.Expiration.IsZero() {
			k.due = time.Time{}
		} else {
			k.due = now.Add(k.keys.Expiration.Sub(now) * 4 / 5)
		}
		return nil, err
	})
	select {
	case result := <-fetched:
		return result.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (k *keyring) current() (keys awskeys.Keys, due time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.keys, k.due
}

// Retrieve implements [credentials.Provider].
func (k *keyring) Retrieve() (credentials.Value, error) {
	keys, due := k.current()
	switch now := time.Now(); {
	case keys.AccessKeyID == "" || !due.IsZero() && now.After(keys.Expiration):
		if err := k.renew(context.Background()); err != nil {
			return keys, fmt.Errorf("%w: %w", errNoKeys, err)
		}
	case !due.IsZero() && now.After(due):
		ctx, cancel := context.WithTimeout(context.Background(), min(renewalWait, keys.Expiration.Sub(now)/2))
		defer cancel()
		_ = k.renew(ctx) // if it keeps failing, the keys expire and the case above says why
	}
	keys, _ = k.current()
	return keys, nil
}

// RetrieveWithCredContext implements [credentials.Provider].
func (k *keyring) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	return k.Retrieve()
}

// IsExpired keeps the library from holding a copy of its own.
func (k *keyring) IsExpired() bool { return true }
