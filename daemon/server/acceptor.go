package server

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"ringlog/ring"
	"ringlog/zerocopy/stream"
)

const (
	// acceptRetry is the pause after a failed accept, usually for lack of files.
	acceptRetry = 100 * time.Millisecond
	// lobbyRetry is how often a newcomer looks for a place in a full lobby.
	lobbyRetry = 5 * time.Millisecond
)

// acceptor gives each of a listener's connections to the least busy loop. While one
// has to wait, those behind it stay in the kernel's queue.
type acceptor struct {
	narrow bool // its new connections get small receive buffers

	server   *Server
	listener *Listener
	socket   *ring.Socket
	retry    *ring.Timer
	rates    []*rate.Limiter
	lobby    lobby
	turns    chan struct{} // one token for each handshake that is computing

	waiting   *visitor
	waitingFD int
}

// visitor is a connection that the census has counted.
type visitor struct {
	server    *Server
	listener  *Listener
	peer      netip.AddrPort
	principal string
	shard     *shard
	place     *place // nil unless it has yet to authenticate
}

func (v *visitor) leaveLobby() {
	if v.place != nil {
		v.place.leave()
		v.place = nil
	}
}

func (v *visitor) leave() {
	v.leaveLobby()
	v.shard.load.Add(-1)
	v.server.census.leave(v.listener, v.peer.Addr())
}

func perSecond(n int) *rate.Limiter { return rate.NewLimiter(rate.Limit(n), n) }

func (s *Server) accept(loop *ring.Loop, l *Listener) error {
	socket, err := loop.Adopt(l.fd)
	if l.fd = -1; err != nil {
		return fmt.Errorf("listener %s: %w", l.Name, err)
	}
	a := &acceptor{
		server: s, listener: l, socket: socket, rates: []*rate.Limiter{perSecond(l.MaxConnectionRate)},
		turns: make(chan struct{}, max(1, len(s.shards)/loopsPerHandshake)),
	}
	if !l.Reserved {
		a.rates = append(a.rates, s.arrivals)
	}
	a.retry = loop.NewTimer(a.next)
	s.acceptors = append(s.acceptors, a)
	a.next()
	return nil
}

// next lets the waiting connection in, if there is one, and then accepts another.
func (a *acceptor) next() {
	if v, s := a.waiting, a.server; v != nil {
		if protocol := a.listener.Protocol; protocol.TLS() || protocol.SASL() {
			if v.place = a.lobby.enter(s.life, &s.options); v.place == nil {
				a.retry.Reset(lobbyRetry)
				return
			}
		}
		a.waiting = nil
		s.open.Add(1)
		if fd := a.waitingFD; a.listener.Protocol.TLS() {
			go a.handshake(fd, v)
		} else {
			v.shard.loop.Post(func() { v.shard.serve(stream.Plain(fd), v) })
		}
	}
	a.fitReceiveQueues()
	a.socket.Accept(a.accepted)
}

func (a *acceptor) close() {
	a.retry.Stop()
	a.socket.Close()
	if a.waiting != nil {
		_ = unix.Close(a.waitingFD)
		a.waiting.leave()
		a.waiting = nil
	}
}

func (a *acceptor) accepted(fd int, err error) {
	var pause time.Duration
	switch {
	case errors.Is(err, net.ErrClosed):
		return
	case errors.Is(err, unix.ECONNABORTED):
	case err != nil:
		a.server.warn("cannot accept a connection", "listener", a.listener.Name, "error", err)
		pause = acceptRetry
	case !a.admit(fd):
		_ = unix.Close(fd)
	default:
		for _, limiter := range a.rates {
			pause = max(pause, limiter.Reserve().Delay())
		}
	}
	if pause > 0 {
		a.retry.Reset(pause)
	} else {
		a.next()
	}
}

// admit makes a connection the waiting one, unless it is over a limit.
func (a *acceptor) admit(fd int) bool {
	s := a.server
	peer, connected := peerOf(fd)
	if !connected {
		return false
	}
	if limit := s.census.enter(a.listener, peer.Addr(), &s.options); limit != "" {
		s.shards[0].note(OverLimit)
		s.warn("refused a connection", "client", peer, "limit", limit)
		return false
	}
	sh := slices.MinFunc(s.shards, func(a, b *shard) int { return cmp.Compare(a.load.Load(), b.load.Load()) })
	sh.load.Add(1)
	a.waiting, a.waitingFD = &visitor{server: s, listener: a.listener, peer: peer, principal: Anonymous, shard: sh}, fd
	return true
}

func peerOf(fd int) (peer netip.AddrPort, connected bool) {
	address, _ := unix.Getpeername(fd) // nil once the peer has reset the connection
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port)), true
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap(), uint16(a.Port)), true
	}
	return peer, false
}
