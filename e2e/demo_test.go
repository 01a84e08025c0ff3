package e2e

import (
	"os"
	"path/filepath"
	"testing"
)

func TestDemoPlaysTheMainJobAndTouchesNothingElse(t *testing.T) {
	needPrograms(t, "make")
	t.Parallel()
	must(t, madeBuild())
	checkout, err := filepath.Abs("..")
	must(t, err)
	// The machine's variables name a workspace, a home and a store, as those of someone who uses tuck might.
	m := newMachine(t)
	before := m.describe()

	// The binary is built already, and this machine has no Go caches to build another with.
	played := m.sh(`MAKEFLAGS= make -C "$1" demo BIN="$2" --old-file "$2/tuck"`, checkout, madeBinDir())

	requireMentions(t, played, "$ tuck sleep", "$ tuck restore", "fix-totals", "node_modules", "are the same as before",
		"$ tuck diff --turn 2", "$ tuck rewind", "as it was before the bad turn")
	requireSame(t, "the caller's machine", before, m.describe())
	if _, err := os.Stat(m.store); err == nil {
		t.Errorf("the demo used the caller's store")
	}
}
