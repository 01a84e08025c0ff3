package database

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

var modes = map[string]string{
	"wal":              "PRAGMA journal_mode = WAL",
	"wal, exclusive":   "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL",
	"wal, short":       "PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 100; PRAGMA journal_size_limit = 300000",
	"wal, large pages": "PRAGMA page_size = 65536; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL",
	"delete":           "PRAGMA journal_mode = DELETE",
	"delete, synced":   "PRAGMA synchronous = FULL; PRAGMA page_size = 1024; PRAGMA auto_vacuum = FULL",
	"exclusive":        "PRAGMA locking_mode = EXCLUSIVE",
	"truncate":         "PRAGMA journal_mode = TRUNCATE",
	"persist":          "PRAGMA journal_mode = PERSIST; PRAGMA synchronous = NORMAL",
}

// spill makes a transaction reach the disk before it commits.
const spill = "PRAGMA cache_size = 5"

func setPatience(t testing.TB, d time.Duration) {
	was := patience
	patience = d
	t.Cleanup(func() { patience = was })
}

func listing(t *testing.T, path string) (files []status) {
	paths, err := filepath.Glob(path + "*")
	must(t, err)
	for _, path := range paths {
		files = append(files, statusAt(path))
	}
	return files
}

func TestACopyHasWhatWasCommittedAndTouchesNothing(t *testing.T) {
	for name, pragmas := range modes {
		t.Run(name, func(t *testing.T) {
			w := startWriter(t, pragmas, 500)
			w.run("UPDATE tally SET commits = 1")
			w.wantCommits(1)
			w.run(spill + "; BEGIN; UPDATE tally SET commits = 2; UPDATE t SET balance = 1, pad = randomblob(900); DELETE FROM t WHERE id > 400")
			w.wantCommits(1)
			w.run("ROLLBACK; UPDATE tally SET commits = 3; BEGIN; UPDATE t SET balance = 2")
			w.kill()
			before := listing(t, w.path)
			w.wantCommits(3)
			if after := listing(t, w.path); !slices.Equal(before, after) {
				t.Errorf("the files went from %v to %v", before, after)
			}
		})
	}
}

func TestABusyWriterIsCopiedWholeAndNeverFails(t *testing.T) {
	rounds := 8
	if os.Getenv("TUCK_SOAK") != "" {
		rounds = 300
	}
	setPatience(t, time.Minute)
	try := func(name, pragmas, statement string, pause time.Duration) {
		t.Run(name, func(t *testing.T) {
			w := startWriter(t, pragmas+"; "+spill, 1500)
			w.keepBusy(pause, statement)
			for round, last := 0, 0; round < rounds || last < 10; round++ {
				commits, err := w.copy()
				if must(t, err); commits < last {
					t.Fatalf("a copy has %d commits, after one with %d", commits, last)
				}
				last = commits
			}
		})
	}
	for name, pragmas := range modes {
		try(name, pragmas, "", time.Millisecond)
	}
	try("wal, no pause", modes["wal"], "", 0)
	try("wal, truncated", modes["wal"], "PRAGMA wal_checkpoint(TRUNCATE)", 10*time.Millisecond)
	try("changing modes", "", "PRAGMA journal_mode = WAL; UPDATE t SET k = random() WHERE id % 50 = 0; PRAGMA journal_mode = DELETE", 5*time.Millisecond)
	try("vacuumed", "", "VACUUM", 5*time.Millisecond)
	try("memory", "PRAGMA journal_mode = MEMORY", "", time.Millisecond)
	was := beneathOverlay
	defer func() { beneathOverlay = was }()
	beneathOverlay = func() bool { return true }
	try("memory, beneath the overlay", "PRAGMA journal_mode = MEMORY", "", 5*time.Millisecond)
}

func TestTheLogIsFollowedAcrossGenerations(t *testing.T) {
	w := startWriter(t, modes["wal"], 2000)
	// Each generation is shorter than the one before, and leaves its end to be read.
	w.run("PRAGMA wal_checkpoint(TRUNCATE); UPDATE t SET k = 0")
	source, err := os.Open(w.path)
	must(t, err)
	defer source.Close()
	file, err := os.Open(w.path + logSuffix)
	must(t, err)
	defer file.Close()
	target, err := os.Create(filepath.Join(t.TempDir(), "copy"))
	must(t, err)
	defer target.Close()
	c, log := &copier{path: w.path, replica: newReplica(source, target)}, followLog(file)
	must(t, c.pass(t.Context(), log.catchUp))
	for _, rows := range []string{"1000", "100"} {
		w.run("UPDATE t SET k = -id WHERE id = 1999; PRAGMA wal_checkpoint; UPDATE t SET k = random() WHERE id < " + rows + " AND id % 50 = 0")
		must(t, log.catchUp())
	}
	must(t, errors.Join(c.readRetired(log), c.applyLog(log)))

	w.run("PRAGMA wal_checkpoint; UPDATE t SET k = 1; PRAGMA wal_checkpoint(TRUNCATE)")
	if err := log.catchUp(); !errors.Is(err, errMoved) {
		t.Errorf("after a generation that it never saw, the follower says %v", err)
	}
	copied := &writer{t: t, path: target.Name(), rows: w.rows}
	copied.wantCommits(0)
}

