package server_test

import (
	"bytes"
	"net"
	"testing"

	"golang.org/x/sys/unix"

	"ringlog/daemon/server"
	"ringlog/ring/ringtest"
)

// serverOption reads a socket option at the server's end of a connection.
func (c *client) serverOption(level, option int) int {
	c.t.Helper()
	const maxDescriptors = 1 << 16
	ours, theirs := c.LocalAddr().(*net.TCPAddr).Port, c.RemoteAddr().(*net.TCPAddr).Port
	for fd := range maxDescriptors {
		peer, _ := unix.Getpeername(fd)
		self, _ := unix.Getsockname(fd)
		if portOf(peer) == ours && portOf(self) == theirs {
			value, err := unix.GetsockoptInt(fd, level, option)
			check(c.t, err)
			return value
		}
	}
	c.t.Fatal("the server has no such connection")
	return 0
}

func portOf(address unix.Sockaddr) int {
	if a, ok := address.(*unix.SockaddrInet4); ok {
		return a.Port
	}
	return 0
}

func TestQueuesInAThrongAreNarrowUntilTheyAreUsed(t *testing.T) {
	const unsent, narrow, usual = 1 << 20, 8 << 10, 128 << 10
	r := startOn(t, ringtest.Loops(t, 1), server.Options{MaxOverheadBytes: 8 * unsent, MaxKernelUnsentBytes: unsent, SweepInterval: never})
	expect := func(c *client, wantReceive, wantUnsent int) {
		t.Helper()
		receive, unsent := c.serverOption(unix.SOL_SOCKET, unix.SO_RCVBUF), c.serverOption(unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT)
		if wantReceive > 0 && receive != wantReceive || unsent != wantUnsent {
			t.Errorf("the kernel may queue %d and %d bytes, want %d and %d", receive, unsent, wantReceive, wantUnsent)
		}
	}
	c := r.dial()
	c.call(fetch, nil)
	expect(c, 0, unsent)
	for range 50 {
		c = r.dial()
		c.call(fetch, nil)
	}
	expect(c, narrow, narrow)
	c.call(produce, bigReply)
	expect(c, usual, narrow)
	got, err := c.read(c.send(fetch, "big"))
	if check(t, err); !bytes.Equal(got, bigReply) {
		t.Fatal("the reply was damaged")
	}
	expect(c, usual, unsent)
}

// The kernel can take each of these replies whole, so that the server never waits for its reader.
func TestRepliesLeftInTheKernelAreBoundedTogether(t *testing.T) {
	const readers = 50
	r := startOn(t, ringtest.Loops(t, 1), server.Options{MaxOverheadBytes: 16 << 20, MaxKernelUnsentBytes: 1 << 20, SweepInterval: often})
	var clients []*client
	for range readers {
		c := r.dial()
		check(t, c.tcp.SetReadBuffer(64<<10))
		c.call(fetch, []byte("medium")) // which earns it a wide queue
		clients = append(clients, c)
	}
	for _, c := range clients {
		_, _ = c.Write(c.encode(fetch, []byte("medium")).frame) // it may be closed already
	}
	ringtest.Until(t, "some are closed", func() bool { return r.Connections() < readers })
}
