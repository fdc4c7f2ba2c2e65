// Package stream carries a connection's bytes on a loop, in the clear or under TLS,
// behind one interface.
//
// A connection begins as a Blocking, on a goroutine, where handshakes and logins may
// take their time. It then moves to a loop, and only that loop touches its Stream.
// There crypto/tls seals and opens records in memory, and the loop does the I/O.
package stream

import (
	"ringlog/ring"
	"ringlog/zerocopy"
)

// Stream has the methods of a ring.Socket for receiving, and of a zerocopy.Sender
// for sending. All counts are of plain bytes.
type Stream interface {
	RecvShared(received func(data []byte, err error))
	Recv(buf []byte, done ring.Done)
	Discard(n int, done ring.Done)
	HungUp() bool

	Send(r *zerocopy.Reply)
	Unsent() int
	Stalled() bool
	Memory() (own, borrowed int)
	Detach()
	Delivered() bool

	// Overhead is the memory that it keeps for receiving.
	Overhead() int
	Queued() int
	LimitUnsent(bytes int)
	ResetOnClose()
	FixReceiveBuffer()
	Widen()
	Close()
}

type plain struct {
	*ring.Socket
	*zerocopy.Sender
}

func (p plain) Send(r *zerocopy.Reply) { p.Sender.Send(r) }

func (plain) Overhead() int { return 0 }

// Loose is a connection on its way to a loop. Adopt or Close must follow.
type Loose struct {
	fd      int
	session *session // nil in the clear
}

// Plain takes over a nonblocking socket.
func Plain(fd int) Loose { return Loose{fd: fd} }

// Adopt puts the connection on the loop that calls it, or else closes it.
// progress is as for zerocopy.NewSender.
func (l Loose) Adopt(loop *ring.Loop, progress func(sent int, err error)) (Stream, error) {
	socket, err := loop.Adopt(l.fd)
	switch {
	case err != nil:
		return nil, err
	case l.session != nil:
		return newSecure(socket, l.session, progress), nil
	}
	return plain{socket, zerocopy.NewSender(socket, progress)}, nil
}
