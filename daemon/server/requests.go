package server

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/protocol"
)

const (
	// maxOverlapping bounds a connection's unanswered produces; more wait.
	maxOverlapping = 256
	// maxUnsentBytes is how much of its replies a client may leave unread before
	// its further requests wait.
	maxUnsentBytes = 64 << 10
)

// mayStart reports whether a request can start now. If not, the connection will
// be advanced when that may have changed.
func (c *Conn) mayStart(policy Policy) bool {
	switch {
	case c.barrier != nil, c.muted(), c.unanswered >= maxOverlapping, c.transport.Unsent() > maxUnsentBytes:
		return false
	case !policy.Produces:
		return c.head == nil
	case c.shard.server.options.Congested():
		c.endOverdraft() // a consumer may need it
		c.shard.pause(c, forStore)
		return false
	}
	return true
}

// start hands a whole frame to the handler.
func (c *Conn) start(frame []byte, policy Policy) {
	var body []byte
	var err error
	if c.tokenNext {
		body, c.header.Key, c.header.Version = frame, kmsg.SASLAuthenticate, RawToken
	} else if body, err = c.header.Decode(frame); err != nil {
		c.refuse(err)
		return
	}
	slot := c.shard.takeSlot()
	slot.Header, slot.Conn = c.header, c
	slot.began, slot.frameBytes = c.shard.loop.Now(), protocol.SizeBytes+len(frame)
	if c.tokenNext {
		c.tokenNext, slot.Reply.Buf = false, append(slot.Reply.Buf, make([]byte, protocol.SizeBytes)...)
	} else {
		slot.Reply.Buf = slot.BeginResponse(slot.Reply.Buf)
	}
	if c.tail == nil {
		c.head = slot
	} else {
		c.tail.next = slot
	}
	c.tail, c.active = slot, c.shard.loop.Now()
	c.unanswered++
	if !policy.Produces {
		c.barrier = slot
	}
	if err := c.shard.server.handler.Serve(slot, body); err != nil {
		slot.Fail(c.shard.loop, err)
	}
}

// collect notes that a slot has finished, and sends the replies that are next
// in order. Handlers call it, so it leaves starting requests for later.
func (c *Conn) collect(finished *Slot) {
	// A request may fail for having been cancelled, which is no reason to drop those behind it.
	if finished.failure != nil && (!c.abandoned || !finished.silent || c.produces(finished)) {
		c.refuse(finished.failure)
	}
	if c.barrier == finished {
		c.barrier = nil
		c.chargeRequest(0)
	}
	for c.head != nil && c.head.finished {
		slot := c.head
		if c.head = slot.next; c.head == nil {
			c.tail = nil
		}
		c.unanswered--
		// A reply after the missing one would be taken for it.
		c.silenced = c.silenced || slot.failure != nil && slot.silent
		if !slot.silent && !c.silenced {
			protocol.EndFrame(&slot.Reply)
			c.shard.count(slot, slot.Reply.Len())
			c.transport.Send(&slot.Reply)
		} else {
			c.shard.count(slot, 0)
		}
		c.shard.recycle(slot)
	}
	if !c.receiving || c.state != serving {
		c.advanceLater()
	}
}

// sent is the transport's report of progress.
func (c *Conn) sent(n int, err error) {
	switch {
	case c.state >= closed:
		return
	case err != nil && c.state == serving && c.transport.HungUp():
		c.abandon()
	case err != nil:
		c.close()
		return
	}
	if n > 0 {
		c.moved += n
		c.sentBytes += n
		c.earnSendQueue(n)
		c.active = c.shard.loop.Now()
	}
	if c.outputBytes > 0 || c.transport.Stalled() {
		c.chargeOutput()
	}
	c.advance()
}

func (c *Conn) produces(s *Slot) bool { return c.shard.server.handler.Policy(s.Key).Produces }

// mayBeParked reports whether the running request is one that only its client cares for.
func (c *Conn) mayBeParked() bool { return c.barrier != nil && !c.produces(c.barrier) }

// hurry asks such a request to finish early.
func (c *Conn) hurry() {
	if c.mayBeParked() {
		c.barrier.interrupt()
	}
}
