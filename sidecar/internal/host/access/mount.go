package access

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"filippo.io/age"
	"golang.org/x/sys/unix"

	"github.com/tuck/tuck/sidecar/api"
	"github.com/tuck/tuck/sidecar/internal/host/config"
	"github.com/tuck/tuck/sidecar/internal/host/mount"
	"github.com/tuck/tuck/sidecar/internal/host/privilege"
	"github.com/tuck/tuck/sidecar/internal/restore"
	"github.com/tuck/tuck/sidecar/internal/store"
	"github.com/tuck/tuck/sidecar/internal/store/awskeys"
	"github.com/tuck/tuck/sidecar/internal/warm"
	"github.com/tuck/tuck/sidecar/internal/warm/fill"
)

// fillerSetup is all that a filler knows of the settings. It outlives the command that read them, and the files that they came from.
type fillerSetup struct {
	Workspace, State           api.Path
	Owner                      *config.Owner
	Endpoint, Region, CABundle string
	Stall, Timeout             time.Duration
	Keys                       awskeys.Options
	UsesS3                     bool
	Identities                 string
}

func mountOptions(cfg *config.Config, identities []age.Identity) (o mount.Options, err error) {
	server := cfg.StoreOptions(nil)
	setup := fillerSetup{
		Workspace: api.Path(cfg.Workspace), State: api.Path(cfg.State), Owner: cfg.Owner, Keys: cfg.KeyOptions(), Timeout: cfg.Warm.Timeout.Duration,
		Endpoint: server.Endpoint, Region: server.Region, CABundle: server.CABundle, Stall: server.Stall, UsesS3: cfg.UsesS3(),
	}
	for _, identity := range identities {
		setup.Identities += fmt.Sprintln(identity)
	}
	o = mount.Options{Workspace: api.Path(cfg.Workspace), Env: HelperEnvironment()}
	if cfg.Owner != nil {
		o.Owner = cfg.Owner.UID
	}
	o.Filler, err = json.Marshal(setup)
	return o, err
}

// startMounter leaves a root process for the restore to mount the workspace with, or else says why there is none.
func (a *Access) startMounter() {
	if !restore.Vacant(a.cfg.Workspace) {
		a.unmountable = warm.ErrNotEmpty
		return
	}
	o, err := mountOptions(a.cfg, a.identities)
	if err == nil {
		a.mounter, err = mount.Start(o)
	}
	a.unmountable = err
}

// MendMount brings a mounted workspace back after a reboot, or after its filler was killed. It reports whether it may have
// changed what is at the workspace's path.
func MendMount(cfg *config.Config) (changed bool, err error) {
	if cfg.Workspace == "" {
		return false, nil
	}
	return mount.Mend(cfg.Workspace, func() (mount.Options, error) {
		identities, err := cfg.Encryption.ReadIdentities()
		if err = errors.Join(err, grantDirectories(cfg, Needs{State: cfg.NeedSession() == nil})); err != nil {
			return mount.Options{}, err
		}
		return mountOptions(cfg, identities)
	})
}

// RunFiller is the filler's process. It starts as root, and becomes the owner before it reads anything else.
func RunFiller() error {
	var setup fillerSetup
	if err := json.NewDecoder(os.Stdin).Decode(&setup); err != nil {
		return err
	}
	file := func(fd int) *os.File {
		unix.CloseOnExec(fd)
		return os.NewFile(uintptr(fd), "the image")
	}
	unix.CloseOnExec(mount.FillerDevice)
	o := fill.Options{
		Workspace: string(setup.Workspace), State: string(setup.State), Timeout: setup.Timeout, Device: mount.FillerDevice,
		Image: file(mount.FillerImage), Plan: file(mount.FillerPlan), Orders: file(mount.FillerOrders), Done: file(mount.FillerDone),
	}
	var err error
	if setup.Identities != "" {
		if o.Keys, err = age.ParseIdentities(strings.NewReader(setup.Identities)); err != nil {
			return errors.New("the key cannot be read")
		}
	}
	credentials := awskeys.Fetcher(setup.Keys)
	if setup.Owner != nil && setup.UsesS3 {
		keeper, err := privilege.StartKeeper(privilege.Secrets{Keys: setup.Keys}, os.Environ())
		if err != nil {
			return err
		}
		defer keeper.Close()
		go func() {
			<-keeper.Exited()
			os.Exit(1) // the next filler has a keeper of its own
		}()
		credentials = keeper.Credentials
	}
	if setup.Owner != nil {
		err = privilege.Drop(setup.Owner)
	} else {
		err = privilege.Seal()
	}
	if err != nil {
		return err
	}
	o.Open = func(location string) (store.Store, error) {
		return store.Open(store.Options{
			Location: location, Endpoint: setup.Endpoint, Region: setup.Region, CABundle: setup.CABundle, Stall: setup.Stall, Credentials: credentials,
		})
	}
	return fill.Run(o)
}
