package server

const (
	// A connection is slow if, from one sweep to the next, it moves less than
	// one part in slowDivisor of what it holds.
	slowDivisor = 16
	// waitingSweeps is the longer patience with one that waits for the budget or
	// for its request to finish.
	waitingSweeps = 6
)

// sweep looks at each of a loop's connections, every SweepInterval.
func (sh *shard) sweep() {
	short, thronged := sh.server.budget.short(sh.loop.Now()), sh.server.thronged()
	for c := range sh.conns {
		c.reweigh(thronged)
		if c.idle() {
			sh.note(Idle)
			c.close()
			continue
		}
		// With input waiting behind a parked request, no receive would notice.
		if !c.receiving && c.mayBeParked() && c.transport.HungUp() {
			c.abandon()
		}
		c.checkPace(short)
	}
	if len(sh.conns) > 0 {
		sh.sweeper.Reset(sh.server.options.SweepInterval)
	}
}

func (c *Conn) idle() bool {
	timeout := c.shard.server.options.IdleTimeout
	return timeout > 0 && c.shard.loop.Now().Sub(c.active) > timeout && (!c.muted() || c.transport.HungUp())
}

// checkPace takes memory back from a connection that moves too little for what it holds.
func (c *Conn) checkPace(budgetShort bool) {
	moved, held := c.moved, c.charged
	c.moved = 0
	if c.transport.Stalled() {
		held = max(held, c.transport.Unsent())
	}
	if held == 0 || moved >= held/slowDivisor || c.paused == forStore {
		c.slowSweeps = 0
		return
	}
	// The first such sweep may have come just after the connection began to hold.
	if c.slowSweeps++; c.slowSweeps < 2 {
		return
	}
	if c.transport.Stalled() {
		c.detach()
	}
	waitsForUs := c.paused == forBudget || c.requestBytes > 0
	if budgetShort && c.charged > 0 && c.state < closed && (!waitsForUs || c.slowSweeps >= waitingSweeps) {
		c.evict()
	}
}

// detach stops a stalled reader from pinning the store's memory: by giving it a
// copy if the budget has room for one, and otherwise by closing it.
func (c *Conn) detach() {
	if _, borrowed := c.transport.Memory(); !c.shard.server.budget.fits(borrowed) {
		c.evict()
		return
	}
	c.transport.Detach()
	c.chargeOutput()
}

func (c *Conn) evict() {
	c.shard.note(TooSlow)
	c.shard.server.warn("closing a slow connection that holds memory which others need",
		"client", c.Peer, "client_id", c.header.ClientID, "charged_bytes", c.charged, "unsent_bytes", c.transport.Unsent())
	c.transport.ResetOnClose()
	c.close()
}
