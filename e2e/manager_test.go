package e2e

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

func TestTheExampleManagerSleepsAndWakesAChat(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	binary, logFile := m.path("manager"), m.path("manager.log")
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "../packaging/manager").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	const agent = `cat >>~/conversation; echo >>~/conversation; echo turn >>notes; echo "resume=${RESUME-} turns=$(wc -l <notes)"; cat ~/conversation`
	manager := m.command(binary, "-listen", "127.0.0.1:0", "-dir", m.path("fleet"), "-repo", "file://"+m.origin, "-store", m.store, "-idle", "1s", "-tuck", m.binary, "-agent", agent)
	log, err := os.Create(logFile)
	must(t, err)
	defer log.Close()
	manager.Stderr = log
	must(t, manager.Start())
	logged := func() string {
		text, _ := os.ReadFile(logFile)
		return string(text)
	}
	defer func() {
		_, _ = manager.Process.Kill(), manager.Wait()
		t.Log(logged())
	}()
	var address []string
	eventually(t, "the manager", func() bool {
		address = regexp.MustCompile(`listening at (\S+)\n`).FindStringSubmatch(logged())
		return address != nil
	})
	post := func(route, body string, want int) string {
		t.Helper()
		reply, err := http.Post("http://"+address[1]+route, "text/plain", strings.NewReader(body))
		must(t, err)
		defer reply.Body.Close()
		text, err := io.ReadAll(reply.Body)
		if err != nil || reply.StatusCode != want {
			t.Fatalf("%s: %s, %v: %s", route, reply.Status, err, text)
		}
		return string(text)
	}
	asleep := func(times int) {
		t.Helper()
		eventually(t, "the sleep", func() bool { return strings.Count(logged(), "chat-1: asleep") == times })
		if pathExists(m.path("fleet/chat-1/disk")) || !pathExists(m.path("fleet/chat-1/release.json")) {
			t.Fatal("the sandbox was kept, or its release was not")
		}
	}

	requireMentions(t, post("/chats/chat-1", "first message", http.StatusOK), "resume= turns=1")
	asleep(1)
	post("/tuck", `{"id":"x","type":"restored","session":"chat-1"}`, http.StatusUnauthorized)
	requireMentions(t, post("/chats/chat-1", "second message", http.StatusOK), "resume=1 turns=2", "first message", "Carry on", "second message")
	asleep(2)
}
