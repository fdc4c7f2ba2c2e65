package server

import (
	"context"
	"net/netip"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/config"
	"ringlog/protocol"
	"ringlog/ring"
	"ringlog/zerocopy/stream"
)

const (
	// maxOverlapping bounds a connection's unanswered produces; more wait.
	maxOverlapping = 256
	// maxUnsentBytes is how much of its replies a client may leave unread before
	// its further requests wait.
	maxUnsentBytes = 64 << 10
	// maxLinger is how long closing waits for the client's kernel to take the
	// last replies.
	maxLinger = time.Second
)

type connState uint8

const (
	serving     connState = iota
	windingDown           // starts no more requests; closes once replies are delivered
	closed                // waits for unfinished slots
	gone
)

type pauseReason uint8

const (
	notPaused pauseReason = iota
	forStore
	forBudget
	forDelivery
)

// Conn is a client's connection. Its exported fields, unless they say otherwise,
// and Context are safe from any goroutine.
type Conn struct {
	// Listener names the listener that the client connected to.
	Listener string
	// Protocol is that listener's.
	Protocol config.Protocol
	Peer     netip.AddrPort
	// Principal is who the client is: Anonymous, or "User:" and a name from its
	// certificate or its login. Read it only while one of its slots is unfinished.
	Principal string
	// Login is the SASL handlers' state, for requests that run alone.
	Login any
	// Serial is higher for a connection that was opened later.
	Serial uint64
	// Attachment is a handler's state for this connection, touched only on its
	// loop. It is closed there, once the connection is and every slot has finished.
	Attachment interface{ Close() }

	shard     *shard
	visitor   *visitor
	transport stream.Stream
	ctx       context.Context
	cancel    context.CancelFunc
	state     connState
	paused    pauseReason
	silenced  bool      // no more replies may be sent
	abandoned bool      // the client has hung up; only the produces that it sent are still served
	deferred  bool      // advance is due at the end of this pass
	active    time.Time // of the last whole request or sent bytes

	header     protocol.Header // of the last request
	head, tail *Slot           // unanswered requests, oldest first
	unanswered int
	barrier    *Slot // the request that must finish before another starts

	session
	input
	account
	weight
	queues

	resume         func()
	receivedShared func([]byte, error)
	receivedDirect ring.Done
}

func newConn(v *visitor) *Conn {
	sh := v.shard
	c := &Conn{
		Listener: v.listener.Name, Protocol: v.listener.Protocol, Peer: v.peer, Principal: v.principal,
		Serial: sh.server.opened.Add(1), shard: sh, visitor: v, active: sh.loop.Now(),
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.receivedShared, c.receivedDirect = c.onShared, c.onDirect
	c.resume = func() {
		c.deferred = false
		c.advance()
	}
	return c
}

// Context ends when the client hangs up, the connection closes or the server drains.
func (c *Conn) Context() context.Context { return c.ctx }

// advance does whatever the connection can do now.
func (c *Conn) advance() {
	switch c.state {
	case serving:
		if !c.receiving {
			c.serveBuffered()
		}
	case windingDown:
		if c.barrier != nil && !c.produces(c.barrier) {
			c.barrier.interrupt()
		}
		if c.head != nil || c.transport.Unsent() > 0 {
			return
		}
		if c.transport.HungUp() || c.transport.Delivered() || c.shard.loop.Now().Sub(c.active) > maxLinger {
			c.close()
		} else {
			c.shard.pause(c, forDelivery)
		}
	case closed:
		if !c.receiving {
			c.dropBuffer()
		}
		if c.head == nil && !c.receiving {
			c.state = gone
			if c.Attachment != nil {
				c.Attachment.Close()
			}
			c.shard.server.open.Done()
		}
	case gone:
	}
}

func (c *Conn) advanceLater() {
	if !c.deferred {
		c.deferred = true
		c.shard.loop.Defer(c.resume)
	}
}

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

// refuse ends a connection whose client did something wrong.
func (c *Conn) refuse(reason error) {
	if c.state == serving {
		if c.authenticated {
			c.shard.note(BadRequest)
		} else {
			c.shard.note(FailedAuthentication)
		}
		c.shard.server.warn("closing a connection", "client", c.Peer, "client_id", c.header.ClientID, "reason", reason)
		c.windDown()
	}
}

func (c *Conn) produces(s *Slot) bool { return c.shard.server.handler.Policy(s.Key).Produces }

// abandon follows a hang-up with input still unserved. A client that writes with
// acks=0 takes that input for stored, so the connection lasts until its end.
func (c *Conn) abandon() {
	c.abandoned = true
	c.cancel()
	if c.barrier != nil && !c.produces(c.barrier) {
		c.barrier.interrupt()
	}
}

func (c *Conn) windDown() {
	if c.state == serving {
		c.state = windingDown
		c.cancel()
		c.advanceLater()
	}
}

func (c *Conn) close() {
	if c.state >= closed {
		return
	}
	c.state, c.silenced = closed, true
	if c.unmute != nil {
		c.unmute.Stop()
	}
	c.cancel()
	c.transport.Close()
	delete(c.shard.conns, c)
	c.shard.overhead.standing -= c.standing()
	c.visitor.leave()
	c.outputBytes = 0
	c.recharge()
	// A hook may finish any slot, which takes it off the list, so start over.
	for slot := c.head; slot != nil; {
		if slot.interrupt() {
			slot = c.head
		} else {
			slot = slot.next
		}
	}
	c.advanceLater()
}
