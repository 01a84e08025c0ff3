package usage

import (
	"bytes"
	"encoding/binary"
	"math"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// endpoints identifies a connection.
type endpoints struct {
	local, remote uint16
	peer          [16]byte
}

type socket struct {
	endpoints
	inode uint32
	// toSelf means that both ends are on this machine.
	listening, toSelf bool
	// received is how long ago data last came in.
	received time.Duration
}

// These are the kernel's inet_diag_sockid, inet_diag_req_v2 and inet_diag_msg; see sock_diag(7).
type (
	socketID struct {
		LocalPort, RemotePort [2]byte
		Local, Remote         [16]byte
		_                     [12]byte
	}
	diagRequest struct {
		Header                          unix.NlMsghdr
		Family, Protocol, Extensions, _ uint8
		States                          uint32
		ID                              socketID
	}
	diagReply struct {
		_, State, _, _ uint8
		ID             socketID
		_              [16]byte
		Inode          uint32
	}
)

// tcpSockets lists those of this network namespace, with the connections that closed within the last minute. /proc/net/tcp
// would not say when an open one was last used. If the kernel does not answer, there are none.
func tcpSockets() (sockets []socket) {
	const tcpInfo = 2 // INET_DIAG_INFO
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	buffer := make([]byte, 32<<10)
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		request := diagRequest{Family: family, Protocol: unix.IPPROTO_TCP, Extensions: 1 << (tcpInfo - 1), States: math.MaxUint32}
		request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST | unix.NLM_F_DUMP}
		encoded, _ := binary.Append(nil, binary.NativeEndian, request)
		_, err := unix.Write(fd, encoded)
		for done := err != nil; !done; {
			n, err := unix.Read(fd, buffer)
			messages, _ := syscall.ParseNetlinkMessage(buffer[:max(n, 0)])
			done = err != unix.EINTR && len(messages) == 0
			for _, message := range messages {
				if done = message.Header.Type != unix.SOCK_DIAG_BY_FAMILY; !done {
					sockets = append(sockets, parseSocket(message.Data, tcpInfo))
				}
			}
		}
	}
	return sockets
}

func parseSocket(data []byte, tcpInfo uint16) socket {
	var reply diagReply
	size, _ := binary.Decode(data, binary.NativeEndian, &reply)
	id := reply.ID
	s := socket{
		endpoints: endpoints{binary.BigEndian.Uint16(id.LocalPort[:]), binary.BigEndian.Uint16(id.RemotePort[:]), id.Remote},
		inode:     reply.Inode, listening: reply.State == unix.BPF_TCP_LISTEN, toSelf: id.Local == id.Remote, received: math.MaxInt64,
	}
	for rest := data[size:]; len(rest) >= unix.SizeofRtAttr; {
		length, kind := int(binary.NativeEndian.Uint16(rest)), binary.NativeEndian.Uint16(rest[2:])
		var info unix.TCPInfo
		if padded := append(bytes.Clone(rest[unix.SizeofRtAttr:]), make([]byte, unix.SizeofTCPInfo)...); kind == tcpInfo {
			_, _ = binary.Decode(padded, binary.NativeEndian, &info)
			s.received = time.Duration(info.Last_data_recv) * time.Millisecond
		}
		rest = rest[min(len(rest), max(unix.SizeofRtAttr, (length+3)&^3)):]
	}
	return s
}
