// Package schemas checks the container examples. It is a module of its own, so that tuck does not depend on Kubernetes.
package schemas

import (
	"bytes"
	"os"
	"regexp"
	"slices"
	"testing"

	core "k8s.io/api/core/v1"
	strict "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

// decode refuses unknown and repeated fields, and is case-sensitive, as Kubernetes' API server is.
func decode[T any](t *testing.T, path string) (value T) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err == nil && !bytes.HasPrefix(text, []byte("{")) {
		text, err = yaml.YAMLToJSONStrict(text)
	}
	var faults []error
	if err == nil {
		faults, err = strict.UnmarshalStrict(text, &value)
	}
	if err != nil || len(faults) > 0 {
		t.Fatalf("%s: %v %v", path, err, faults)
	}
	return value
}

// The types are those from which Kubernetes generates its schema.
func TestThePod(t *testing.T) {
	pod := decode[core.Pod](t, "../kubernetes.yaml")
	if pod.APIVersion != "v1" || pod.Kind != "Pod" || pod.Name == "" || len(pod.Spec.Containers) == 0 {
		t.Fatalf("not a Pod: %+v", pod)
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, mount := range c.VolumeMounts {
			if !slices.ContainsFunc(pod.Spec.Volumes, func(v core.Volume) bool { return v.Name == mount.Name }) {
				t.Errorf("%s mounts %q, which is no volume", c.Name, mount.Name)
			}
		}
	}
	tuck := pod.Spec.InitContainers[len(pod.Spec.InitContainers)-1]
	if tuck.RestartPolicy == nil || *tuck.RestartPolicy != core.ContainerRestartPolicyAlways || tuck.StartupProbe == nil {
		t.Errorf("the agent would not wait for a sidecar that stays: %+v", tuck)
	}
}

// feature has the properties that the Feature uses, with the types that devContainerFeature.schema.json gives them.
// That schema is in no package, so a property that is added must be looked up there.
type feature struct {
	ID               string            `json:"id"`
	Version          string            `json:"version"`
	Name             string            `json:"name"`
	Description      string            `json:"description"`
	Entrypoint       string            `json:"entrypoint"`
	OnCreateCommand  string            `json:"onCreateCommand"`
	PostStartCommand string            `json:"postStartCommand"`
	ContainerEnv     map[string]string `json:"containerEnv"`
	InstallsAfter    []string          `json:"installsAfter"`
	Mounts           []struct {
		Type   string `json:"type"`
		Source string `json:"source"`
		Target string `json:"target"`
	} `json:"mounts"`
}

func TestTheFeature(t *testing.T) {
	f := decode[feature](t, "../devcontainer/devcontainer-feature.json")
	if f.ID != "tuck" || !regexp.MustCompile(`^\d+\.\d+\.\d+$`).MatchString(f.Version) {
		t.Errorf("the id is %q, and the version %q", f.ID, f.Version)
	}
	for _, mount := range f.Mounts {
		if mount.Type != "volume" && mount.Type != "bind" || mount.Source == "" || mount.Target == "" {
			t.Errorf("the mount %+v", mount)
		}
	}
}
