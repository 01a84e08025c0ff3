package journal

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/mattn/go-sqlite3"
)

// CopyDatabase copies someone else's SQLite database as of one moment, its write-ahead log included, while it may be
// in use. Pages keep their places, so that two copies of a database share most of their bytes.
//
// Deprecated: its reader takes locks that can fail the writer. tuck itself no longer uses it.
func CopyDatabase(ctx context.Context, from, to string) error {
	if err := copyDatabase(ctx, from, to); err != nil {
		return fmt.Errorf("copy database %q: %w", from, err)
	}
	return nil
}

func copyDatabase(ctx context.Context, from, to string) error {
	source, err := connect(from, "mode=ro&_busy_timeout=1000")
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := connect(to, "_sync=OFF&_journal=OFF")
	if err != nil {
		return err
	}
	defer target.Close()
	backup, err := target.Backup("main", source, "main")
	if err != nil {
		return err
	}
	// All pages in one step share one read transaction, which a busy writer cannot restart.
	for range 5 {
		if done, err := backup.Step(-1); done || err != nil || ctx.Err() != nil {
			return errors.Join(err, ctx.Err(), backup.Finish())
		}
		time.Sleep(20 * time.Millisecond)
	}
	return errors.Join(errors.New("it stays locked"), backup.Finish())
}

func connect(path, options string) (*sqlite3.SQLiteConn, error) {
	conn, err := (&sqlite3.SQLiteDriver{}).Open((&url.URL{Scheme: "file", Path: path, RawQuery: options}).String())
	if err != nil {
		return nil, err
	}
	typed, _ := conn.(*sqlite3.SQLiteConn)
	return typed, nil
}
