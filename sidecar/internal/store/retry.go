package store

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const maxTries = 10

// retry makes one request until it succeeds, fails for good, or stalls.
func retry[T any](ctx context.Context, b *bucket, request func(context.Context) (T, error)) (T, error) {
	tries := b.newTries()
	for {
		watch := tries.begin(ctx)
		result, err := request(watch.ctx)
		if err == nil {
			watch.end()
			return result, nil
		}
		if err = tries.failed(ctx, watch, err); err != nil {
			var none T
			return none, err
		}
	}
}

// try is retry for a request with no result.
func (b *bucket) try(ctx context.Context, request func(context.Context) error) error {
	_, err := retry(ctx, b, func(ctx context.Context) (struct{}, error) { return struct{}{}, request(ctx) })
	return err
}

// tries is the budget of one request. Time in which bytes moved is not charged to it, so a slow link gets as many
// tries as a fast one.
type tries struct {
	bucket *bucket
	pauses backoff.ExponentialBackOff
	count  int
	idle   time.Duration
	// keys is the generation of the keys that signed the last try.
	keys int
	// renewed means that a refusal has already been answered with new keys. A service issues others at every asking.
	renewed bool
}

func (b *bucket) newTries() *tries {
	return &tries{bucket: b, pauses: backoff.ExponentialBackOff{
		InitialInterval: 50 * time.Millisecond, RandomizationFactor: 0.5, Multiplier: 2, MaxInterval: 2 * time.Second,
	}}
}

func (t *tries) begin(ctx context.Context) *watch {
	t.keys = t.bucket.keys.generation()
	return startWatch(ctx, t.bucket.stall)
}

// forgive renews the budget after progress that no retry will have to repeat.
func (t *tries) forgive() {
	t.count, t.idle, t.renewed = 0, 0, false
	t.pauses.Reset()
}

// failed ends a try. It returns nil when it is time for another, or else the error to report.
func (t *tries) failed(ctx context.Context, watch *watch, err error) error {
	b := t.bucket
	stalled := errors.Is(context.Cause(watch.ctx), errStalled)
	t.count, t.idle = t.count+1, t.idle+watch.idle()
	watch.end()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case stalled:
		// After a VM's pause or a change of network, the pooled connections are as dead as this one.
		b.transport.CloseIdleConnections()
		return fmt.Errorf("%w for %v", errStalled, b.stall)
	case denied(err):
		return t.refused(ctx, err)
	case !temporary(err):
		return err
	case t.count >= maxTries || t.idle >= b.stall:
		return fmt.Errorf("after %d tries: %w", t.count, err)
	}

	wait := t.pauses.NextBackOff()
	switch statusOf(err) {
	case http.StatusTooManyRequests:
		b.pace.enable()
		wait += writeInterval
	case 0:
		// A server that refuses the keys of a large upload may hang up before its answer can be read.
		if t.count == 1 {
			_ = b.keys.renew(ctx)
		}
	}
	wait = max(wait, min(watch.retryAfter, b.stall))
	t.idle += wait
	return pause(ctx, wait)
}

// refused returns nil if there are other keys to try.
func (t *tries) refused(ctx context.Context, refusal error) error {
	keys := t.bucket.keys
	if t.renewed {
		return refusal
	}
	t.renewed = true
	if keys.generation() != t.keys {
		return nil // another request has renewed them
	}
	if err := keys.renew(ctx); err == nil && (keys.generation() != t.keys || errors.Is(refusal, errNoKeys)) {
		return nil
	}
	return refusal
}

func pause(ctx context.Context, wait time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(wait):
		return nil
	}
}
