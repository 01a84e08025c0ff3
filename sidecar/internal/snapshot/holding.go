package snapshot

import (
	"context"
	"errors"
	"io"
	"path"
	"regexp"
	"strings"
	"sync"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/store"
)

// A Objects is all that a store held under one session's name when it was read. Reading it takes no key.
type Objects struct {
	api.Session

	store   store.Store
	prefix  string
	objects map[string]store.Object
	// heads has every line, by the key of its head, whether that exists or not.
	heads map[string]storedHead
}

// A storedHead has no version if it is missing.
type storedHead struct {
	Head
	data    []byte
	version string
	sound   bool
}

// lineObject matches what only a session holds, from the session's prefix on.
var lineObject = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(side/[0-9a-f]{12}/(head$)?)?(snapshots/[0-9a-f]{12}\.json|payloads/[0-9a-f]{12}\.bundle|uploads/[0-9a-f]{12}|warm/pieces/[0-9a-f]{64}|$)`)
})

// ReadHolding returns nil unless the name is a session's: a store may be shared with other programs' data.
func ReadHolding(ctx context.Context, s store.Store, session string) (*Objects, error) {
	h := &Objects{Session: api.Session{Name: session}, store: s, prefix: session + "/", heads: map[string]storedHead{}}
	main, headErr := h.readHead(ctx, h.prefix+headKey)
	if code := api.CodeOf(headErr); code == api.CodeNewerFormat || code == api.CodeStoreStalled || code == api.CodeStoreDenied {
		return nil, headErr
	}
	if !main.sound {
		if found, err := h.hasLine(ctx); err != nil || !found {
			return nil, err
		}
	}
	if headErr != nil {
		return nil, headErr
	}
	h.heads[h.prefix+headKey] = main
	var err error
	if h.objects, err = h.list(ctx); err != nil {
		return nil, err
	}
	for key := range h.objects {
		rest, isSide := strings.CutPrefix(key, h.prefix+sideDir)
		writer, _, isLine := strings.Cut(rest, "/")
		key = h.prefix + sideDir + writer + "/" + headKey
		if _, read := h.heads[key]; isSide && isLine && !read {
			if h.heads[key], err = h.readHead(ctx, key); err != nil {
				return nil, err
			}
		}
	}
	h.summarise(main)
	return h, nil
}

func (h *Objects) readHead(ctx context.Context, key string) (head storedHead, err error) {
	body, object, err := h.store.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return head, nil
	}
	if err != nil {
		return head, err
	}
	defer body.Close()
	if head.data, err = io.ReadAll(io.LimitReader(body, maxDocument)); err != nil {
		return head, err
	}
	err = unwrap(head.data, &head.Head, "the session's head", api.CodeHeadDamaged)
	if api.CodeOf(err) == api.CodeNewerFormat {
		return head, err
	}
	head.version, head.sound = object.Version, err == nil && head.Nonce != ""
	return head, nil
}

// hasLine looks only where a line keeps its objects, since another program's prefix may hold millions.
func (h *Objects) hasLine(ctx context.Context) (bool, error) {
	for _, dir := range []string{manifestDir, payloadDir, intentDir, sideDir, WarmDir} {
		objects, err := h.store.List(ctx, h.prefix+dir)
		if err != nil {
			return false, err
		}
		for _, object := range objects {
			if lineObject().MatchString(strings.TrimPrefix(object.Key, h.prefix)) {
				return true, nil
			}
		}
	}
	return false, nil
}

// nestedObject matches, from the session's prefix on, what a line holds beneath some directory, and gives that directory.
var nestedObject = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^([^/]+)/(.+/)?(head|snapshots/[0-9a-f]{12}\.json|payloads/[0-9a-f]{12}\.bundle)$`)
})

// list leaves out the sessions of another store whose location lies within this session's prefix.
func (h *Objects) list(ctx context.Context) (map[string]store.Object, error) {
	listed, err := h.store.List(ctx, h.prefix)
	foreign := map[string]bool{}
	for _, object := range listed {
		if match := nestedObject().FindStringSubmatch(strings.TrimPrefix(object.Key, h.prefix)); match != nil && match[1]+"/" != sideDir {
			foreign[match[1]] = true
		}
	}
	objects := make(map[string]store.Object, len(listed))
	for _, object := range listed {
		if dir, _, _ := strings.Cut(strings.TrimPrefix(object.Key, h.prefix), "/"); !foreign[dir] {
			objects[object.Key] = object
		}
	}
	return objects, err
}

func (h *Objects) summarise(main storedHead) {
	hasManifest := false
	h.Parent = main.Parent
	for key, object := range h.objects {
		h.Objects, h.Bytes = h.Objects+1, h.Bytes+object.Size
		if object.Modified.After(h.LastWrite) {
			h.LastWrite = object.Modified.UTC()
		}
		hasManifest = hasManifest || path.Dir(key)+"/" == h.prefix+manifestDir
	}
	for _, head := range h.heads {
		h.Snapshots += len(head.Snapshots)
		if len(head.Snapshots) > 0 && head.Snapshots[0].Time.After(h.LastSave) {
			h.LastSave = head.Snapshots[0].Time
		}
	}
	switch {
	case !main.sound && (hasManifest || main.version != ""):
		h.State = api.SessionDamaged
	case main.Writer == remover:
		h.State = api.SessionRemoving
	case len(main.Snapshots) == 0:
		h.State = api.SessionEmpty
	case main.Release != nil:
		h.State = api.SessionReleased
	case main.Snapshots[0].Complete:
		h.State = api.SessionSaved
	default:
		h.State = api.SessionPartial
	}
}
