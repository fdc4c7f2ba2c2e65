package server

import (
	"cmp"
	"slices"
)

const (
	// movingKernelBytes is the most that the kernel's queues count for while a client
	// keeps going, or is one of few and waits for us. They grow large for a fast one,
	// which has done nothing wrong.
	movingKernelBytes = 256 << 10
	// negligibleBytes of replies are not worth a system call to see whether they have left.
	negligibleBytes = 4 << 10
	// standingBytes is reckoned for a connection that merely exists, and twice that under TLS.
	standingBytes = 5 << 10
)

// overhead is the memory that a loop's connections hold outside the budget: their
// allowances, TLS's buffers, and what the kernel queues for those that wait. It is
// little for each, and nothing can wait for it, so past the limit some are closed.
type overhead struct {
	limit, used int
	standing    int  // see standingBytes
	shedding    bool // shed is due at the end of this pass
}

// room is the most that used may be. The number of connections has its own limit, so
// however many there are, they leave a quarter to work in.
func (o *overhead) room() int { return max(o.limit-o.standing, o.limit/4) }

func (c *Conn) standing() int {
	if c.Protocol.TLS() {
		return 2 * standingBytes
	}
	return standingBytes
}

// weight is a connection's part of the overhead.
type weight struct {
	overhead    int
	kernelBytes int // of that, as last asked
	sentBytes   int // since the kernel was last found to hold nothing
	// Between sweeps the kernel is asked at most once for each.
	weighedPause, weighedStall bool
}

// weigh brings the loop's overhead up to date with the connection's.
func (c *Conn) weigh() {
	held := 0
	if c.state < closed {
		held = c.kernelBytes + c.transport.Overhead() + c.outputBytes - chargeable(c.outputBytes)
		if c.buffer != nil {
			held += len(c.buffer.Bytes) - chargeable(len(c.buffer.Bytes))
		}
	}
	o := &c.shard.overhead
	o.used, c.overhead = o.used+held-c.overhead, held
	if o.used > o.room() && !o.shedding {
		o.shedding = true
		c.shard.loop.Defer(c.shard.shed)
	}
}

// weighKernel is for a connection that has to wait. It sets done, and does nothing if that is set.
func (c *Conn) weighKernel(done *bool) {
	if !*done {
		*done, c.kernelBytes = true, min(c.transport.Queued(), movingKernelBytes)
		c.weigh()
	}
}

// reweigh is the sweep's part. It also finds unread replies that the kernel took whole.
func (c *Conn) reweigh(thronged bool) {
	c.kernelBytes, c.weighedPause, c.weighedStall = 0, false, false
	stalled, waitsForUs := c.transport.Stalled(), c.buffer != nil && !c.receiving
	if stalled || waitsForUs || c.sentBytes > negligibleBytes {
		switch c.kernelBytes = c.transport.Queued(); {
		case c.kernelBytes <= negligibleBytes:
			c.sentBytes = 0
		case c.moved > 0, waitsForUs && !stalled && !thronged:
			c.kernelBytes = min(c.kernelBytes, movingKernelBytes)
		}
	}
	c.weigh()
}

// stuck reports whether the connection has input or output that is not moving on.
func (c *Conn) stuck() bool {
	return c.buffer != nil || c.transport.Stalled() || c.kernelBytes > negligibleBytes
}

// shed closes connections until an eighth of the room is free: the stuck before the
// idle, and of each first those that have gone longest without getting anything done.
func (sh *shard) shed() {
	var stuck, idle []*Conn
	for c := range sh.conns {
		switch {
		case c.overhead == 0:
		case c.stuck():
			stuck = append(stuck, c)
		default:
			idle = append(idle, c)
		}
	}
	o := &sh.overhead
	goal := o.room() - o.room()/8
	for _, conns := range [][]*Conn{stuck, idle} {
		slices.SortFunc(conns, func(a, b *Conn) int { return cmp.Or(a.active.Compare(b.active), cmp.Compare(a.Serial, b.Serial)) })
		for _, c := range conns {
			if o.used > goal {
				c.evict()
			}
		}
	}
	o.shedding = false
}
