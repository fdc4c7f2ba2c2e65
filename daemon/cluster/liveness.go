package cluster

import (
	"context"
	"sync"

	"ringlog/daemon/cluster/peer"
)

// liveness knows which registrations have outlived their process. Every member
// watches every other, so that a new controller has the answer at once.
type liveness struct {
	dead     sync.Map                           // of incarnation
	monitors map[incarnation]context.CancelFunc // the member's alone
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
	l.monitors = map[incarnation]context.CancelFunc{}
	for _, b := range r.brokers {
		who := b.incarnation()
		endpoint, reachable := b.Endpoint(c.self.InterBrokerListener)
		if b.ID == c.self.ID || !reachable {
			continue
		}
		if l.monitors[who] = previous[who]; previous[who] != nil {
			delete(previous, who)
			continue
		}
		ctx, stop := context.WithCancel(c.life)
		l.monitors[who] = stop
		c.background.Go(func() {
			defer l.dead.Delete(who)
			peer.Monitor(ctx, c.self.Dialer, endpoint.Address(), func(dead bool) {
				if dead {
					c.logger.Warn("a broker refuses connections; treating it as dead", "broker", who.id)
					l.dead.Store(who, nil)
				} else {
					c.logger.Info("a broker answers again", "broker", who.id)
					l.dead.Delete(who)
				}
				changed()
			})
		})
	}
	for _, stop := range previous {
		stop()
	}
}
