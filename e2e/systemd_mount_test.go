package e2e

import (
	"strings"
	"testing"

	"github.com/tuck/tuck/e2e/s3test"
)

func TestSystemServiceMountsAWakeAndKeepsItThroughRestartsAndReboots(t *testing.T) {
	needMounts(t)
	f := newFleet(t)
	first, second := f.newVM(), f.newVM()
	for _, v := range []*vm{first, second} {
		v.write("/etc/tuck/tuck.toml", fleetConfig+mountWarm)
	}
	first.boot()
	first.awaitAgent()
	first.asAgent(`echo node_modules >>.git/info/exclude; put package.json '{}'; for n in 1 2 3; do noise node_modules/lib/$n.bin 2500K; done`)
	want := first.asAgent(`sha256sum node_modules/lib/*`)
	first.asRoot(`tuck sleep`)
	first.cutPower()

	hold, release := s3test.Hold()
	t.Cleanup(release)
	for key, size := range f.s3.Objects() {
		if strings.Contains(key, "/warm/pieces/") && size > 1<<20 {
			f.proxy.Inject(s3test.Rule{Ops: []s3test.Op{s3test.Get}, Key: key, Fault: hold})
		}
	}
	const filling = `tuck status | grep -q 'mounted.*filling'`
	second.boot()
	second.awaitAgent()
	second.asAgent(`findmnt --types overlay "$W"; put unsaved; ` + filling)
	second.asRoot(`systemctl restart tuck; ` + filling)
	second.cutPower()

	second.boot()
	second.awaitAgent()
	second.asAgent(`test -f unsaved; put more; ` + filling)
	release()
	second.await("the fill to end", `tuck status | grep -q 'mounted.*filled'; [ -z "$(systemctl list-units --no-legend 'run-*.scope')" ]`)
	second.shutDown()

	second.boot()
	second.awaitAgent()
	second.asAgent(`test -f more; is "$(sha256sum node_modules/lib/*)" "$1"`, want)
}
