package replica

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/cluster/metadata"
	"ringlog/daemon/replica/replication"
	"ringlog/protocol"
	"ringlog/segment"
)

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
