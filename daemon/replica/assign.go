package replica

import (
	"errors"
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/cluster/metadata"
	"ringlog/daemon/replica/replication"
	"ringlog/protocol"
	"ringlog/segment"
)

const lostWithDisk = "the log was on a disk that has been replaced or wiped, or had gone before the metadata was restored"

var laneSeed = maphash.MakeSeed()

// duty is one partition of a LeaderAndIsr request, on its way to being answered.
type duty struct {
	name       segment.Name
	topicID    [16]byte
	isNew      bool
	assignment replication.Assignment
	settings   *settings
	answer     *kmsg.LeaderAndISRResponseTopicPartition

	partition *Partition
	err       error
}

// orders are gathered for each fetcher, so that it hears of a whole request at once.
type orders map[*fetcher][]order

func (o orders) send() {
	for f, list := range o {
		f.loop.Post(func() { f.obey(list) })
	}
}

// LeaderAndISR gives partitions their roles, creating logs as needed. The caller
// has fenced the request's controller and broker epochs. It blocks.
func (m *Manager) LeaderAndISR(r *kmsg.LeaderAndISRRequest) *kmsg.LeaderAndISRResponse {
	m.control.Lock()
	defer m.control.Unlock()
	response := &kmsg.LeaderAndISRResponse{Version: r.Version}
	if m.ctx.Err() != nil {
		response.ErrorCode = kerr.BrokerNotAvailable.Code
		return response
	}
	duties := m.dutiesOf(r, response)
	m.provide(duties)
	pending := orders{}
	for _, d := range duties {
		if d.err == nil {
			delete(m.lacking, d.name)
			d.err = m.assign(d.partition, d.assignment, pending)
		} else if !errors.Is(d.err, kerr.StaleControllerEpoch) {
			if !m.disksRecorded {
				m.lacking[d.name] = true
			}
			m.complain("cannot take on a partition", "partition", d.name, "error", d.err)
		}
		d.answer.ErrorCode = protocol.Code(d.err)
	}
	pending.send()
	m.mayRepair.ring()
	// Every log that a lost disk held now bears a mark of its own.
	if len(m.lacking) == 0 && !m.disksRecorded {
		m.disksRecorded = true
		m.chores.Go(m.recordDisks)
	}
	return response
}

func (m *Manager) recordDisks() {
	if err := m.cluster.RecordDisks(); err != nil {
		m.logger.Warn("cannot record this broker's log directories", "error", err)
		m.control.Lock()
		m.disksRecorded = false
		m.control.Unlock()
	}
}

// dutiesOf lists a request's partitions, each with its place in the response.
func (m *Manager) dutiesOf(r *kmsg.LeaderAndISRRequest, response *kmsg.LeaderAndISRResponse) (duties []*duty) {
	seen := map[segment.Name]bool{}
	for _, t := range r.TopicStates {
		answers := make([]kmsg.LeaderAndISRResponseTopicPartition, len(t.PartitionStates))
		response.Topics = append(response.Topics, kmsg.LeaderAndISRResponseTopic{TopicID: t.TopicID, Partitions: answers})
		s, badName := m.settingsOf(t.Topic), metadata.CheckTopicName(t.Topic)
		for i := range t.PartitionStates {
			state := &t.PartitionStates[i]
			answers[i].Topic, answers[i].Partition = t.Topic, state.Partition
			d := &duty{
				name: segment.Name{Topic: t.Topic, Partition: state.Partition}, topicID: t.TopicID, isNew: state.IsNew,
				assignment: replication.AssignmentOf(state), settings: s, answer: &answers[i],
			}
			switch {
			case badName != nil:
				d.err = badName
			case seen[d.name] || state.Partition < 0 || state.Partition >= metadata.MaxTopicPartitions || state.LeaderEpoch < 0:
				d.err = kerr.InvalidRequest
			case !slices.Contains(state.Replicas, m.id):
				d.err = kerr.UnknownTopicOrPartition
			case m.buried(d):
				d.err = kerr.StaleControllerEpoch
			}
			seen[d.name], duties = true, append(duties, d)
		}
	}
	return duties
}

