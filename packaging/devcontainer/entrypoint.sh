#!/bin/sh
# The container's first shell sources this, with the image's command, if any, as its arguments. tuck takes that shell's
# place, since only the first process is told that the container is stopping.
[ "$#" -gt 0 ] || set -- sleep infinity
exec /usr/local/bin/tuck run --service -- "$@"
