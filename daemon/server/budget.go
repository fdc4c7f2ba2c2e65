package server

import (
	"sync/atomic"
	"time"

	"ringlog/ring"
)

const (
	// allowanceBytes is what a connection may hold outside the budget, for each
	// of input, a running request and output. Small requests thus never wait.
	allowanceBytes = ring.SharedBufferBytes
	// minOverdrafts keeps one slow sender from holding up all the others.
	minOverdrafts = 2
	// shortageLasts is how long the budget counts as short after a refusal.
	shortageLasts = time.Second
)

// budget bounds the memory that all connections hold beyond their allowances.
//
// A connection that needs more than is left waits, except that a few, at most one
// per loop, may overdraw: otherwise half-received frames could wait for each other forever.
// While the budget is short, slow connections that hold part of it are closed.
type budget struct {
	limit     int64
	used      atomic.Int64
	refusedAt atomic.Pointer[time.Time] // roughly, when it last made someone wait

	maxOverdrafts int64
	overdrafts    atomic.Int64
}

func (b *budget) grantOverdraft() bool {
	taken := b.overdrafts.Load()
	return taken < b.maxOverdrafts && b.overdrafts.CompareAndSwap(taken, taken+1)
}

func (b *budget) fits(bytes int) bool {
	return chargeable(bytes) == 0 || b.used.Load()+int64(bytes) <= b.limit
}

func (b *budget) short(now time.Time) bool {
	refused := b.refusedAt.Load()
	return b.used.Load() > b.limit || refused != nil && now.Sub(*refused) < shortageLasts
}

func (b *budget) noteRefusal(now time.Time) {
	if last := b.refusedAt.Load(); last == nil || now.Sub(*last) > shortageLasts/10 {
		b.refusedAt.Store(new(now))
	}
}

// account is a connection's share of the budget.
type account struct {
	requestBytes, outputBytes int
	charged                   int
	moved                     int // bytes received or sent since the last sweep
	slowSweeps                int // sweeps in a row that found it slow
}

func chargeable(bytes int) int {
	if bytes <= allowanceBytes {
		return 0
	}
	return bytes
}

// crowded reports whether the connection should hold no more than it must.
func (c *Conn) crowded() bool {
	return c.shard.overdrawn == c || c.shard.server.budget.short(c.shard.loop.Now())
}

// reserve reports whether the connection may hold this much more. If not, it
// is paused.
func (c *Conn) reserve(bytes int) bool {
	sh, b := c.shard, &c.shard.server.budget
	if b.fits(bytes) || sh.overdrawn == c {
		return true
	}
	if sh.overdrawn == nil && !sh.queuedForBudget && b.grantOverdraft() {
		sh.overdrawn = c
		return true
	}
	b.noteRefusal(sh.loop.Now())
	sh.queuedForBudget = true
	sh.pause(c, forBudget)
	return false
}

func (c *Conn) endOverdraft() {
	if c.shard.overdrawn == c {
		c.shard.overdrawn = nil
		c.shard.server.budget.overdrafts.Add(-1)
	}
}

// admit reserves what a request will keep while it runs.
func (c *Conn) admit(frameBytes int, policy Policy) bool {
	kept := chargeable(frameBytes) * policy.Expansion
	if kept == 0 {
		return true
	}
	if !c.reserve(kept) {
		return false
	}
	c.chargeRequest(kept)
	return true
}

func (c *Conn) chargeRequest(bytes int) {
	if c.requestBytes != bytes {
		c.requestBytes = bytes
		c.recharge()
	}
}

// chargeOutput counts replies that the client is not reading. They exist
// already and cannot wait, so far beyond the budget their connection is closed.
func (c *Conn) chargeOutput() {
	c.outputBytes, _ = c.transport.Memory()
	if c.recharge(); c.transport.Stalled() {
		c.weighKernel(&c.weighedStall)
	}
	if b := &c.shard.server.budget; chargeable(c.outputBytes) > 0 && c.transport.Stalled() &&
		b.used.Load()-int64(c.charged) > 2*b.limit {
		c.evict()
	}
}

// recharge brings the budget up to date with what the connection holds.
func (c *Conn) recharge() {
	incoming := chargeable(c.requestBytes)
	if c.buffer != nil {
		incoming += chargeable(len(c.buffer.Bytes))
	}
	held := incoming + chargeable(c.outputBytes)
	if incoming == 0 {
		c.endOverdraft()
	}
	if held != c.charged {
		c.shard.server.budget.used.Add(int64(held - c.charged))
		c.charged = held
	}
	c.weigh()
}
