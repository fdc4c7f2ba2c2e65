package server

import (
	"errors"
	"io"

	"ringlog/protocol"
	"ringlog/zerocopy"
)

const (
	// Frames below largeFrameBytes are received many at a time, in up to
	// readAheadBytes. A larger one is received up to its end and the next prefix,
	// so that next to nothing has to be moved afterwards.
	largeFrameBytes = 128 << 10
	readAheadBytes  = 256 << 10
	// growthFactor bounds a buffer by what the client has really sent, so that
	// announcing a huge frame costs us nothing.
	growthFactor = 4
)

// input is a connection's unserved bytes. Whole frames are served straight from
// the loop's shared buffer, so most connections have no buffer of their own.
//
// A receive is in flight only while there is nothing to serve. A connection
// that must wait simply stops receiving, and TCP pushes back on its client.
type input struct {
	buffer     *zerocopy.Buffer // nil when empty
	begin, end int
	receiving  bool
	proven     int // the most bytes served in one go
}

func (c *Conn) onShared(data []byte, err error) {
	if !c.received(len(data), err) {
		return
	}
	used, need := c.serveFrames(data)
	if rest := data[used:]; len(rest) > 0 && c.state == serving {
		size := len(rest) // within the allowance, so it cannot be refused
		if _, earned := c.plan(size, need); earned > size && c.shard.server.budget.fits(zerocopy.BufferSize(earned)) {
			size = earned
		}
		c.replaceBuffer(size)
		c.end = copy(c.buffer.Bytes, rest)
	}
	c.receive(need)
}

func (c *Conn) onDirect(n int, err error) {
	if c.received(n, err) {
		c.end += n
		c.serveBuffered()
	}
}

// received ends a receive, and reports whether to serve its bytes.
func (c *Conn) received(n int, err error) bool {
	c.receiving = false
	c.moved += n
	c.weigh()
	switch {
	case errors.Is(err, io.EOF):
		c.windDown()
	case err != nil:
		c.close()
	}
	if c.state != serving {
		c.dropBuffer()
		c.advanceLater()
	}
	return c.state == serving
}

func (c *Conn) serveBuffered() {
	need := prefixBytes
	if c.buffer != nil {
		var used int
		used, need = c.serveFrames(c.buffer.Bytes[c.begin:c.end])
		if c.begin += used; c.begin == c.end {
			c.dropBuffer()
		} else if left := c.end - c.begin; used > 0 && left <= allowanceBytes && c.crowded() {
			c.replaceBuffer(left) // give others a turn
		}
	}
	c.receive(need)
}

// serveFrames starts the requests in data. It returns the bytes used, and how
// many from there on the next step needs: zero if the connection has to wait.
func (c *Conn) serveFrames(data []byte) (used, need int) {
	for c.state == serving {
		rest := data[used:]
		if c.barrier != nil && len(rest) > 0 && !c.trusted() {
			return used, 0 // how to read it depends on the login in progress
		}
		size, policy, err := c.judge(rest)
		switch {
		case err != nil:
			c.refuse(err)
			return used, 0
		case size == 0:
			return used, prefixBytes
		case !c.mayStart(policy):
			return used, 0
		case len(rest) < size:
			return used, size
		case c.abandoned && !policy.Produces:
			used, c.silenced = used+size, true
			continue
		case !c.admit(size, policy):
			return used, 0
		}
		c.start(rest[protocol.SizeBytes:size], policy)
		used += size
		c.proven = max(c.proven, used)
	}
	return used, 0
}

// receive asks for more of a frame that needs this many bytes in all.
func (c *Conn) receive(need int) {
	switch {
	case need == 0:
	case c.buffer == nil:
		c.receiving = true
		c.transport.RecvShared(c.receivedShared)
	default:
		if space := c.makeRoom(need); space != nil {
			c.receiving = true
			c.transport.Recv(space, c.receivedDirect)
		}
	}
}

// plan returns how far to receive, counting from the start of a frame that needs
// more bytes than we have, and how large a buffer the client has earned for that.
func (c *Conn) plan(have, need int) (want, earned int) {
	switch {
	case need >= largeFrameBytes:
		want = need + prefixBytes
	case c.proven >= allowanceBytes/2 && !c.crowded() && c.shard.server.budget.fits(readAheadBytes):
		want = readAheadBytes
	default:
		want = max(need, allowanceBytes)
	}
	if earned = max(growthFactor*have, 2*c.proven); earned >= want-want/8 {
		return want, want // and not two buffers of nearly one size
	}
	return want, earned
}

// makeRoom returns where to receive, or nil to wait for the budget.
func (c *Conn) makeRoom(need int) []byte {
	have, size := c.end-c.begin, len(c.buffer.Bytes)
	want, earned := c.plan(have, need)
	if size < need && (size == have || earned >= need) {
		if !c.reserve(zerocopy.BufferSize(earned)) {
			return nil
		}
		c.replaceBuffer(earned)
	} else if c.begin > 0 {
		c.begin, c.end = 0, copy(c.buffer.Bytes, c.buffer.Bytes[c.begin:c.end])
	}
	return c.buffer.Bytes[c.end:min(want, len(c.buffer.Bytes))]
}

// replaceBuffer moves the unserved bytes to a buffer of at least this size.
func (c *Conn) replaceBuffer(size int) {
	c.widenReceiveQueue(size)
	next, have := zerocopy.TakeBuffer(size), 0
	if c.buffer != nil {
		have = copy(next.Bytes, c.buffer.Bytes[c.begin:c.end])
		c.buffer.Release()
	}
	c.buffer, c.begin, c.end = next, 0, have
	c.recharge()
}

func (c *Conn) dropBuffer() {
	if c.buffer != nil {
		c.buffer.Release()
		c.buffer, c.begin, c.end = nil, 0, 0
		c.recharge()
	}
}
