package journal

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func openTestState(t *testing.T, path string) *State {
	t.Helper()
	s, err := OpenState(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

func requireState(t *testing.T, s *State, tries int, outbox []Message) {
	t.Helper()
	var got int
	if found, err := s.Get("tries", &got); err != nil || !found || got != tries {
		t.Fatalf("tries = %d, %v, %v; want %d", got, found, err, tries)
	}
	messages, err := s.Outbox()
	if diff := cmp.Diff(outbox, messages); err != nil || diff != "" {
		t.Fatalf("outbox: %v\n%s", err, diff)
	}
}

func TestStateKeepsRecordsAndOutboxOrder(t *testing.T) {
	path := filepath.Join(t.TempDir(), "odd ?#% name.db")
	s := openTestState(t, path)
	if found, err := s.Get("tries", new(int)); found || err != nil {
		t.Fatalf("a new database has a record: %v, %v", found, err)
	}
	z, y, x := Message{ID: "z", Body: []byte("1")}, Message{ID: "y", Body: []byte("2")}, Message{ID: "x", Body: []byte("3")}
	rejected := Message{ID: "y", Body: y.Body, Sent: true, Rejection: "no"}
	for i, outbox := range [][]Message{{z, y}, {z, rejected, x}, {rejected, x}, nil} {
		if err := errors.Join(s.PutWithOutbox("tries", i, outbox), s.Close()); err != nil {
			t.Fatal(err)
		}
		s = openTestState(t, path)
		requireState(t, s, i, outbox)
	}
}

func TestStatesLogStaysSmall(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	s := openTestState(t, path)
	for tries := range 200 {
		if err := s.Put("tries", tries); err != nil {
			t.Fatal(err)
		}
	}
	requireState(t, s, 199, nil)
	if log, err := os.Stat(path + "-wal"); err != nil || log.Size() > 300<<10 {
		t.Errorf("the log is %+v: %v", log, err)
	}
}

func TestStateOutlivesItsDirectory(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "state.db")
	s := openTestState(t, path)
	outbox := []Message{{ID: "a", Body: []byte("1")}}
	err := errors.Join(s.Reopen(), s.Put("tries", 1), os.RemoveAll(dir), s.PutWithOutbox("tries", 2, outbox), os.Mkdir(dir, 0o700), s.Reopen())
	if err != nil {
		t.Fatal(err)
	}
	requireState(t, s, 2, outbox)
	if err := errors.Join(s.Put("tries", 3), s.Close()); err != nil {
		t.Fatal(err)
	}
	requireState(t, openTestState(t, path), 3, outbox)
}

func TestStateRefusesNewerAndDamagedFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	s := openTestState(t, path)
	if _, err := s.db.Exec(`PRAGMA user_version = 2`); err != nil {
		t.Fatal(err)
	}
	s.Close()
	if _, err := OpenState(path); !errors.Is(err, ErrNewer) {
		t.Errorf("newer format: %v", err)
	}

	junk := bytes.Repeat([]byte("junk"), 2048)
	if err := os.WriteFile(path, junk, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := OpenState(path); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("damaged file: %v", err)
	}
	if after, err := os.ReadFile(path); err != nil || !bytes.Equal(after, junk) {
		t.Errorf("the damaged file was changed: %v", err)
	}
}
