package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/tuck/tuck/e2e/s3test"
	"github.com/tuck/tuck/sidecar/api"
)

// vmEndpoint is where a VM finds the store and the manager, for as long as its network is up.
const vmEndpoint = "http://127.0.0.1:9000"

// Checkpoints are off, so that whatever reaches the store was sent by the save under test.
const fleetConfig = `
workspace = "/home/agent/work"
user = "agent"
home = "/home/agent"
[capture]
interval = "0s"
[hook]
url = "` + vmEndpoint + `/hook"
[s3]
endpoint = "` + vmEndpoint + `"
`

// imageRecipe builds an image as docs/install.md says to, in a chroot. It takes the image's directory, the base system,
// the package, the agent's unit, and the ids of the agent and the stranger.
const imageRecipe = `
mkdir "$1"; tar -xf "$2" -C "$1"; cd "$1"
cp "$3" root/tuck.deb
chroot . dpkg --install /root/tuck.deb

printf '%s\n' "agent:x:$5:$5::/home/agent:/bin/bash" "stranger:x:$6:$6::/:/bin/bash" >>etc/passwd
printf '%s\n' "agent:x:$5:" "stranger:x:$6:" >>etc/group
printf '[user]\nname = Agent\nemail = agent@example.invalid\n' >etc/gitconfig

# The agent records what it finds when it starts, and writes once more while it is being stopped.
# The signal that stops it may reach its first sleep too.
cat >usr/local/bin/agent <<'END'
#!/bin/bash
set -e
ls -A /home/agent/work >/tmp/agent-found || git clone -q file:///mnt/origin.git /home/agent/work
tuck prompt >/tmp/agent-prompt || true
trap 'sleep 0.2 || sleep 0.2; echo stopped >>/home/agent/work/last-words; exit' TERM
touch /tmp/agent-started
sleep infinity & wait
END
chmod +x usr/local/bin/agent

cd etc/systemd/system
printf '%s' "$4" >agent.service
for unit in agent tuck; do
	mkdir $unit.service.d
	printf '[Service]\nRestartSec=500ms\n' >$unit.service.d/quick.conf
done

# The VM's only way out. Like a real network it stops after the units that are ordered after network.target.
cat >uplink.socket <<'END'
[Socket]
ListenStream=127.0.0.1:9000
END
cat >uplink.service <<'END'
[Unit]
Requires=uplink.socket
Wants=network.target
Before=network.target
[Service]
ExecStart=/lib/systemd/systemd-socket-proxyd /mnt/uplink.sock
[Install]
WantedBy=multi-user.target
END
chroot "$1" systemctl enable tuck.service agent.service uplink.service
`

// vmImage is the root file system that every VM starts from: Debian, the package and an agent.
var vmImage = sync.OnceValues(func() (string, error) {
	base, err := baseSystem()
	if err != nil {
		return "", err
	}
	built, err := builtPackages()
	if err != nil {
		return "", err
	}
	manual, err := os.ReadFile("../docs/install.md")
	if err != nil {
		return "", err
	}
	unit := regexp.MustCompile("(?s)# /etc/systemd/system/agent.service\n(.*?)```").FindSubmatch(manual)
	if unit == nil {
		return "", fmt.Errorf("docs/install.md shows no agent.service")
	}
	image := filepath.Join(buildDir, "image")
	return image, runOnHost("bash", "-ec", imageRecipe, "image",
		image, base, built.deb, string(unit[1]), strconv.Itoa(agentID), strconv.Itoa(strangerID))
})

// A fleet is what outlives the VMs of one session: the image, the remote, an S3 server and the manager.
type fleet struct {
	t     *testing.T
	host  *machine
	image string
	s3    *s3test.Server
	proxy *s3test.Proxy

	mu     sync.Mutex
	events []api.Event
}

func newFleet(t *testing.T) *fleet {
	t.Helper()
	needSystemdBoot(t)
	needImageTools(t)
	t.Parallel()
	image, err := vmImage()
	must(t, err)
	f := &fleet{t: t, host: newMachine(t), image: image, s3: s3test.Start(t, s3test.Versity)}
	f.proxy = f.s3.Proxy()
	f.host.sh(`mkdir "$ROOT/outside"; mv "$ORIGIN" "$ROOT/outside/origin.git"; chown -R "$1" "$ROOT/outside/origin.git"`, strconv.Itoa(agentID))

	store, err := url.Parse(f.proxy.URL)
	must(t, err)
	routes := http.NewServeMux()
	routes.Handle("/", httputil.NewSingleHostReverseProxy(store))
	routes.HandleFunc("POST /hook", f.receive)
	listener, err := net.Listen("unix", f.host.path("outside", "uplink.sock"))
	must(t, err)
	uplink := &httptest.Server{Listener: listener, Config: &http.Server{Handler: routes}}
	uplink.Start()
	t.Cleanup(uplink.Close)
	return f
}

func (f *fleet) receive(w http.ResponseWriter, r *http.Request) {
	var event api.Event
	if err := json.NewDecoder(r.Body).Decode(&event); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.events = append(f.events, event)
}

// awaitEvent returns the first event of a type that the manager received.
func (f *fleet) awaitEvent(kind api.EventType) (event api.Event) {
	f.t.Helper()
	eventually(f.t, "a "+string(kind)+" event", func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		i := slices.IndexFunc(f.events, func(e api.Event) bool { return e.Type == kind })
		if i >= 0 {
			event = f.events[i]
		}
		return i >= 0
	})
	return event
}

func (f *fleet) environmentFile() string {
	return fmt.Sprintf("TUCK_SESSION=chat\nTUCK_ALLOW_CLEAR=true\nTUCK_STORE=s3://%s/fleet\nAWS_ACCESS_KEY_ID=%s\nAWS_SECRET_ACCESS_KEY=%s\n",
		s3test.Bucket, s3test.AccessKey, f.s3.Secret)
}

// credentials say what environmentFile says, for [vm.boot].
func (f *fleet) credentials() []string {
	return []string{"tuck.session:chat\n", "tuck.store:s3://" + s3test.Bucket + "/fleet",
		fmt.Sprintf("tuck.aws:[default]\naws_access_key_id = %s\naws_secret_access_key = %s\n", s3test.AccessKey, f.s3.Secret)}
}

// snapshots lists the session from outside, as an operator would.
func (f *fleet) snapshots() []api.Snapshot {
	f.t.Helper()
	for name, value := range f.s3.Env() {
		f.host.setenv(name, value)
	}
	return verb[[]api.Snapshot](f.host, 0, "list", "--session", "chat", "--store", "s3://"+s3test.Bucket+"/fleet")
}

// startedVM boots a new VM as far as a running agent.
func (f *fleet) startedVM() *vm {
	f.t.Helper()
	v := f.newVM()
	v.boot()
	v.awaitAgent()
	return v
}
