package database

import (
	"bufio"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const writerVariable = "_TUCK_TEST_WRITER"

func TestMain(m *testing.M) {
	if path := os.Getenv(writerVariable); path != "" {
		if err := serveWriter(path); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	os.Exit(m.Run())
}

// serveWriter runs each line of its input as SQL, with no busy timeout. The line "busy PAUSE ROWS STATEMENT" makes it
// commit transfers until its input ends, each followed by the statement.
func serveWriter(path string) error {
	db, err := sql.Open("sqlite3", "file:"+path+"?_busy_timeout=0")
	if err != nil {
		return err
	}
	db.SetMaxOpenConns(1)
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		if words := strings.SplitN(lines.Text(), " ", 4); words[0] == "busy" {
			ended, end := context.WithCancel(context.Background())
			defer end()
			go func() { lines.Scan(); end() }()
			fmt.Println()
			return keepWriting(ended, db, words[1:])
		}
		if _, err := db.Exec(lines.Text()); err != nil {
			return err
		}
		fmt.Println()
	}
	return db.Close()
}

func keepWriting(ctx context.Context, db *sql.DB, words []string) error {
	pause, err := time.ParseDuration(words[0])
	var rows int
	if _, scanErr := fmt.Sscan(words[1], &rows); err != nil || scanErr != nil {
		return errors.Join(err, scanErr)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for ctx.Err() == nil {
		script, moves := "BEGIN;", 1+random.IntN(10)
		ending := "UPDATE tally SET commits = commits + 1; COMMIT;"
		if random.IntN(20) == 0 {
			moves, ending = 40, "ROLLBACK;"
		}
		for range moves {
			script += fmt.Sprintf(`UPDATE t SET balance = balance - 1, pad = randomblob(%d) WHERE id = %d;
				UPDATE t SET balance = balance + 1, k = random() WHERE id = %d;`,
				random.IntN(1200), 1+random.IntN(rows), 1+random.IntN(rows))
		}
		if _, err := db.Exec(script + ending + words[2]); err != nil {
			return err
		}
		time.Sleep(pause)
	}
	return db.Close()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A writer is another process, since a process does not see its own locks. Its database has balances that add up to
// zero after every transaction.
type writer struct {
	t       testing.TB
	path    string
	rows    int
	cmd     *exec.Cmd
	input   io.WriteCloser
	replies *bufio.Reader
}

func startWriter(t testing.TB, pragmas string, rows int) *writer {
	w := &writer{t: t, path: filepath.Join(t.TempDir(), "data"), rows: rows, cmd: exec.Command(os.Args[0])}
	w.cmd.Env, w.cmd.Stderr = append(os.Environ(), writerVariable+"="+w.path), os.Stderr
	output, err := w.cmd.StdoutPipe()
	must(t, err)
	w.input, err = w.cmd.StdinPipe()
	must(t, errors.Join(err, w.cmd.Start()))
	w.replies = bufio.NewReader(output)
	t.Cleanup(func() {
		if w.cmd.ProcessState == nil {
			w.close()
		}
	})
	w.run("PRAGMA synchronous = OFF; " + pragmas)
	w.run("CREATE TABLE t (id INTEGER PRIMARY KEY, k, balance, pad); CREATE INDEX i ON t (k); CREATE TABLE tally AS SELECT 0 AS commits")
	w.run(fmt.Sprintf("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT %d) "+
		"INSERT INTO t SELECT i, random(), 0, randomblob(600) FROM n", rows))
	return w
}

func (w *writer) run(line string) {
	w.t.Helper()
	_, err := io.WriteString(w.input, line+"\n")
	must(w.t, err)
	_, err = w.replies.ReadString('\n')
	must(w.t, err)
}

func (w *writer) keepBusy(pause time.Duration, statement string) {
	w.run(fmt.Sprintf("busy %s %d %s", pause, w.rows, statement))
}

// close fails the test if any statement of the writer's did.
func (w *writer) close() { must(w.t, errors.Join(w.input.Close(), w.cmd.Wait())) }

func (w *writer) kill() {
	must(w.t, w.cmd.Process.Kill())
	_ = w.cmd.Wait() // which reports the signal
}

// copy checks a copy, and returns how many transfers it holds.
func (w *writer) copy() (commits int, err error) {
	w.t.Helper()
	dir := w.t.TempDir()
	defer os.RemoveAll(dir)
	copied, err := Copy(w.t.Context(), w.path, dir, true)
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		w.t.Errorf("%s was left behind", left[0].Name())
	}
	if err != nil {
		return 0, err
	}
	defer copied.Close()
	data, err := io.ReadAll(copied)
	must(w.t, errors.Join(err, os.WriteFile(dir+"/copy", data, 0o600)))
	db, err := sql.Open("sqlite3", dir+"/copy")
	must(w.t, err)
	defer db.Close()
	var verdict string
	var rows, sum int
	must(w.t, db.QueryRow("PRAGMA integrity_check(1)").Scan(&verdict))
	must(w.t, db.QueryRow("SELECT count(*), sum(balance), (SELECT commits FROM tally) FROM t").Scan(&rows, &sum, &commits))
	if verdict != "ok" || rows != w.rows || sum != 0 {
		w.t.Fatalf("the copy is %q, with %d of %d rows that add up to %d", verdict, rows, w.rows, sum)
	}
	return commits, nil
}

func (w *writer) wantCommits(want int) {
	w.t.Helper()
	if got, err := w.copy(); got != want || err != nil {
		w.t.Errorf("the copy has %d commits, %v; want %d", got, err, want)
	}
}
