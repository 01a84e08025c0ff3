package main

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"

	"github.com/tuck/tuck/sidecar/api"
)

// The manager's records of a chat. They must outlive its sandboxes.
func (c *chat) secretFile() string  { return filepath.Join(c.dir, "hook-secret") }
func (c *chat) releaseFile() string { return filepath.Join(c.dir, "release.json") }
func (c *chat) seenFile(id string) string {
	return filepath.Join(c.dir, fmt.Sprintf("seen-%x", sha256.Sum256([]byte(id))))
}

// hook takes one of tuck's events. Any status of 500 or more has tuck send it again.
func (m *manager) hook(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, api.MaxEventBytes))
	var event api.Event
	if err != nil || json.Unmarshal(body, &event) != nil || m.chat(event.Session) == nil {
		http.Error(w, "not an event", http.StatusBadRequest)
		return
	}
	// Each session has a secret of its own, so that no sandbox can speak for another.
	c := m.chat(event.Session)
	secret, err := os.ReadFile(c.secretFile())
	mac := hmac.New(sha256.New, secret)
	mac.Write(body)
	if err != nil || !hmac.Equal([]byte(r.Header.Get("X-Tuck-Signature")), fmt.Appendf(nil, "sha256=%x", mac.Sum(nil))) {
		http.Error(w, "bad signature", http.StatusUnauthorized)
		return
	}
	if _, err := os.Stat(c.seenFile(event.ID)); err == nil {
		return // events arrive at least once
	}
	if err = c.handle(event, body); err == nil {
		err = os.WriteFile(c.seenFile(event.ID), nil, 0o600)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}

func (c *chat) handle(event api.Event, body []byte) error {
	switch event.Type {
	case api.EventRelease:
		// The next wake needs the event. The sandbox stops only after this answer, or tuck might never hear it.
		if err := os.WriteFile(c.releaseFile(), body, 0o600); err != nil {
			return err
		}
		go c.sleep()
	case api.EventReleaseWithdrawn:
		// The release itself may still be on its way.
		return errors.Join(os.WriteFile(c.seenFile(event.Withdraws), nil, 0o600), os.RemoveAll(c.releaseFile()))
	case api.EventRestored:
		return os.RemoveAll(c.releaseFile())
	case api.EventNotice:
		log.Printf("%s: show in the chat: %q", c.name, event.Notice)
	case api.EventBlocked, api.EventRestoreFailed:
		log.Printf("%s: alert someone: %s: %q", c.name, event.Type, event.Error)
	}
	return nil
}

// sleep stops a sandbox that was released, and deletes it if the release still stands after tuck's last save.
func (c *chat) sleep() {
	c.busy.Lock()
	defer c.busy.Unlock()
	if c.sandbox == nil || !c.sandbox.released() { // a message came first
		return
	}
	err := c.sandbox.stop()
	if _, withdrawn := os.Stat(c.releaseFile()); withdrawn != nil || err != nil && !c.fellBack() {
		log.Printf("%s: stopped, and its disk is kept for the next start: %v", c.name, cmp.Or(err, errors.New("the release was withdrawn")))
	} else if err := c.sandbox.delete(); err != nil {
		log.Printf("%s: %v", c.name, err)
	} else {
		log.Printf("%s: asleep", c.name)
	}
	c.sandbox = nil
}

// fellBack reports whether the release already allowed for saves that fail. The chat has been told what that loses.
func (c *chat) fellBack() bool {
	var release api.Event
	body, err := os.ReadFile(c.releaseFile())
	return err == nil && json.Unmarshal(body, &release) == nil && release.Decision == api.DecisionFallback
}
