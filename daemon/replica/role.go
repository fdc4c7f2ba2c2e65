package replica

import (
	"cmp"
	"errors"
	"hash/maphash"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/daemon/replica/replication"
	"ringlog/ring"
)

// assign gives a partition its role, and starts or stops what goes with it.
func (m *Manager) assign(p *Partition, a replication.Assignment, pending orders) error {
	role, err := p.assign(a)
	if errors.Is(err, kerr.StaleControllerEpoch) {
		return err
	}
	if delete(m.refusing, p); err != nil && p.log.Err() == nil {
		m.refusing[p] = a.LeaderEpoch
	}
	if role == replication.Follower && m.cluster.Leaving() && !slices.Contains(a.ISR, m.id) {
		// A Kafka leader would try to take it back in, and hold its high watermark for it until the next write.
		m.retire(p, nil, pending)
		return nil
	}
	if p.term != nil && (role != replication.Leader || p.term.Epoch != a.LeaderEpoch) {
		m.resign(p)
	}
	if w := m.watchers[p.topic.Name]; w != nil && role == replication.Leader && p.term == nil {
		p.term = &Term{Topic: p.topic.Name, Partition: p.index, Epoch: a.LeaderEpoch, p: p}
		w.Elected(p.term)
	}
	var f *fetcher
	if role == replication.Follower {
		f = m.fetcherFor(p, a.Leader)
		pending[f] = append(pending[f], order{p, a.LeaderEpoch})
	}
	if p.fetcher != f {
		m.unfollow(p, pending)
	}
	p.fetcher = f
	return err
}

// assign applies the controller's word, and returns the role that results.
func (p *Partition) assign(a replication.Assignment) (replication.Role, error) {
	p.rewriting.Lock()
	defer p.rewriting.Unlock()
	now := time.Now()
	p.mu.Lock()
	role, epoch, err := p.state.Role(), p.state.LeaderEpoch(), cmp.Or(p.offline, p.log.Err())
	repaired := p.state.Integrity() == replication.Intact
	if err == nil {
		inSync := len(p.state.ISR())
		if err = p.state.Assign(a, p.log.Offsets().End, now); p.state.Role() == replication.Leader && inSync > 0 {
			p.countISRChange(inSync)
		}
	}
	if role != p.state.Role() || epoch != p.state.LeaderEpoch() {
		if role = p.state.Role(); role == replication.Leader {
			p.log.AssignEpoch(a.LeaderEpoch)
		}
		p.interrupt(nil)
	}
	p.unlock(nil, now)

	switch damage := p.log.Damage(); {
	case damage == "":
	case role == replication.Leader && repaired:
		err = p.clearMark() // elected before markRepaired had its turn
	case role == replication.Leader:
		p.m.logger.Warn("leading with a damaged log, after an unclean election", "partition", p.log.Name(), "damage", damage)
		err = p.log.MarkRepaired()
	case a.Leader == p.m.id && errors.Is(err, kerr.KafkaStorageError):
		p.m.logger.Error("refusing to lead with a damaged or missing log. It is repaired once another replica leads; "+
			"if there is none, accept the loss with `ringlog log repair` or an unclean election", "partition", p.log.Name(), "damage", damage)
	}
	return role, err
}

// retire ends a partition's role: for good if offline is set.
func (m *Manager) retire(p *Partition, offline error, pending orders) {
	p.rewriting.Lock()
	p.mu.Lock()
	p.stop(nil, offline)
	p.unlock(nil, time.Now())
	p.rewriting.Unlock()
	m.resign(p)
	m.unfollow(p, pending)
	if offline != nil { // a Kafka controller stops a replica that has refused, which must go on asking
		delete(m.refusing, p)
	}
}

// remove retires a partition that is about to leave the table.
func (m *Manager) remove(p *Partition) {
	p.removed.Store(true)
	pending := orders{}
	m.retire(p, kerr.NotLeaderForPartition, pending)
	pending.send()
	p.quarantining.Wait()
}

// directoryFailed takes the partitions of a failed directory offline, and has the controller move their leaders.
func (m *Manager) directoryFailed(string) {
	m.control.Lock()
	pending := orders{}
	for p := range m.table.Load().all() {
		if err := p.log.Err(); err != nil {
			m.retire(p, err, pending)
		}
	}
	pending.send()
	m.control.Unlock()
	if m.ctx.Err() == nil {
		m.cluster.AskForRecheck()
	}
}

// stop ends the replica's role: for good if offline is set.
func (p *Partition) stop(on *ring.Loop, offline error) {
	p.offline = cmp.Or(p.offline, offline)
	p.state.Stop()
	p.interrupt(on)
}

// interrupt makes all who wait on the partition face a change of its role.
// Writes go on waiting if it still leads, since it has then cut nothing.
func (p *Partition) interrupt(on *ring.Loop) {
	if p.state.Role() != replication.Leader {
		err := cmp.Or(p.offline, error(kerr.NotLeaderForPartition))
		p.stores.fail(err, anyWaiter, &p.ended)
		p.commits.fail(err, anyWaiter, &p.ended)
	}
	p.signal(on, true)
}

// orders are gathered for each fetcher, so that it hears of a whole request at once.
type orders map[*fetcher][]order

func (o orders) send() {
	for f, list := range o {
		f.loop.Post(func() { f.obey(list) })
	}
}

func (m *Manager) unfollow(p *Partition, pending orders) {
	if f := p.fetcher; f != nil {
		pending[f], p.fetcher = append(pending[f], order{p, replication.None}), nil
	}
}

var laneSeed = maphash.MakeSeed()

func (m *Manager) fetcherFor(p *Partition, leader int32) *fetcher {
	lanes := uint64(min(len(m.loops), maxLanes))
	r := route{leader: leader, lane: int(maphash.Comparable(laneSeed, p.log.Name()) % lanes), byName: p.topic.ID == [16]byte{}}
	if m.fetchers[r] == nil {
		m.fetchers[r] = newFetcher(m, r, m.loops[(int(leader)*int(lanes)+r.lane)%len(m.loops)])
	}
	return m.fetchers[r]
}
