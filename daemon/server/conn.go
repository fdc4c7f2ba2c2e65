package server

import (
	"context"
	"net/netip"
	"time"

	"ringlog/daemon/config"
	"ringlog/protocol"
	"ringlog/ring"
	"ringlog/zerocopy/stream"
)

// maxLinger is how long closing waits for the client's kernel to take the last replies.
const maxLinger = time.Second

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
		c.hurry()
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

// abandon follows a hang-up with input still unserved. A client that writes with
// acks=0 takes that input for stored, so the connection lasts until its end.
func (c *Conn) abandon() {
	c.abandoned = true
	c.cancel()
	c.hurry()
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
