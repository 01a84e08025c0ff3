package doctor

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/store"
)

const (
	storeList   topic = "store"
	storeWrite  topic = "store write"
	storeRead   topic = "store read"
	storeSwap   topic = "store conditional write"
	storeDelete topic = "store delete"
	storeAbort  topic = "store multipart cleanup"

	storeRemedy = "name a working store with --store or TUCK_STORE; docs/stores.md lists what it must do"
)

// A probe is one small object under the session's prefix, where keys that are scoped to the session may write.
type probe struct {
	store       store.Store
	prefix, key string
	data        []byte
}

func checkStore(ctx context.Context, in Inputs) []api.Check {
	cfg := in.Config
	p := &probe{prefix: cmp.Or(cfg.Session, store.NoSession) + "/" + store.ProbeDir, data: []byte(rand.Text())}
	p.key = p.prefix + rand.Text()
	if err := p.open(ctx, in); err != nil {
		return skipAfter(storeList.failed(err, storeRemedy), storeWrite, storeRead, storeSwap, storeDelete)
	}
	checks := []api.Check{storeList.ok("%q can be listed", cfg.Store)}
	if cfg.DefaultStore {
		checks[0] = storeList.warning(fmt.Sprintf("the default store %q is lost with this machine", cfg.Store),
			"name an s3:// URL, or a directory on a volume that outlives the VM, with --store or TUCK_STORE")
	}

	if _, err := p.store.Put(ctx, p.key, bytes.NewReader(p.data), int64(len(p.data))); err != nil {
		// The write may have landed all the same. If this fails too, gc takes the probe.
		tidy, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
		defer cancel()
		_ = p.store.Delete(tidy, p.key)
		return append(checks, skipAfter(storeWrite.failed(err, storeRemedy), storeRead, storeSwap, storeDelete)...)
	}
	checks = append(checks, storeWrite.ok("wrote %q", p.key), p.read(ctx), p.swap(ctx), p.delete(context.WithoutCancel(ctx)))
	if store.IsS3(cfg.Store) {
		checks = append(checks, p.abort(ctx))
	}
	return checks
}

func skipAfter(failure api.Check, rest ...topic) []api.Check {
	checks := []api.Check{failure}
	for _, t := range rest {
		checks = append(checks, t.skipped(fmt.Sprintf("the check %q failed", failure.Name)))
	}
	return checks
}

func (p *probe) open(ctx context.Context, in Inputs) (err error) {
	if in.Config.Store == "" {
		return errors.New("no store is named, and the user has no home directory for the default one")
	}
	if p.store, err = store.Open(in.Config.StoreOptions(in.Credentials)); err == nil {
		_, err = p.store.List(ctx, p.prefix)
	}
	return err
}

func (p *probe) read(ctx context.Context) api.Check {
	const remedy = "reach the store directly: a cache or proxy on the way must return what was last written"
	body, _, err := p.store.Get(ctx, p.key)
	if err != nil {
		return storeRead.failed(err, remedy)
	}
	defer body.Close()
	data, err := io.ReadAll(io.LimitReader(body, int64(len(p.data))+1))
	if err != nil {
		return storeRead.failed(err, remedy)
	}
	if !bytes.Equal(data, p.data) {
		return storeRead.failed(errors.New("the store returned other bytes than it was given"), remedy)
	}
	return storeRead.ok("read the same bytes back")
}

func (p *probe) swap(ctx context.Context) api.Check {
	if _, err := store.Probe(ctx, p.store, p.key+"-swap"); err != nil {
		return storeSwap.failed(err, storeRemedy)
	}
	return storeSwap.ok("only a write from the current version is accepted")
}

func (p *probe) delete(ctx context.Context) api.Check {
	const remedy = "allow deletion under the session's prefix, or old snapshots pile up"
	if err := p.store.Delete(ctx, p.key); err != nil {
		return storeDelete.failed(err, remedy)
	}
	objects, err := p.store.List(ctx, p.prefix)
	if err != nil {
		return storeDelete.failed(err, remedy)
	}
	for _, object := range objects {
		if object.Key == p.key {
			return storeDelete.failed(fmt.Errorf("%q is still listed after its deletion", p.key), remedy)
		}
	}
	return storeDelete.ok("deleted the probe")
}

func (p *probe) abort(ctx context.Context) api.Check {
	if err := p.store.Abort(ctx, p.key); err != nil {
		return storeAbort.warning(err.Error(),
			"allow s3:ListBucketMultipartUploads, or give the bucket a lifecycle rule that aborts unfinished uploads")
	}
	return storeAbort.ok("unfinished uploads can be listed")
}
