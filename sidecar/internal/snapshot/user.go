package snapshot

import (
	"os"
	"os/user"
	"strconv"
	"sync"
)

// CurrentUser returns what a manifest records of who this process runs as: the name, or else the number.
var CurrentUser = sync.OnceValue(func() string {
	id := strconv.Itoa(os.Geteuid())
	if account, err := user.LookupId(id); err == nil {
		return account.Username
	}
	return id
})

// OtherUser reports whether the snapshot is known to have been saved by another user than this process's.
func (m *Manifest) OtherUser() bool { return m.User != "" && m.User != CurrentUser() }
