package awskeys

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

const expiry = "2100-01-02T03:04:05Z"

// A world is a home with no AWS settings, and an issuer of keys on loopback. The issuer is also the store's endpoint,
// so that no default leads off this machine.
type world struct {
	*testing.T
	Options
	issuer *httptest.Server

	mu    sync.Mutex
	asked []string
}

func newWorld(t *testing.T) *world {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	w := &world{T: t}
	w.issuer = httptest.NewServer(http.HandlerFunc(w.issue))
	t.Cleanup(w.issuer.Close)
	w.Options = Options{Profile: "default", Home: t.TempDir(), Endpoint: w.issuer.URL, Timeout: time.Minute}
	return w
}

// issue names each key after what it was asked with.
func (w *world) issue(reply http.ResponseWriter, r *http.Request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.asked = append(w.asked, r.URL.Path)
	action := r.PostFormValue("Action")
	switch {
	case r.URL.Path == "/container":
		fmt.Fprintf(reply, `{"AccessKeyId": "container:%s", "SecretAccessKey": "s", "Token": "t", "Expiration": %q}`, r.Header.Get("Authorization"), expiry)
	case r.URL.Path == "/elsewhere":
		http.Redirect(reply, r, r.FormValue("to"), http.StatusFound)
	case r.URL.Path == "/empty":
		fmt.Fprint(reply, "{}")
	case action != "":
		_, signer, _ := strings.Cut(r.Header.Get("Authorization"), "Credential=")
		signer, _, _ = strings.Cut(signer, "/")
		fmt.Fprintf(reply, `<%[1]sResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><%[1]sResult><Credentials>
			<AccessKeyId>%s:%s:%s</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken>
			<Expiration>%s</Expiration></Credentials></%[1]sResult></%[1]sResponse>`,
			action, r.PostFormValue("RoleArn"), r.PostFormValue("RoleSessionName"), strings.TrimSpace(r.PostFormValue("WebIdentityToken"))+signer, expiry)
	default:
		http.NotFound(reply, r)
	}
}

func (w *world) requests() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.asked
}

// set takes variables, and files in the home. In both, HOME and ISSUER stand for themselves.
func (w *world) set(settings map[string]string) {
	for name, value := range settings {
		value = strings.NewReplacer("HOME", w.Home, "ISSUER", w.issuer.URL).Replace(value)
		if strings.HasPrefix(name, "AWS_") {
			w.Setenv(name, value)
			continue
		}
		path := filepath.Join(w.Home, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			w.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(value), 0o700); err != nil {
			w.Fatal(err)
		}
	}
}

func (w *world) requireID(fetch func() (Keys, error), want string) Keys {
	w.Helper()
	keys, err := fetch()
	if err != nil || keys.AccessKeyID != want {
		w.Fatalf("got %q, %v; want %q", keys.AccessKeyID, err, want)
	}
	return keys
}

func (w *world) requireFailure(mentions string) {
	w.Helper()
	if _, err := Fetcher(w.Options)(); err == nil || !strings.Contains(err.Error(), mentions) || strings.Contains(err.Error(), "hunter2") {
		w.Fatalf("got %v, want a mention of %q and no secret", err, mentions)
	}
}

const (
	plain   = "aws_access_key_id = plain\naws_secret_access_key = hunter2\n"
	printer = "#!/bin/sh\n" + `echo '{"Version": 1, "AccessKeyId": "process'"$1"'", "SecretAccessKey": "s", "SessionToken": "t", "Expiration": "` + expiry + `"}'`
)

