package config

import (
	"fmt"
	"math"
	"regexp"
	"time"

	"github.com/dustin/go-humanize"
)

const (
	wantDuration = `a duration such as "30s", "15m" or "2h"`
	wantSize     = `a size such as "256MiB" or "1.5GB"`
)

type unitError struct{ text, wanted string }

func (e unitError) Error() string { return fmt.Sprintf("%q is not %s", e.text, e.wanted) }

// Duration is a length of time, written as "30s" or "1h30m".
type Duration struct{ time.Duration }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil || parsed < 0 {
		return unitError{string(text), wantDuration}
	}
	d.Duration = parsed
	return nil
}

// The library would read "1,5GiB" as 15 GiB, and 1.5 as one byte.
var misleadingSize = regexp.MustCompile(`,|\.[0-9]*$`)

// Size is a number of bytes, written as "256MiB" or "1.5GB".
type Size int64

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Size) UnmarshalText(text []byte) error {
	parsed, err := humanize.ParseBytes(string(text))
	if err != nil || parsed > math.MaxInt64 || misleadingSize.Match(text) {
		return unitError{string(text), wantSize}
	}
	*s = Size(parsed)
	return nil
}
