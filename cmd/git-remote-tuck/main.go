// Command git-remote-tuck lets Git fetch a session. Git runs it for a remote whose URL starts with "tuck::".
package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/remote"
)

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "Git runs this program. Try: git remote add NAME tuck::STORE/SESSION && git fetch NAME")
		os.Exit(2)
	}
	report := progressLine()
	if err := remote.Serve(context.Background(), os.Args[2], os.Stdin, os.Stdout, report); err != nil {
		report(api.Progress{})
		failure := api.ErrorOf(err)
		fmt.Fprintf(os.Stderr, "tuck: %s [%s]\nhint: %s\n", printable(failure.Message), failure.Code, printable(failure.Hint))
		os.Exit(1)
	}
}

func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}

// progressLine returns a function that shows progress on a terminal, once the work has taken a while. The zero value clears it.
func progressLine() func(api.Progress) {
	var mu sync.Mutex
	var latest api.Progress
	shown := false
	if term.IsTerminal(int(os.Stderr.Fd())) {
		go func() {
			for range time.Tick(500 * time.Millisecond) {
				mu.Lock()
				if p := latest; p.Step != "" {
					amount := ""
					if p.Bytes {
						amount = fmt.Sprintf(": %s of %s", humanize.IBytes(uint64(p.Done)), humanize.IBytes(uint64(p.Total)))
					} else if p.Total > 0 {
						amount = fmt.Sprintf(": %d of %d", p.Done, p.Total)
					}
					fmt.Fprintf(os.Stderr, "\r\x1b[Ktuck: %s%s", p.Step, amount)
					shown = true
				}
				mu.Unlock()
			}
		}()
	}
	return func(p api.Progress) {
		mu.Lock()
		defer mu.Unlock()
		if latest = p; p.Step == "" && shown {
			fmt.Fprint(os.Stderr, "\r\x1b[K")
		}
	}
}
