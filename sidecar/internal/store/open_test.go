package store

import (
	"encoding/pem"
	"io"
	"log"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

func TestBadLocationsAreRefused(t *testing.T) {
	for mentions, opts := range map[string]Options{
		`"https:/"`:        {Location: "https://account.example/bucket"},
		`"s3:/"`:           {Location: "s3:/bucket"},
		`"r2:/"`:           {Location: "r2://bucket"},
		`"s3:"`:            {Location: "s3:bucket"},
		`"\"s3:/"`:         {Location: `"s3://bucket"`},
		"a space":          {Location: " s3://bucket"},
		`bucket ""`:        {Location: "s3://"},
		`bucket "Upper"`:   {Location: "s3://Upper/x"},
		`prefix "a/../b"`:  {Location: "s3://bucket/a/../b"},
		"keys do not go":   {Location: "s3://id:hunter2@bucket"},
		"http:// or https": {Location: "s3://bucket", Endpoint: "localhost:9000"},
		"bucket goes in":   {Location: "s3://bucket", Endpoint: "http://localhost/bucket"},
		"CA bundle":        {Location: "s3://bucket", Endpoint: "https://localhost", CABundle: os.DevNull},
	} {
		_, err := Open(opts)
		if api.CodeOf(err) != api.CodeConfig || !strings.Contains(err.Error(), mentions) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%+v: got %v, want a mention of %s", opts, err, mentions)
		}
	}
}

func TestRegion(t *testing.T) {
	for _, test := range []struct{ host, configured, want string }{
		{"account.r2.cloudflarestorage.com", "eu-west-1", "auto"},
		{"account.eu.r2.cloudflarestorage.com", "", "auto"},
		{"s3.amazonaws.com", "eu-west-1", "eu-west-1"},
		{"s3.amazonaws.com", "", ""},
		{"localhost:9000", "", "us-east-1"},
	} {
		if got := chooseRegion(&url.URL{Scheme: "https", Host: test.host}, test.configured); got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestTLSTrustsTheBundleAndStillChecksBodies(t *testing.T) {
	r := newRig(t, 0)
	behind, err := url.Parse(r.URL)
	must(t, err)
	front := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(behind))
	front.Config.ErrorLog = log.New(io.Discard, "", 0)
	front.StartTLS()
	defer front.Close()
	opts := bucketOptions(r.server, front.URL, "p")
	_, err = mustOpen(t, opts).List(t.Context(), "s/")
	requireFailure(t, err, api.CodeStoreUnavailable, "AWS_CA_BUNDLE")

	opts.CABundle = filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(opts.CABundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw}), 0o600))
	r.Store = mustOpen(t, opts)
	r.strike(s3test.Put, 1, s3test.FlipRequest)
	r.exercise(t, noise(1000))
}