// provide finds or makes each duty's partition.
func (m *Manager) provide(duties []*duty) {
	m.setAsideNamesakes(duties)
	current := m.table.Load()
	var added, replaced []*Partition
	adopt := func(d *duty, log *segment.Log) {
		if d.err == nil {
			d.partition = newPartition(m, log, d.settings)
			added = append(added, d.partition)
		}
	}
	var missing []*duty
	for _, d := range duties {
		if d.err != nil {
			continue
		}
		log, known := m.store.Lookup(d.name), current.find(protocol.Topic{Name: d.name.Topic}, d.name.Partition)
		switch {
		case log == nil:
			missing = append(missing, d)
		case known != nil && (known.topic.ID == d.topicID || d.topicID == [16]byte{}):
			d.partition = known
		default:
			if d.err = prepare(log, d); d.err == nil && known != nil { // its topic has been given an id
				m.remove(known)
				replaced = append(replaced, known)
			}
			adopt(d, log)
		}
	}
	for i, log := range m.create(missing) {
		adopt(missing[i], log)
	}
	m.table.Store(current.with(added, replaced))
}

func prepare(log *segment.Log, d *duty) error {
	if err := log.Err(); err != nil {
		return err
	}
	if log.TopicID() != d.topicID && d.topicID != [16]byte{} {
		if err := log.SetTopicID(d.topicID); err != nil {
			return err
		}
	}
	return log.Configure(d.settings.log)
}

// setAsideNamesakes keeps the logs of an earlier topic of the same name from passing for the new one's.
func (m *Manager) setAsideNamesakes(duties []*duty) {
	for _, d := range duties {
		log := m.store.Lookup(d.name)
		if d.err != nil || log == nil || d.topicID == [16]byte{} || log.TopicID() == [16]byte{} || log.TopicID() == d.topicID {
			continue
		}
		m.logger.Warn("setting aside the log of an earlier topic of the same name", "partition", d.name)
		if p := m.table.Load().find(protocol.Topic{Name: d.name.Topic}, d.name.Partition); p != nil {
			m.remove(p)
			m.table.Store(m.table.Load().with(nil, []*Partition{p}))
		}
		d.err = m.store.SetAside(log)
	}
}

// create returns a new log for each duty, or sets its error.
func (m *Manager) create(duties []*duty) []*segment.Log {
	logs := make([]*segment.Log, len(duties))
	if len(duties) == 0 {
		return logs
	}
	degraded := slices.ContainsFunc(m.store.Dirs(), func(d segment.Dir) bool { return d.Err != nil })
	var specs []segment.Spec
	var places []int
	for i, d := range duties {
		if degraded && !d.isNew {
			d.err = fmt.Errorf("the log may be in a directory that is offline: %w", kerr.KafkaStorageError)
			continue
		}
		spec := segment.Spec{Name: d.name, TopicID: d.topicID, Config: d.settings.log, Dir: m.moves.takePreference(d.name)}
		if !d.isNew && m.cluster.DiskReplaced() {
			spec.Damage = lostWithDisk
		}
		specs, places = append(specs, spec), append(places, i)
	}
	made, errs := m.store.Create(specs)
	for n, i := range places {
		logs[i], duties[i].err = made[n], errs[n]
		m.unmade = m.unmade || errs[n] != nil && !degraded
	}
	return logs
}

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

func (m *Manager) unfollow(p *Partition, pending orders) {
	if f := p.fetcher; f != nil {
		pending[f], p.fetcher = append(pending[f], order{p, replication.None}), nil
	}
}

func (m *Manager) fetcherFor(p *Partition, leader int32) *fetcher {
	lanes := uint64(min(len(m.loops), maxLanes))
	r := route{leader: leader, lane: int(maphash.Comparable(laneSeed, p.log.Name()) % lanes), byName: p.topic.ID == [16]byte{}}
	if m.fetchers[r] == nil {
		m.fetchers[r] = newFetcher(m, r, m.loops[(int(leader)*int(lanes)+r.lane)%len(m.loops)])
	}
	return m.fetchers[r]
}

// LogEnd tells the controller of a leaderless partition where its log ends, and
// whether it holds all that it ever acknowledged.
func (m *Manager) LogEnd(topic string, partition int32) (lastEpoch int32, end int64, intact bool) {
	p := m.table.Load().find(protocol.Topic{Name: topic}, partition)
	if p == nil {
		return replication.None, 0, false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	at := history{p.log}.position()
	return at.LastEpoch, at.End, p.offline == nil && p.state.Integrity() == replication.Intact
}
