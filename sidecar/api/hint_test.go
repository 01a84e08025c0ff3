package api_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tuck/tuck/sidecar/api"
)

func TestErrorOf(t *testing.T) {
	denied := api.Errorf(api.CodeStoreDenied, "denied").WithHint("fix the keys")
	for _, c := range []struct {
		err           error
		code          api.Code
		message, hint string
	}{
		{fmt.Errorf("save: %w", denied), api.CodeStoreDenied, "save: denied", "fix the keys"},
		{api.Errorf(api.CodeDeadline, "late: %w", denied), api.CodeDeadline, "late: denied", "fix the keys"},
		{api.Errorf(api.CodeDeadline, "late: %w", denied).WithHint("wait"), api.CodeDeadline, "late: denied", "wait"},
		{fmt.Errorf("write: %w", syscall.ENOSPC), api.CodeDiskFull, "write: no space left on device", "free some space, and try again"},
		{
			&os.PathError{Op: "open", Path: "x", Err: syscall.EROFS}, api.CodeFailed, "open x: read-only file system",
			"mount that file system for writing, or name a place on another",
		},
		{context.Canceled, api.CodeInterrupted, "context canceled", "run it again"},
	} {
		if got := api.ErrorOf(c.err); got.Code != c.code || got.Message != c.message || got.Hint != c.hint {
			t.Errorf("ErrorOf(%v) = %s, %q, %q", c.err, got.Code, got.Message, got.Hint)
		}
	}
	if got := api.ErrorOf(errors.New("odd")); got.Code != api.CodeFailed || got.Hint == "" {
		t.Errorf("a plain error became %s with the hint %q", got.Code, got.Hint)
	}
}

func TestEveryCodeIsInTheManual(t *testing.T) {
	sources, err := filepath.Glob("*.go")
	if err != nil {
		t.Fatal(err)
	}
	declared := matches(t, `\bCode += "(\w+)"`, sources...)
	documented := matches(t, "(?m)^\\| `(\\w+)` \\|.*\\w.*\\|.*\\w.*\\|$", "../../docs/errors.md")
	if diff := cmp.Diff(declared, documented); diff != "" || len(declared) == 0 {
		t.Errorf("codes (-declared +with a meaning and a remedy in docs/errors.md):\n%s", diff)
	}
}

func matches(t *testing.T, pattern string, files ...string) (found []string) {
	t.Helper()
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(text, -1) {
			found = append(found, string(match[1]))
		}
	}
	slices.Sort(found)
	return found
}
