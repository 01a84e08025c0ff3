package journal

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"sync"

	_ "github.com/mattn/go-sqlite3" // the driver
)

// ErrNewer means that a later version of tuck wrote the database.
var ErrNewer = errors.New("written by a newer version of tuck")

const stateVersion = 1

const stateSchema = `
BEGIN;
CREATE TABLE records (key TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE outbox (
	seq       INTEGER PRIMARY KEY AUTOINCREMENT,
	id        TEXT NOT NULL UNIQUE,
	body      BLOB NOT NULL,
	sent      INTEGER NOT NULL,
	rejection TEXT NOT NULL
);
PRAGMA user_version = 1;
COMMIT;`

// State is the database of what cannot be rebuilt, such as the sleep budget and the outbox. A write is on disk
// when it returns. It is safe for concurrent use.
type State struct {
	path string

	mu   sync.Mutex
	db   *sql.DB
	file os.FileInfo
}

// OpenState opens or creates the database. It leaves a damaged or newer one as it is.
func OpenState(path string) (*State, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("open state database: %w", err)
	}
	s := &State{path: path}
	if err := s.open(); err != nil {
		return nil, fmt.Errorf("open state database %q: %w", path, err)
	}
	return s, nil
}

func (s *State) open() error {
	dsn := url.URL{Scheme: "file", Path: s.path, RawQuery: "_sync=FULL&_busy_timeout=5000"}
	db, err := sql.Open("sqlite3", dsn.String())
	if err != nil {
		return err
	}
	// The one connection is never closed, so it still reaches the data after the file has been deleted.
	db.SetMaxOpenConns(1)
	if err := prepareState(db); err != nil {
		return errors.Join(err, db.Close())
	}
	file, err := os.Stat(s.path)
	if err != nil {
		return errors.Join(err, db.Close())
	}
	s.db, s.file = db, file
	return nil
}

func prepareState(db *sql.DB) error {
	var version int
	if err := db.QueryRow(`PRAGMA user_version`).Scan(&version); err != nil {
		return err
	}
	if version > stateVersion {
		return fmt.Errorf("format %d: %w", version, ErrNewer)
	}
	var verdict string
	if err := db.QueryRow(`PRAGMA quick_check(1)`).Scan(&verdict); err != nil {
		return err
	}
	if verdict != "ok" {
		return fmt.Errorf("it is damaged: %s", verdict)
	}
	// The records are few and small, and SQLite would let their log grow to 4 MiB.
	if _, err := db.Exec(`PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 64`); err != nil || version == stateVersion {
		return err
	}
	_, err := db.Exec(stateSchema)
	return err
}

// Close closes the database.
func (s *State) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.db.Close()
}

// Get decodes the record under key into a pointer.
func (s *State) Get(key string, into any) (found bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var data []byte
	err = s.db.QueryRow(`SELECT value FROM records WHERE key = ?`, key).Scan(&data)
	if errors.Is(err, sql.ErrNoRows) {
		return false, nil
	}
	if err == nil {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		return false, fmt.Errorf("read %q from %q: %w", key, s.path, err)
	}
	return true, nil
}

// Put stores value, as JSON, under key.
func (s *State) Put(key string, value any) error {
	return s.write(key, value, func(*sql.Tx) error { return nil })
}

// write stores a record, and whatever also does, in one transaction.
func (s *State) write(key string, value any, also func(*sql.Tx) error) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("write %q to %q: %w", key, s.path, err)
		}
	}()
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	tx, err := s.db.Begin()
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.Exec(`REPLACE INTO records VALUES (?, ?)`, key, data); err != nil {
		return err
	}
	if err := also(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// Reopen puts all that the open database holds back at its path, after its directory was deleted and made again.
// It does nothing if the file is still there.
func (s *State) Reopen() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if file, err := os.Stat(s.path); err == nil && os.SameFile(file, s.file) && s.db.Ping() == nil {
		return nil
	}
	if err := s.recreate(); err != nil {
		return fmt.Errorf("recreate state database %q: %w", s.path, err)
	}
	return nil
}

func (s *State) recreate() error {
	if s.db.Ping() != nil {
		return s.open() // an earlier call put the file back, and then failed to open it
	}
	temp := s.path + ".new"
	for _, stale := range []string{temp, s.path + "-wal", s.path + "-shm"} {
		if err := os.Remove(stale); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	if _, err := s.db.Exec(`VACUUM INTO ?`, temp); err != nil {
		return err
	}
	if err := syncStatePath(temp); err != nil {
		return err
	}
	if err := os.Rename(temp, s.path); err != nil {
		return err
	}
	// Closing removes the log by name, so it must come before the new connection makes its own.
	_ = s.db.Close()
	return errors.Join(s.open(), syncStatePath(filepath.Dir(s.path)))
}

func syncStatePath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}