func TestAWriterWithNoJournalIsWaitedFor(t *testing.T) {
	setPatience(t, 200*time.Millisecond)
	w := startWriter(t, "PRAGMA journal_mode = MEMORY; PRAGMA locking_mode = EXCLUSIVE", 500)
	w.wantCommits(0)
	w.run(spill + "; BEGIN; UPDATE t SET k = random(), pad = randomblob(2000)")
	if _, err := w.copy(); !errors.Is(err, ErrBusy) {
		t.Errorf("half a transaction gives %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Copy(ctx, w.path, t.TempDir(), true); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled copy gives %v", err)
	}
}

func TestADatabaseAtRestIsPlain(t *testing.T) {
	w := startWriter(t, modes["wal"], 10)
	copied, err := Copy(t.Context(), w.path, t.TempDir(), false)
	must(t, err) // its lock gives the writer away
	copied.Close()
	before := StampOf(w.path)
	w.run("UPDATE tally SET commits = 1")
	w.kill()
	if StampOf(w.path) == before {
		t.Error("a commit to the log left the stamp as it was")
	}
	if _, err := Copy(t.Context(), w.path, t.TempDir(), false); !errors.Is(err, ErrPlain) {
		t.Errorf("got %v, want ErrPlain", err)
	}
}

func TestDamageIsKeptAsItIs(t *testing.T) {
	w := startWriter(t, "", 100)
	w.close()
	whole, err := os.ReadFile(w.path)
	must(t, err)
	garbage := []byte(strings.Repeat("garbage ", 1000))
	must(t, errors.Join(os.WriteFile(w.path+logSuffix, garbage, 0o600), unix.Mkfifo(w.path+journalSuffix, 0o600)))
	for name, c := range map[string]struct {
		content []byte
		plain   bool
	}{
		"pages":     {content: slices.Concat(whole[:4096], garbage, whole[4096:])},
		"cut short": {content: whole[:5000]},
		"header":    {content: slices.Concat(whole[:16], garbage), plain: true},
		"empty":     {plain: true},
	} {
		must(t, os.WriteFile(w.path, c.content, 0o600))
		copied, err := Copy(t.Context(), w.path, t.TempDir(), true)
		if errors.Is(err, ErrPlain) != c.plain || Is(c.content) == c.plain {
			t.Errorf("%s: got %v", name, err)
		}
		if !c.plain {
			var got bytes.Buffer
			_, err := got.ReadFrom(copied)
			if must(t, errors.Join(err, copied.Close())); !bytes.Equal(got.Bytes(), c.content) {
				t.Errorf("%s: the copy differs", name)
			}
		}
	}
}

func TestCompanionsLeadBackToTheirDatabase(t *testing.T) {
	for _, path := range Companions("dir/app") {
		if got := Of(path); got != "dir/app" {
			t.Errorf("%q belongs to %q", path, got)
		}
	}
	if got := Of("dir/app"); got != "" {
		t.Errorf("a database belongs to %q", got)
	}
}

// BenchmarkCopy shows how large and how busy a database can be.
func BenchmarkCopy(b *testing.B) {
	for _, mode := range []string{"wal", "delete"} {
		for size, rows := range map[string]int{"3MB": 4_000, "30MB": 40_000, "300MB": 400_000} {
			for _, pause := range []time.Duration{0, 20 * time.Millisecond, 200 * time.Millisecond} {
				b.Run(mode+"/"+size+"/"+pause.String(), func(b *testing.B) {
					w, dir, busy := startWriter(b, modes[mode], rows), b.TempDir(), 0
					w.keepBusy(pause, "")
					for b.Loop() {
						copied, err := Copy(b.Context(), w.path, dir, true)
						if errors.Is(err, ErrBusy) {
							busy++
							continue
						}
						must(b, errors.Join(err, copied.Close()))
					}
					b.ReportMetric(float64(busy)/float64(b.N), "busy/op")
				})
			}
		}
	}
}
