package publish

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tuck/tuck/journal"
	"github.com/tuck/tuck/sidecar/internal/paths"
	"github.com/tuck/tuck/sidecar/internal/save/capture"
	"github.com/tuck/tuck/sidecar/internal/snapshot"
)

// The start or the end of a turn cannot be captured again. So until such an upload is stored, it has two files in
// [Options.WaitingDir]: its payload, and a record that is written last. Neither is flushed. They outlive a restart of tuck, and
// after a power cut their digest is checked.

type waitingRecord struct {
	// Session names the store, the session and the key.
	Session  string
	ID       string
	Time     time.Time
	Terms    Terms
	Content  snapshot.Content
	Work     string
	Pending  bool
	Chain    []snapshot.Payload
	Payload  snapshot.Payload
	HasSpool bool
	// Sent says what the payload holds. The journal has that for the chain.
	Sent []waitingSent
}

type waitingSent struct {
	Repository    string
	Objects, Tips []byte
}

// keepOnDisk writes an upload's files. If it fails, the upload lasts only as long as this process.
func (p *Publisher) keepOnDisk(u *Upload) {
	if u.Payload.Size > queueRoom || os.MkdirAll(p.options.WaitingDir, 0o700) != nil {
		return
	}
	record := waitingRecord{
		Session: p.options.key(p.options.Keys.Name()), ID: u.id, Time: u.time, Terms: u.Terms, Content: u.Content, Work: u.Work, Pending: u.Pending,
		Chain: u.Chain, Payload: u.Payload, HasSpool: u.Spool != nil,
	}
	for _, sent := range u.Sent {
		if sent.Payload == u.id {
			record.Sent = append(record.Sent, waitingSent{sent.Repository, []byte(sent.Objects), []byte(sent.Tips)})
		}
	}
	u.file = filepath.Join(p.options.WaitingDir, fmt.Sprintf("%020d", u.time.UnixNano()))
	data, err := json.Marshal(record)
	if err == nil && u.Spool != nil {
		var payload *os.File
		if payload, err = os.OpenFile(u.file+".payload", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600); err == nil {
			_, err = io.Copy(payload, io.NewSectionReader(u.Spool, 0, u.Payload.Size))
			err = errors.Join(err, payload.Close())
		}
	}
	if err != nil || os.WriteFile(u.file, data, 0o600) != nil {
		u.removeFiles()
	}
}

func (u *Upload) removeFiles() {
	if u.file != "" {
		_, _ = os.Remove(u.file), os.Remove(u.file+".payload") // there may be no payload
	}
}

// loadWaiting queues the uploads that an earlier process left, oldest first.
func (p *Publisher) loadWaiting() {
	entries, _ := os.ReadDir(p.options.WaitingDir) // most often there is none
	for _, entry := range entries {
		u := &Upload{file: filepath.Join(p.options.WaitingDir, strings.TrimSuffix(entry.Name(), ".payload"))}
		switch {
		case strings.HasSuffix(entry.Name(), ".payload") && paths.Exists(u.file):
		case p.load(u) == nil:
			p.queue.add(u)
		default:
			u.removeFiles()
		}
	}
}

func (p *Publisher) load(u *Upload) error {
	var r waitingRecord
	data, err := os.ReadFile(u.file)
	if err := cmp.Or(err, json.Unmarshal(data, &r)); err != nil || r.Session != p.options.key(p.options.Keys.Name()) {
		return ErrDropped
	}
	u.Capture = &capture.Capture{Content: r.Content, Work: r.Work, Pending: r.Pending, Chain: r.Chain, Payload: r.Payload}
	u.Terms, u.id, u.packs, u.time = r.Terms, r.ID, r.ID, r.Time
	if u.Sent, err = p.options.Journal.Sent(); err != nil {
		return err
	}
	u.Sent = slices.DeleteFunc(u.Sent, func(sent journal.Sent) bool { return !names(r.Chain, sent.Payload) })
	for _, sent := range r.Sent {
		u.Sent = append(u.Sent, journal.Sent{Payload: r.ID, Repository: sent.Repository, Objects: string(sent.Objects), Tips: string(sent.Tips)})
	}
	if u.rename(); !r.HasSpool {
		return nil
	}
	payload, err := os.Open(u.file + ".payload")
	if err != nil {
		return err
	}
	digest := sha256.New()
	if _, err := io.Copy(digest, payload); err != nil || hex.EncodeToString(digest.Sum(nil)) != r.Payload.SHA256 {
		return errors.Join(ErrDropped, payload.Close())
	}
	u.Spool = &snapshot.Spool{File: payload}
	return nil
}
