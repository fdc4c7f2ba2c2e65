package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"ringlog/daemon/auth/certs"
	"ringlog/daemon/config"
	"ringlog/zerocopy/stream"
)

// portGrace is how long a taken port is waited for. The kernel takes a killed
// process's io_uring apart after the process is gone, and until then its pending
// accept keeps the port.
const portGrace = 2 * time.Second

// Listener is a bound socket. Connections queue on it until Start, and until then
// its settings may be changed.
type Listener struct {
	Name    string
	Address netip.AddrPort // as bound, so with the chosen port in place of 0

	Protocol config.Protocol
	// Credentials returns those for the next TLS handshake, on any goroutine.
	Credentials func() *certs.Credentials
	// Reserved exempts the listener from the server's limits on connections, so that
	// a flood on the others cannot keep brokers out.
	Reserved bool
	// MaxConnections and MaxConnectionRate are as in Options, for this listener alone.
	MaxConnections, MaxConnectionRate int

	fd int
}

// Listen binds host:port. An empty host means every interface.
func Listen(name, address string) (*Listener, error) {
	bound, err := bind(address)
	if errors.Is(err, unix.EADDRINUSE) {
		return nil, fmt.Errorf("listener %s cannot use %s: %w; stop the program that has it, or change listeners", name, address, unix.EADDRINUSE)
	} else if err != nil {
		return nil, fmt.Errorf("listener %s: %w", name, err)
	}
	defer func() { _ = bound.Close() }() // we keep a duplicate, out of Go's poller

	l := &Listener{
		Name: name, Address: bound.Addr().(*net.TCPAddr).AddrPort(),
		Protocol: config.Plaintext, MaxConnections: math.MaxInt32, MaxConnectionRate: math.MaxInt32,
	}
	if err := l.take(bound.(*net.TCPListener)); err != nil {
		return nil, fmt.Errorf("listener %s: %w", name, err)
	}
	return l, nil
}

func bind(address string) (net.Listener, error) {
	var plain net.ListenConfig
	plain.SetMultipathTCP(false)
	for deadline := time.Now().Add(portGrace); ; time.Sleep(time.Millisecond) {
		bound, err := plain.Listen(context.Background(), "tcp", address)
		if !errors.Is(err, unix.EADDRINUSE) || time.Now().After(deadline) {
			return bound, err
		}
	}
}

func (l *Listener) take(bound *net.TCPListener) (err error) {
	if l.fd, err = stream.Duplicate(bound); err != nil {
		return err
	}
	// Accepted sockets inherit these.
	err = cmp.Or(
		unix.SetsockoptInt(l.fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
		unix.SetsockoptInt(l.fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1))
	if err != nil {
		l.Close()
	}
	return err
}

// Close frees the port, unless Start has taken the listener over.
func (l *Listener) Close() {
	if l.fd >= 0 {
		_ = unix.Close(l.fd)
		l.fd = -1
	}
}
