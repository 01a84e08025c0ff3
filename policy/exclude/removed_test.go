package exclude

import (
	"slices"
	"testing"
)

func TestRemovedSettingsAreNamedWithoutTheirSecrets(t *testing.T) {
	got := RemovedSettings([]byte(`[core]
	bare = false
[Transcrypt] Password = one
	cipher = aes
	# token = commented
[remote "origin"]
	url = https://x:two@host/r.git
	fetch = +refs/heads/*:refs/remotes/origin/*
[url "https://x:three@host/"]
	insteadOf = https://host/
[http "https://host/"]
	extraHeader = a
	extraHeader = b
`))
	want := []string{"transcrypt.password", "remote.origin.url", "url.https://x@host/.insteadof", "http.https://host/.extraheader"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
