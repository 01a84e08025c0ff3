package cachework

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/csv"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tuck/tuck/sidecar/internal/save/content"
)

// venvOwn are the names that belong at the top of a Python environment.
var venvOwn = []string{"bin", "lib", "lib64", "include", "share", "etc", "man"}

// listedFile is what a package's record says of a file: when it was installed, and its digest if that is known.
type listedFile struct {
	installed int64
	digest    string
}

// venv finds what no package's record lists, and what differs from its record. Other names at the top are work only if the
// environment is the cache itself: a tool such as tox keeps its logs there.
func (s *search) venv(dir string, isCache bool) {
	listed := readRecords(dir)
	first, last := venvCreation(dir)
	var visit func(dir string)
	visit = func(dir string) {
		entries := s.list(dir)
		if has(entries, ".git") && s.workedIn(dir) {
			s.found = append(s.found, dir)
			return
		}
		for _, e := range entries {
			path := dir + "/" + e.Name()
			switch {
			case e.Name() == "__pycache__", e.Name() == ".git", e.Name() == ".cache":
			case e.IsDir():
				visit(path)
			default:
				st, _ := statusOf(path)
				file, isListed := listed[path]
				if isListed && (st.Mtime > file.installed || s.known[path]) && file.differs(path) || !isListed && (s.known[path] || st.Mtime < first || st.Mtime > last) {
					s.found = append(s.found, path)
				}
			}
		}
	}
	for _, e := range s.list(dir) {
		path := dir + "/" + e.Name()
		_, isListed := listed[path]
		switch name := e.Name(); {
		case slices.Contains(venvOwn, name):
			if e.IsDir() {
				visit(path)
			}
		case isCache && !isListed && !slices.Contains([]string{"pyvenv.cfg", ".gitignore", "CACHEDIR.TAG", ".lock", "__pycache__"}, name):
			s.found = append(s.found, path)
		}
	}
}

// venvCreation returns the span of time in which the environment's own files were written. The scripts that activate it
// come last, after pip has been installed.
func venvCreation(dir string) (first, last int64) {
	const slack = int64(time.Second)
	config, _ := statusOf(dir + "/pyvenv.cfg")
	last = config.Mtime
	for _, name := range []string{"activate.csh", "activate.fish"} {
		script, _ := statusOf(dir + "/bin/" + name)
		last = max(last, script.Mtime)
	}
	return min(config.Born, config.Mtime) - slack, last + slack
}

// readRecords returns the files that pip and uv have installed, by their absolute paths.
func readRecords(dir string) map[string]listedFile {
	listed := map[string]listedFile{}
	for _, pattern := range []string{"lib*/*/site-packages/*.dist-info/RECORD", "lib*/*/site-packages/*.egg-info/installed-files.txt"} {
		records, _ := fs.Glob(os.DirFS(dir), pattern)
		for _, record := range records {
			record = dir + "/" + record
			st, _ := statusOf(record)
			base := filepath.Dir(record)
			if filepath.Base(record) == "RECORD" {
				base = filepath.Dir(base)
			}
			data, _ := os.ReadFile(record) // its files then count as work
			reader := csv.NewReader(bytes.NewReader(data))
			reader.FieldsPerRecord = -1
			rows, _ := reader.ReadAll()
			for _, row := range rows {
				listed[filepath.Join(base, row[0])] = listedFile{st.Mtime, strings.Join(row[1:min(2, len(row))], "")}
			}
			listed[record] = listedFile{installed: st.Mtime}
		}
	}
	return listed
}

func (f listedFile) differs(path string) bool {
	file, err := content.Open(path)
	if err != nil {
		return true
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return err != nil || f.digest != "sha256="+base64.RawURLEncoding.EncodeToString(sum.Sum(nil))
}
