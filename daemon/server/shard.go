package server

import (
	"sync/atomic"
	"time"

	"ringlog/ring"
	"ringlog/zerocopy/stream"
)

const (
	// retryInterval is how often paused connections try again.
	retryInterval = time.Millisecond
	// maxFreeSlots bounds the slots that a loop keeps for reuse.
	maxFreeSlots = 1024
	// maxFreeReplyBytes is the largest reply buffer that a free slot keeps.
	maxFreeReplyBytes = 64 << 10
)

// shard is the server's state on one loop.
type shard struct {
	server *Server
	loop   *ring.Loop
	load   atomic.Int64 // connections, read by the acceptor
	conns  map[*Conn]struct{}
	free   []*Slot

	overhead overhead
	counters counters

	paused, retrying []*Conn
	overdrawn        *Conn // the one connection that may exceed the budget
	queuedForBudget  bool  // some wait for their turn at that
	sweeper, retrier *ring.Timer
}

func newShard(s *Server, loop *ring.Loop, maxOverheadBytes int) *shard {
	sh := &shard{server: s, loop: loop, overhead: overhead{limit: maxOverheadBytes}, conns: map[*Conn]struct{}{}}
	sh.sweeper, sh.retrier = loop.NewTimer(sh.sweep), loop.NewTimer(sh.retry)
	return sh
}

func (sh *shard) serve(loose stream.Loose, v *visitor) {
	c := newConn(v)
	var err error
	if c.transport, err = loose.Adopt(sh.loop, c.sent); err != nil {
		sh.server.warn("cannot serve a connection", "client", v.peer, "error", err)
		v.leave()
		sh.server.open.Done()
		return
	}
	if len(sh.conns) == 0 {
		sh.sweeper.Reset(sh.server.options.SweepInterval)
	}
	sh.conns[c] = struct{}{}
	sh.overhead.standing += c.standing()
	c.startQueues()
	c.beginSession()
	if sh.server.life.Err() != nil { // its handshake outlasted the start of draining
		c.windDown()
	}
	c.advance()
}

// pause has c advanced again shortly, after those that paused before it.
func (sh *shard) pause(c *Conn, why pauseReason) {
	if c.paused == notPaused {
		if len(sh.paused) == 0 {
			sh.retrier.Reset(retryInterval)
		}
		sh.paused = append(sh.paused, c)
	}
	c.paused = why
	c.weighKernel(&c.weighedPause)
}

// retry gives each paused connection a turn. Those that got somewhere and
// paused again go to the back, so that none is starved.
func (sh *shard) retry() {
	sh.retrying, sh.paused = sh.paused, sh.retrying[:0]
	sh.queuedForBudget = false
	served := sh.retrying[:0]
	for _, c := range sh.retrying {
		before, queued := c.header.CorrelationID, len(sh.paused)
		c.paused = notPaused
		if c.advance(); c.header.CorrelationID != before && len(sh.paused) > queued {
			served, sh.paused = append(served, c), sh.paused[:queued]
		}
	}
	sh.paused = append(sh.paused, served...)
	clear(sh.retrying)
}

func (sh *shard) takeSlot() *Slot {
	if n := len(sh.free); n > 0 {
		s := sh.free[n-1]
		sh.free = sh.free[:n-1]
		return s
	}
	s := new(Slot)
	s.settleOnLoop = s.settle
	return s
}

func (sh *shard) recycle(s *Slot) {
	s.Reply.Reset()
	if len(sh.free) < maxFreeSlots && cap(s.Reply.Buf) <= maxFreeReplyBytes {
		s.Conn, s.OnCancel, s.next, s.failure = nil, nil, nil, nil
		s.finished, s.silent = false, false
		sh.free = append(sh.free, s)
	}
}