func TestEachSource(t *testing.T) {
	for want, settings := range map[string]map[string]string{
		"variable":    {"AWS_ACCESS_KEY_ID": "variable\r", "AWS_SECRET_ACCESS_KEY": "s", ".aws/credentials": "[default]\n" + plain},
		"plain":       {".aws/config": "[default]\ns3 =\n  addressing_style = path\n" + plain, "AWS_CONTAINER_CREDENTIALS_FULL_URI": "ISSUER/container"},
		"process":     {".aws/config": "[default]\ncredential_process = HOME/get", "get": printer},
		"process #a;": {".aws/config": "[profile default]\r\ncredential_process = \"HOME/my tools/get\" \" #a;\"\r\n", "my tools/get": printer},
		"role:name:token": {"AWS_WEB_IDENTITY_TOKEN_FILE": "HOME/token", "AWS_ROLE_ARN": "role", "AWS_ROLE_SESSION_NAME": "name",
			"token": "token\n", ".aws/credentials": "[default]\n" + plain},
		"role:own:token":  {".aws/config": "[default]\nrole_arn = role\nrole_session_name = own\nweb_identity_token_file = HOME/token", "token": "token"},
		"role:tuck:plain": {".aws/config": "[default]\nrole_arn = role\nsource_profile = base", ".aws/credentials": "[base]\n" + plain},
		"self:tuck:plain": {".aws/config": "[default]\nrole_arn = self\nsource_profile = default", ".aws/credentials": "[default]\n" + plain},
		"role:tuck:container:": {".aws/config": "[default]\nrole_arn = role\ncredential_source = EcsContainer",
			"AWS_CONTAINER_CREDENTIALS_FULL_URI": "ISSUER/container"},
		"container:given": {"AWS_CONTAINER_CREDENTIALS_FULL_URI": "ISSUER/container", "AWS_CONTAINER_AUTHORIZATION_TOKEN": "given"},
		"container:filed": {"AWS_CONTAINER_CREDENTIALS_FULL_URI": "ISSUER/container", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": "HOME/token", "token": "filed\n"},
	} {
		t.Run(want, func(t *testing.T) {
			w := newWorld(t)
			w.set(settings)
			keys := w.requireID(Fetcher(w.Options), want)
			if lasting := want == "variable" || want == "plain"; !lasting && (keys.SessionToken != "t" || keys.Expiration.Format(time.RFC3339) != expiry) {
				t.Errorf("got %+v", keys)
			}
		})
	}
}

func TestBadSettingsAreNamedAndAskNoOne(t *testing.T) {
	for mentions, settings := range map[string]map[string]string{
		".aws/credentials":       {},
		"under [default]":        {".aws/credentials": "[other]\n" + plain},
		"is not made of":         {".aws/credentials": "hunter2\n"},
		"both AWS_ACCESS_KEY_ID": {"AWS_SECRET_ACCESS_KEY": "hunter2"},
		"both aws_access_key_id": {".aws/credentials": "[default]\naws_secret_access_key = hunter2"},
		"please sign in":         {".aws/config": "[default]\ncredential_process = echo hunter2; echo please sign in >&2; false"},
		"must print JSON":        {".aws/config": "[default]\ncredential_process = echo hunter2"},
		"SecretAccessKey":        {".aws/config": "[default]\ncredential_process = echo '{\"Version\": 1}'"},
		"single sign-on":         {".aws/config": "[default]\nsso_session = work"},
		"no source_profile":      {".aws/config": "[default]\nrole_arn = role"},
		"leads back":             {".aws/config": "[default]\nrole_arn = role\nsource_profile = default"},
		"takes only":             {".aws/config": "[default]\nrole_arn = role\ncredential_source = Other"},
		"no such file":           {"AWS_WEB_IDENTITY_TOKEN_FILE": "HOME/none"},
		"must be an https://":    {"AWS_CONTAINER_CREDENTIALS_FULL_URI": "/hunter2"},
	} {
		t.Run(mentions, func(t *testing.T) {
			w := newWorld(t)
			w.set(settings)
			w.requireFailure(mentions)
			if asked := w.requests(); len(asked) > 0 {
				t.Errorf("asked %q", asked)
			}
		})
	}
}

func TestAnEndpointThatGivesNoKeys(t *testing.T) {
	w, other := newWorld(t), newWorld(t)
	for path, mentions := range map[string]string{"/hunter2": "404", "/empty": "its secret", "/elsewhere?to=" + other.issuer.URL + "/container": "nothing named"} {
		w.set(map[string]string{"AWS_CONTAINER_CREDENTIALS_FULL_URI": "ISSUER" + path})
		w.requireFailure(mentions)
	}
	if asked := other.requests(); len(asked) > 0 {
		t.Errorf("a redirect was followed: %q", asked)
	}
}

func TestAProcessThatHangsIsEnded(t *testing.T) {
	w := newWorld(t)
	w.Timeout = 50 * time.Millisecond
	w.set(map[string]string{".aws/config": "[default]\ncredential_process = sleep 600; true"})
	w.requireFailure("did not end in time")
}

func TestCredentialsFileAsPeopleWriteIt(t *testing.T) {
	w := newWorld(t)
	w.Profile, w.CredentialsFile = "work", filepath.Join(w.Home, "keys")
	w.set(map[string]string{"AWS_WEB_IDENTITY_TOKEN_FILE": "HOME/another-program's", ".aws/config": "not for tuck"})
	for _, file := range []string{
		"[work]\naws_access_key_id=id\naws_secret_access_key=a/b+c#d=\n",
		"\ufeff; note\r\n[work]\r\nAWS_ACCESS_KEY_ID = id\r\nAWS_SECRET_ACCESS_KEY = a/b+c#d=\r\n",
		"[default]\nregion = auto\n\n[work]\n  aws_access_key_id = \"id\"\n  aws_secret_access_key = a/b+c#d= # note",
	} {
		w.set(map[string]string{"keys": file})
		if keys := w.requireID(Fetcher(w.Options), "id"); keys.SecretAccessKey != "a/b+c#d=" {
			t.Errorf("%q: got %+v", file, keys)
		}
	}
}

func TestASourceIsReadAgainAndNeverSwapped(t *testing.T) {
	w := newWorld(t)
	w.set(map[string]string{"AWS_CONTAINER_CREDENTIALS_FULL_URI": "ISSUER/container", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": "HOME/token", "token": "one"})
	fetch := Fetcher(w.Options)
	w.requireID(fetch, "container:one")
	w.set(map[string]string{"token": "two", ".aws/credentials": "[default]\n" + plain})
	w.requireID(fetch, "container:two")
}

func TestAnotherUsersHomeGivesOnlyPlainKeys(t *testing.T) {
	w := newWorld(t)
	w.ForeignHome = true
	const process = "[default]\nendpoint_url = ISSUER\ncredential_process = HOME/get"
	w.set(map[string]string{".aws/config": process, ".aws/credentials": process, "get": printer})
	w.requireFailure("another user can change it")
	if server := w.Server(); server != (Server{}) {
		t.Errorf("took %+v", server)
	}
	w.set(map[string]string{".aws/credentials": "[default]\n" + plain})
	w.requireID(Fetcher(w.Options), "plain")
}

func TestTheRoleInTucksOwnFileWinsOverAPods(t *testing.T) {
	w := newWorld(t)
	w.set(map[string]string{
		"AWS_WEB_IDENTITY_TOKEN_FILE": "HOME/pods", "AWS_ROLE_ARN": "pods", "pods": "pods",
		"own": "[default]\nrole_arn = own\nweb_identity_token_file = HOME/token", "token": "token",
	})
	w.CredentialsFile = filepath.Join(w.Home, "own")
	w.requireID(Fetcher(w.Options), "own:tuck:token")
}

func TestAProfilesServicesSectionNamesTheServer(t *testing.T) {
	w := newWorld(t)
	w.set(map[string]string{".aws/config": "[default]\nendpoint_url = https://all.example\nservices = mine\n\n" +
		"[services mine]\nsqs =\n  endpoint_url = https://queue.example\ns3 =\n  endpoint_url = https://s3.example\n"})
	if got := w.Server().Endpoint; got != "https://s3.example" {
		t.Errorf("the endpoint is %q", got)
	}
}
