package journal

import (
	"database/sql"
	"errors"
	"maps"
	"strings"
	"time"
)

// flushDelay lets marks reach the database in batches.
const flushDelay = 2 * time.Second

type mark struct {
	seq, since int64
	// treeSeq is the sequence number of the last mark that covered all beneath the path.
	treeSeq int64
}

// Mark is a changed path.
type Mark struct {
	Path string
	// Tree means that anything beneath the path may have changed too.
	Tree bool
}

// Mark records that an absolute path changed, and reports whether that matters: it does not inside a cache.
func (j *Journal) Mark(path string, tree bool) bool {
	j.marking.Lock()
	defer j.marking.Unlock()
	for dir := path; len(j.caches) > 0 && dir != ""; {
		dir = dir[:max(0, strings.LastIndexByte(dir, '/'))]
		if _, cached := j.caches[dir]; cached {
			return false
		}
	}
	m, known := j.marks[path]
	if !known {
		m.since = time.Now().UnixNano()
	}
	if !known || tree && m.treeSeq == 0 {
		j.touch(path)
	}
	j.seq++
	m.seq = j.seq
	if tree {
		m.treeSeq = j.seq
	}
	j.marks[path] = m
	return true
}

// touch schedules the path's rows to be written.
func (j *Journal) touch(path string) {
	j.unwritten[path] = struct{}{}
	if j.flush == nil {
		// A failure is harmless: the marks stay in memory, and a restart sweeps.
		j.flush = time.AfterFunc(flushDelay, func() { _ = j.write(func(*sql.Tx) error { return nil }) })
	}
}

// Since returns the paths marked after a sequence number, and the number of the last mark.
func (j *Journal) Since(after int64) (marks []Mark, last int64) {
	j.marking.Lock()
	defer j.marking.Unlock()
	for path, m := range j.marks {
		if m.seq > after {
			marks = append(marks, Mark{path, m.treeSeq > after})
		}
	}
	return marks, j.seq
}

// Ack clears the marks up to a sequence number. A path that was marked again stays dirty.
func (j *Journal) Ack(upTo int64) {
	j.marking.Lock()
	defer j.marking.Unlock()
	left := map[string]mark{} // a new map, since an old one keeps its size
	for path, m := range j.marks {
		if m.seq > upTo {
			left[path] = m
		} else {
			j.touch(path)
		}
	}
	j.marks = left
}

// Dirty counts the marked paths, and says when the first of them was marked.
func (j *Journal) Dirty() (count int, oldest time.Time) {
	j.marking.Lock()
	defer j.marking.Unlock()
	for m := range maps.Values(j.marks) {
		if since := time.Unix(0, m.since); oldest.IsZero() || since.Before(oldest) {
			oldest = since
		}
	}
	return len(j.marks), oldest
}

// MarkCache records that a directory can be rebuilt by a command, so that changes beneath it are not marked.
func (j *Journal) MarkCache(dir, rebuild string) {
	j.marking.Lock()
	defer j.marking.Unlock()
	if old, known := j.caches[dir]; !known || old != rebuild {
		j.caches[dir] = rebuild
		j.touch(dir)
	}
}

// UnmarkCache records that a directory is no cache.
func (j *Journal) UnmarkCache(dir string) {
	j.marking.Lock()
	defer j.marking.Unlock()
	if _, known := j.caches[dir]; known {
		delete(j.caches, dir)
		j.touch(dir)
	}
}

func (j *Journal) unwrittenMarks() batch {
	j.marking.Lock()
	defer j.marking.Unlock()
	if j.flush != nil {
		j.flush.Stop()
	}
	statements := batch{}
	for path := range j.unwritten {
		if m, dirty := j.marks[path]; dirty {
			statements.add(`REPLACE INTO dirty VALUES (?, ?, ?)`, []byte(path), m.treeSeq != 0, m.since)
		} else {
			statements.add(`DELETE FROM dirty WHERE path = ?`, []byte(path))
		}
		if rebuild, cached := j.caches[path]; cached {
			statements.add(`REPLACE INTO caches VALUES (?, ?)`, []byte(path), rebuild)
		} else {
			statements.add(`DELETE FROM caches WHERE path = ?`, []byte(path))
		}
	}
	j.unwritten, j.flush = map[string]struct{}{}, nil
	return statements
}

func (j *Journal) loadMarks() error {
	j.marking.Lock()
	defer j.marking.Unlock()
	return errors.Join(
		j.query(func(rows *sql.Rows) error {
			var path string
			var tree bool
			j.seq++
			m := mark{seq: j.seq}
			err := rows.Scan(&path, &tree, &m.since)
			if tree {
				m.treeSeq = j.seq
			}
			j.marks[path] = m
			return err
		}, `SELECT path, tree, since FROM dirty`),
		j.query(func(rows *sql.Rows) error {
			var dir, rebuild string
			err := rows.Scan(&dir, &rebuild)
			j.caches[dir] = rebuild
			return err
		}, `SELECT path, rebuild FROM caches`),
	)
}
