package server

import "ringlog/ring"

const (
	// narrowUnsentBytes stands in for MaxKernelUnsentBytes until the client has
	// taken readerProofBytes, which is more than a kernel does for one that never reads.
	narrowUnsentBytes = 8 << 10
	readerProofBytes  = 512 << 10
	// wideSendersDivisor gives the part of the overhead that those who owe no such proof can fill.
	wideSendersDivisor = 8
)

// queues governs how much the kernel takes for a connection. Connections start narrow
// once there are so many that their queues could pass the overhead's limit before
// a loop has looked at any. Each direction is widened when the client has a use for it.
type queues struct {
	receivesWide bool
	owedBytes    int // that the client must still take before sending is widened
}

// thronged reports whether the usual receive queues of all connections would fill two thirds of the overhead.
func (s *Server) thronged() bool {
	return s.Connections() > s.options.MaxOverheadBytes/3*2/ring.UsualBufferBytes
}

// fitReceiveQueues works on the listener, since a window is offered before the accept.
func (a *acceptor) fitReceiveQueues() {
	switch narrow := a.server.thronged(); {
	case narrow == a.narrow:
	case narrow:
		a.narrow = true
		a.socket.Narrow()
	default:
		a.narrow = false
		a.socket.Widen()
	}
}

// widenReceiveQueue is for a connection that the budget has given a buffer of this size.
// In a throng the kernel may not grow the queue, which would reach megabytes just before
// its connection has to wait. And a queue larger than the buffer needs room in the overhead.
func (c *Conn) widenReceiveQueue(bufferBytes int) {
	switch o := &c.shard.overhead; {
	case c.receivesWide, chargeable(bufferBytes) == 0:
	case !c.shard.server.thronged():
		c.receivesWide = true
		c.transport.Widen()
	case bufferBytes > ring.UsualBufferBytes:
		c.receivesWide = true
		c.transport.FixReceiveBuffer()
	case o.used < o.room()/4:
		c.receivesWide = true
		c.transport.FixReceiveBuffer()
		c.kernelBytes, c.weighedPause = max(c.kernelBytes, ring.UsualBufferBytes), true // until the sweep
	}
}

func (c *Conn) startQueues() {
	s := c.shard.server
	unsent := s.options.MaxKernelUnsentBytes
	if s.Connections() > s.options.MaxOverheadBytes/wideSendersDivisor/unsent {
		unsent, c.owedBytes = narrowUnsentBytes, readerProofBytes
	}
	c.transport.LimitUnsent(unsent)
}

func (c *Conn) earnSendQueue(sent int) {
	if c.owedBytes > 0 {
		if c.owedBytes -= sent; c.owedBytes <= 0 {
			c.transport.LimitUnsent(c.shard.server.options.MaxKernelUnsentBytes)
		}
	}
}
