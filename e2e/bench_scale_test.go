package e2e

import (
	"fmt"
	"os/exec"
	"strconv"
	"testing"

	"github.com/tuck/tuck/sidecar/api"
)

// newManyFilesMachine has a pushed commit of one-line files, a hundred to a directory.
func newManyFilesMachine(b *testing.B, files int) *machine {
	m := newEmptyMachine(b)
	m.sh(`git init -q "$W"; cd "$W"
		awk -v files="$1" 'BEGIN {
			print "commit refs/heads/main\ncommitter Agent <agent@example.invalid> 0 +0000\ndata 0"
			for (i = 0; i < files; i++)
				printf "M 644 inline project%02d/module%02d/source_file_%06d.c\ndata <<.\n%d\n.\n", i / 10000, i / 100 % 100, i, i
		}' | git fast-import --quiet
		git reset -q --hard; publish; `+settleIndex, strconv.Itoa(files))
	return m
}

func BenchmarkManyFiles(b *testing.B) {
	m := newManyFilesMachine(b, 800_000)
	editor, sidecar := m.newEditor(), m.startWarm()
	printPeak := func(after string) float64 {
		kibibytes, err := strconv.ParseFloat(m.sh(`awk '/^VmHWM/ {print $2}' "/proc/$1/status"`, strconv.Itoa(sidecar.pid())), 64)
		must(b, err)
		printFigure(b, "%-52s %.0f MiB", "the sidecar's peak up to "+after, kibibytes/1024)
		return kibibytes / 1024
	}
	printPeak("the first save")
	for _, script := range []string{`:`, `git add -u`, `git commit -qam Edit`} {
		if editor.edit(); m.saveEdit(script).Unchanged {
			b.Fatalf("nothing was saved after %q", script)
		}
	}
	printPeak("an edit, add and commit")
	verb[api.Decided](m, 0, "sleep")
	peak := printPeak("a sleep")
	printTarget(b, "800,000 files: peak resident memory", fmt.Sprintf("%.0f MiB", peak), "under 500 MiB", peak < 500)
}

func BenchmarkManyRefs(b *testing.B) {
	firstSave := func(count int) *contender {
		m := newMachine(b)
		// Branches as Git first writes them: each a file, with a reflog, at a commit that the remote lacks.
		m.sh(`awk -v count="$1" -v main="$(git rev-parse main)" 'BEGIN {
				for (i = 0; i < count; i++) {
					printf "commit refs/heads/r%d\ncommitter Agent <agent@example.invalid> %d +0000\n", i, 2e9 + i
					printf "data 0\nfrom %s\nM 644 inline note\ndata <<.\n%d\n.\n\n", main, i
				}
			}' | git fast-import --quiet`, strconv.Itoa(count))
		return &contender{
			name: fmt.Sprintf("first tuck save, %d,000 refs", count/1000), m: m,
			prepare: func() *exec.Cmd {
				m.remove(m.state)
				m.remove(m.store)
				return m.command(m.binary, "save", "--json")
			},
			check: func(done outcome) {
				if saved := decode[api.Saved](b, done, 0); saved.UploadedBytes < int64(100*count) {
					b.Fatalf("the commits were not stored: %v", done)
				}
			},
		}
	}
	many, few := firstSave(20_000), firstSave(2000)
	contest(b, 5, many, few)
	printWithin(b, many, few, 12)
}
