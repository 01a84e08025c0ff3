package session

import (
	"context"
	"errors"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/tuck/tuck/sidecar/internal/publish"
	"github.com/tuck/tuck/sidecar/internal/store"
	"github.com/tuck/tuck/sidecar/internal/wake"
)

// slowStore holds back every upload while it is shut.
type slowStore struct {
	store.Store
	shut    sync.RWMutex
	arrived chan struct{}
}

func (s *slowStore) Put(ctx context.Context, key string, body io.ReaderAt, size int64) (string, error) {
	if !s.shut.TryRLock() {
		select {
		case s.arrived <- struct{}{}:
		default:
		}
		s.shut.RLock()
	}
	defer s.shut.RUnlock()
	return s.Store.Put(ctx, key, body, size)
}

// duringAnUpload runs a step while a session's second save is held up in the store, and then lets that finish.
func duringAnUpload(t *testing.T, step func(s *Session, first Saved)) *Session {
	t.Helper()
	dir := t.TempDir()
	o := optionsIn(t, dir)
	slow := &slowStore{Store: o.Store, arrived: make(chan struct{}, 1)}
	o.Store = slow
	sh(t, dir, `git init -q workspace; put workspace/file first`)
	s := open(t, o)
	first := save(t, s)
	sh(t, dir, `put workspace/file second`)
	slow.shut.Lock()
	ended := make(chan error)
	go func() {
		_, err := s.Save(t.Context(), SaveOptions{})
		ended <- err
	}()
	<-slow.arrived
	defer func() {
		slow.shut.Unlock()
		must(t, <-ended)
	}()
	step(s, first)
	return s
}

func TestAReleaseIsRecordedWithoutWaitingForAnUpload(t *testing.T) {
	var released string
	s := duringAnUpload(t, func(s *Session, first Saved) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		released = first.ID
		if err := s.SetRelease(ctx, &publish.Release{Snapshot: released}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("past its deadline: %v", err)
		}
	})
	save(t, s)
	if !s.Publisher.Main().Head.Released(released) {
		t.Errorf("the next save left the head with the release %+v", s.Publisher.Main().Head.Release)
	}
}

func TestCapturesDuringAnUploadAreStoredInOrder(t *testing.T) {
	var stores []func(context.Context) (Saved, error)
	states := []string{"third", "fourth"}
	s := duringAnUpload(t, func(s *Session, _ Saved) {
		for _, state := range states {
			sh(t, s.options.Workspace, `put file "$1"`, state)
			later, err := s.CaptureTurn(t.Context(), nil)
			must(t, err)
			stores = append(stores, later)
		}
		sh(t, s.options.Workspace, `put file "never captured"`)
	})
	for _, i := range []int{1, 0} {
		saved, err := stores[i](t.Context())
		must(t, err)
		if got := s.Publisher.Main().Head.Snapshots[1-i].ID; got != saved.ID {
			t.Errorf("the head has %s in the place of %s", got, saved.ID)
		}
		fresh := optionsIn(t, t.TempDir())
		fresh.Name, fresh.Store = states[i], s.options.Store
		must(t, open(t, fresh).Restore(t.Context(), wake.Request{From: s.options.Name, Snapshot: saved.ID}, func(wake.Result) {}))
		if got := sh(t, fresh.Workspace, `cat file`); got != states[i] {
			t.Errorf("the capture of %q holds %q", states[i], got)
		}
	}
}
