package stream

import (
	"net"
	"sync/atomic"

	"ringlog/ring"
	"ringlog/zerocopy"
)

const (
	// chunkBytes is the most ciphertext in one receive or send.
	chunkBytes = 256 << 10
	// maxBulkBytes bounds the process's buffers for such chunks. Beyond it,
	// connections move a shared buffer's worth at a time.
	maxBulkBytes = 32 << 20
)

// bulkWithheld is the part of maxBulkBytes that the process cannot spare.
var bulkBytes, bulkWithheld atomic.Int64

// LimitBulk lowers the memory that all the process's TLS connections use for large chunks.
func LimitBulk(bytes int64) { bulkWithheld.Store(max(0, maxBulkBytes-bytes)) }

func bulkAllowed() bool { return bulkBytes.Load()+bulkWithheld.Load() < maxBulkBytes }

func take(atLeast int) *zerocopy.Buffer {
	b := zerocopy.TakeBuffer(atLeast)
	if len(b.Bytes) > ring.SharedBufferBytes {
		bulkBytes.Add(int64(len(b.Bytes)))
	}
	return b
}

// drop releases what take returned, if there is anything.
func drop(held **zerocopy.Buffer) {
	if b := *held; b != nil {
		if len(b.Bytes) > ring.SharedBufferBytes {
			bulkBytes.Add(-int64(len(b.Bytes)))
		}
		b.Release()
		*held = nil
	}
}

// secure is a Stream under TLS.
type secure struct {
	*zerocopy.Sender
	opener

	sealer sealer
}

func newSecure(socket *ring.Socket, session *session, progress func(int, error)) *secure {
	s := new(secure)
	s.init(socket, session)
	s.sealer.init(socket, session)
	s.Sender = zerocopy.NewSender(&s.sealer, progress)
	return s
}

func (s *secure) Memory() (own, borrowed int) {
	own, borrowed = s.Sender.Memory()
	return own + cap(s.wire.out), borrowed
}

func (s *secure) Overhead() int {
	if s.unopened != nil {
		return s.wire.recordRoom + len(s.unopened.Bytes)
	}
	return s.wire.recordRoom
}

func (s *secure) Queued() int { return s.socket.Queued() }

func (s *secure) LimitUnsent(bytes int) { s.socket.LimitUnsent(bytes) }

func (s *secure) ResetOnClose() { s.socket.ResetOnClose() }

func (s *secure) FixReceiveBuffer() { s.socket.FixReceiveBuffer() }

func (s *secure) Widen() { s.socket.Widen() }

func (s *secure) Delivered() bool { return s.socket.Delivered() }

// Close says goodbye if nothing else is being sent: OpenSSL takes a bare end for an attack.
func (s *secure) Close() {
	if s.closed {
		return
	}
	s.closed, s.err, s.sealer.err = true, net.ErrClosed, net.ErrClosed
	if s.done == nil && s.received == nil {
		drop(&s.unopened)
	}
	if s.Unsent() > 0 || s.conn.CloseWrite() != nil {
		s.socket.Close()
		return
	}
	s.socket.Send([][]byte{s.wire.out}, false, func(int, error) { s.socket.Close() })
}
