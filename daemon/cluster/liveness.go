package cluster

import (
	"context"
	"sync"

	"ringlog/daemon/cluster/peer"
)

// liveness knows which registrations have outlived their process. Every member
// watches every other, so that a new controller has the answer at once.
type liveness struct {
	dead     sync.Map                 // of incarnation
	monitors map[incarnation]*monitor // the member's alone
}

type monitor struct {
	stop       context.CancelFunc
	loggedDead bool
}

type incarnation struct {
	id    int32
	epoch int64
}

func (r *registration) incarnation() incarnation { return incarnation{r.ID, r.epoch} }

func (c *Cluster) isDead(r *registration) bool {
	_, dead := c.liveness.dead.Load(r.incarnation())
	return dead
}

// monitor watches exactly the other brokers of r, and calls changed after each verdict.
func (c *Cluster) monitor(r roster, changed func()) {
	l := &c.liveness
	previous := l.monitors
	l.monitors = map[incarnation]*monitor{}
	for _, b := range r.brokers {
		who := b.incarnation()
		endpoint, reachable := b.Endpoint(c.self.InterBrokerListener)
		if b.ID == c.self.ID || !reachable {
			continue
		}
		m := previous[who]
		if delete(previous, who); m == nil {
			m = c.startMonitor(who, endpoint.Address(), changed)
		}
		l.monitors[who] = m
		c.logVerdict(m, &b)
	}
	for _, m := range previous {
		m.stop()
	}
}

func (c *Cluster) startMonitor(who incarnation, address string, changed func()) *monitor {
	ctx, stop := context.WithCancel(c.life)
	c.background.Go(func() {
		defer c.liveness.dead.Delete(who)
		peer.Monitor(ctx, c.self.Dialer, address, func(dead bool) {
			if dead {
				c.liveness.dead.Store(who, nil)
			} else {
				c.liveness.dead.Delete(who)
			}
			changed()
		})
	})
	return &monitor{stop: stop}
}

// logVerdict speaks only of a broker that is still registered, so not of one that has stopped cleanly.
func (c *Cluster) logVerdict(m *monitor, b *registration) {
	dead := c.isDead(b)
	switch {
	case dead && !m.loggedDead:
		c.logger.Warn("a broker refuses connections; treating it as dead", "broker", b.ID)
	case !dead && m.loggedDead:
		c.logger.Info("a broker answers again", "broker", b.ID)
	}
	m.loggedDead = dead
}
