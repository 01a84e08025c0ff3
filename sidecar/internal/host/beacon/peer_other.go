//go:build !linux

package beacon

import "net"

// A sidecar runs only on Linux.
func peerUID(*net.UnixConn) int { return -1 }
