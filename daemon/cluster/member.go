package cluster

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"ringlog/daemon/cluster/metadata"
	"ringlog/daemon/cluster/peer"
	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/store"
)

// maxElectionPause is the longest that a broker whose terms keep failing waits to stand again.
const maxElectionPause = 5 * time.Second

// seat is the controller, as this broker last read it from the store.
type seat struct {
	id      int32
	created int64            // tells one election from the next
	broker  *metadata.Broker // where to reach it, unless it is this broker
	term    *term            // if it is this broker
}

// member keeps the broker registered, and sees that there is a controller.
type member struct {
	*Cluster
	watcher     *store.Watcher
	termWatcher *store.Watcher // shared by all terms, so that their watches do not pile up
	failed      func(error)
	term        *term
	// deposed holds the last registration of each broker that this one has
	// deposed. Once is enough for the dead, and a wrong guess cannot repeat.
	deposed map[int32]int64
	pause   time.Duration
}

func newMember(c *Cluster) *member {
	m := &member{
		Cluster: c, watcher: store.NewWatcher(), termWatcher: store.NewWatcher(), failed: func(error) {}, deposed: map[int32]int64{},
	}
	c.OnSettings(func() {
		m.watcher.Notify(znode.Config)
		m.termWatcher.Notify(znode.Config)
	})
	return m
}

func (m *member) run() {
	m.persist("taking part in the cluster", m.watcher, func() error {
		err := m.step()
		if err != nil {
			m.failed(err)
		}
		return err
	})
	m.resign()
}

func (m *member) step() error {
	if m.term != nil && closed(m.term.done) {
		lasted, err, epochVersion := time.Since(m.term.started), m.term.err, m.term.epochVersion
		m.resign()
		if m.pause = min(2*m.pause+retryDelay, maxElectionPause); lasted > maxElectionPause {
			m.pause = 0
		} else {
			// Another broker may do better. If this fails, one has taken over or the next term tries again.
			_ = m.store.Multi(store.Check(znode.ControllerEpoch, epochVersion), store.Delete(znode.Controller, store.AnyVersion))
		}
		m.failed(err)
		peer.Sleep(m.life, m.pause)
	}
	r, err := m.readRoster(m.watcher)
	if err != nil {
		return err
	}
	if err := m.noteMakeup(r); err != nil {
		return err
	}
	m.monitor(r, func() {
		m.watcher.Notify(znode.BrokerIDs)
		m.termWatcher.Notify(znode.BrokerIDs)
	})
	switch own := r.find(m.self.ID); {
	case own == nil:
		m.resign()
		m.logger.Info("registering again")
		return m.register(r) // which fires the watch
	case own.session != m.store.Session():
		m.resign()
		return m.takenBy(own)
	default:
		m.brokerEpoch.Store(own.epoch)
	}
	return m.elect(r)
}

// elect follows the controller, or becomes it.
func (m *member) elect(r roster) error {
	// The epoch is read first: while its version holds, so does what is read next.
	epochNode, err := m.store.Get(znode.ControllerEpoch, nil)
	if err != nil {
		return err
	}
	node, err := store.Find(m.store, znode.Controller, m.watcher)
	if err != nil {
		return err
	}
	if m.term != nil && node != nil && node.Owner == m.store.Session() && epochNode.Version == m.term.epochVersion {
		return nil
	}
	m.resign()
	var ops []store.Op
	var victim *registration
	if node != nil {
		id, err := znode.DecodeController(node.Data)
		if victim = r.find(id); err == nil && id != m.self.ID && (victim == nil || !m.isDead(victim) || m.deposed[id] == victim.epoch) {
			m.follow(id, node.Created, victim)
			return nil
		}
		ops = append(ops, store.Delete(znode.Controller, store.AnyVersion))
	}
	epoch, err := strconv.ParseInt(strings.TrimSpace(string(epochNode.Data)), 10, 32)
	if err != nil {
		return fmt.Errorf("%s: %w", znode.ControllerEpoch, err)
	}
	err = m.store.Multi(append(ops,
		store.CreateEphemeral(znode.Controller, znode.EncodeController(m.self.ID, time.Now())),
		store.Set(znode.ControllerEpoch, strconv.AppendInt(nil, epoch+1, 10), epochNode.Version))...)
	if store.Raced(err) {
		m.watcher.Notify(znode.Controller)
		return nil
	}
	if err != nil {
		return err
	}
	if victim != nil {
		m.deposed[victim.ID] = victim.epoch
	}
	m.term = startTerm(m.Cluster, int32(epoch+1), epochNode.Version+1, m.termWatcher, func() { m.watcher.Notify(znode.Controller) })
	m.controller.set(&seat{id: m.self.ID, term: m.term})
	return nil
}

func (m *member) follow(id int32, created int64, r *registration) {
	if current := m.controller.get(); current.id == id && current.created == created && current.broker != nil {
		return
	}
	next := &seat{id: id, created: created}
	if r != nil {
		next.broker = &r.Broker
	}
	m.controller.set(next)
}

func (m *member) resign() {
	if m.term != nil {
		m.controller.set(&seat{id: metadata.None})
		m.term.stop()
		m.term = nil
	}
}
