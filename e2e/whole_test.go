package e2e

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tuck/tuck/sidecar/api"
)

func TestLiveDatabasesAreCopiedWhole(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		mode                   watchMode
		file, journal, prepare string
	}{
		"an agent's":              {noSidecar, "home/.local/share/opencode/opencode.db", "wal", ``},
		"an agent's, journal":     {withNotify, "home/.local/share/opencode/opencode.db", "delete", ``},
		"ignored":                 {withNotify, "work/dev.db", "wal", `echo 'dev.db*' >.gitignore`},
		"with no extension":       {noSidecar, "work/data/store", "truncate", ``},
		"tracked":                 {withNotify, "work/fixture.bin", "wal", `touch "$1"; commit Fixture; git push -q`},
		"in a Git directory":      {withNotify, "work/.git/tool/state", "persist", ``},
		"beneath the overlay":     {withOverlay, "work/dev.db", "wal", ``},
		"overlay, with a journal": {withOverlay, "work/dev.db", "delete", ``},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			copyLiveDatabase(t, c.mode, c.file, c.journal, c.prepare)
		})
	}
}

// copyLiveDatabase saves while transactions move sums between rows. A torn copy has the wrong total.
func copyLiveDatabase(t *testing.T, mode watchMode, file, journal, prepare string) {
	m := newMachine(t)
	m.sh(`parents "$1"; `+prepare, m.path(file))
	m.start(mode)
	db, err := sql.Open("sqlite3", m.path(file)+"?_sync=off&_busy_timeout=60000&_journal="+journal)
	must(t, err)
	defer db.Close()
	db.SetMaxOpenConns(1)
	_, err = db.Exec(`CREATE TABLE account (id INTEGER PRIMARY KEY, balance, ballast); CREATE TABLE turn (n);
		WITH RECURSIVE n(id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM n WHERE id < 999)
		INSERT INTO account SELECT id, 0, randomblob(2000) FROM n`)
	must(t, err)
	const transfer = `BEGIN IMMEDIATE; INSERT INTO turn VALUES (0);
		UPDATE account SET balance = balance + 1 WHERE id = last_insert_rowid() % 500;
		UPDATE account SET balance = balance - 1 WHERE id = 999 - last_insert_rowid() % 500; COMMIT`
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var writer errgroup.Group
	writer.Go(func() (err error) {
		for err == nil && ctx.Err() == nil {
			_, err = db.Exec(transfer)
			time.Sleep(time.Millisecond)
		}
		return err
	})
	w := m.newWitness()
	requireSaved := func() {
		var committed, turns, total int
		must(t, db.QueryRow(`SELECT count(*) FROM turn`).Scan(&committed))
		m.save()
		w.sees("test")
		restored, err := sql.Open("sqlite3", w.path(file))
		must(t, err)
		defer restored.Close()
		var verdict string
		must(t, restored.QueryRow(`SELECT (SELECT * FROM pragma_integrity_check), (SELECT count(*) FROM turn), sum(balance) FROM account`).
			Scan(&verdict, &turns, &total))
		if verdict != "ok" || total != 0 || turns < committed {
			t.Fatalf("the copy is %q, with a total of %d and %d of %d transactions", verdict, total, turns, committed)
		}
	}
	for range scaled(2, 30) {
		requireSaved()
	}
	stop()
	if err := writer.Wait(); err != nil {
		t.Fatalf("the agent's write failed: %v", err)
	}
	requireSaved()
	_, err = db.Exec(transfer) // in WAL mode this touches only the log
	must(t, err)
	requireSaved()
}

func TestADamagedDatabaseIsSavedAsItsBytes(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		m := newMachine(t)
		db, err := sql.Open("sqlite3", m.path("whole.db"))
		must(t, err)
		_, err = db.Exec(`CREATE TABLE t AS SELECT randomblob(50000)`)
		must(t, errors.Join(err, db.Close()))
		m.start(mode)
		m.sh(`head -c 5000 ../whole.db >cut.db; { head -c 100 ../whole.db; head -c 9000 /dev/urandom; } >pages.db
			cp ../whole.db log.db; noise log.db-wal 9000; printf 'SQLite format 3\0' >header.db; put orphan.db-journal
			exec 7>>cut.db 8>>pages.db; save`)
		m.roundTrip()
	}, noSidecar, withNotify)
}

func TestWhatOnlyWorksWholeFitsWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ dir, evidence string }{
		"PostgreSQL":       {"work/local/pg", "PG_VERSION"},
		"MySQL":            {"home/mysql", "ibdata1"},
		"conda":            {"home/envs/science", "conda-meta/history"},
		"a global package": {"home/.local/lib/node_modules/@scope/tool", "package.json"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.configure("capture.max_optional = '300KB'")
			m.start(withNotify)
			w := m.newWitness()
			requireFiles := func(script string, want int) {
				t.Helper()
				m.saveEdit(`cd "$1"; `+script, m.path(c.dir))
				w.sees("test")
				w.sh(`is "$(find "$1" -type f 2>/dev/null | wc -l)" "$2"; test -f local/note`, w.path(c.dir), fmt.Sprint(want))
			}
			m.sh(`echo local >.gitignore; put local/note; mkdir -p "$1"`, m.path(c.dir))
			requireFiles(`noise a/small 100; noise b/table 400000`, 1)
			requireFiles(`put `+c.evidence, 0)
			requireFiles(`noise b/table 1000`, 3)
			requireFiles(`for i in 1 2 3 4; do noise "b/more$i" 90000; done`, 0)
		})
	}
}

func TestOptionalRoomIsSharedFairly(t *testing.T) {
	t.Parallel()
	inModes(t, func(t *testing.T, mode watchMode) {
		m := newMachine(t)
		m.configure("capture.max_optional = '200KB'")
		m.sh(`printf '%s\n' .env data logs scratch >.gitignore; mkdir logs; head -c 600000 /dev/urandom | split -a 3 -b 300 - logs/`)
		m.start(mode)
		m.save()
		m.saveEdit(`noise .env 3000; noise data/app.sqlite 60000; noise scratch/notes 9000; noise ~/.profile 5000`)
		want := m.describe("./logs")
		m.destroy()
		m.restore()
		requireSame(t, "all but the crowded directory", want, m.describe("./logs"))
		m.sh(`kept=$(ls logs | wc -l); ((0 < kept && kept < 2000))`)
		requireMentions(t, m.tuck("prompt").stdout, "logs", "incomplete")
	}, noSidecar, withNotify)
}

func TestFilesThatHoverOverTheBudgetLeaveTheStoreBounded(t *testing.T) {
	t.Parallel()
	const budget = 100_000
	m := newMachine(t)
	m.configure(fmt.Sprintf("retention.keep = 2\ncapture.interval = '0s'\ncapture.max_optional = '%dB'", budget))
	m.start(withNotify)
	random := seededRandom(t)
	for turn := range scaled(30, 300) {
		script := fmt.Sprintf(`echo '*.o' >.gitignore; put note %d;`, turn)
		for file := range 12 {
			script += fmt.Sprintf(`noise %d.o %d;`, file, budget/10+random.IntN(budget/30))
		}
		if m.saveEdit(script); m.storeBytes() > 10*budget {
			t.Fatalf("after %d saves the store holds %d bytes", turn+1, m.storeBytes())
		}
	}
	verb[api.Verified](m, 0, "verify")
}

func TestLostStateLosesNoLastVersion(t *testing.T) {
	t.Parallel()
	for _, lost := range []string{`"$TUCK_STATE"/journal.db*`, `"$TUCK_STATE"`} {
		t.Run(strings.Trim(lost, `"$*`), func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.configure("capture.max_file = '50KB'\nretention.keep = 1")
			m.saveEdit(`put deep/data small; put README edited; put ~/.claude/projects/chat.jsonl`)
			want := m.describe()
			m.sh(`noise deep/data 99000; noise README 99000; noise ~/.claude/projects/chat.jsonl 99000`)
			for range 2 {
				m.sh(`rm -r ` + lost)
				if saved := verb[api.Saved](m, 3, "save", "--adopt"); !skipOf(t, saved.Skipped, "deep/data").Stale {
					t.Errorf("saved %+v", saved)
				}
			}
			newest := m.listed()[0].ID
			m.destroy()
			m.tuck("restore", "--snapshot", newest)
			requireSame(t, "the restored machine", want, m.describe())
		})
	}
}

func TestAnIgnoredServerDirectoryWithATooLargeFileIsOptional(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure("capture.max_file = '100KB'")
	saved := m.saveEdit(`put .gitignore pg; put pg/PG_VERSION; noise pg/base/table 200000`)
	requireEqual(t, "its tier", skipOf(t, saved.Skipped, "pg").Tier, api.TierOptional)
}
