package replica

import (
	"maps"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/protocol"
	"ringlog/segment"
)

// tombstoneLife is longer than any request stays on its way.
const tombstoneLife = 10 * time.Minute

// tombstone keeps a delayed LeaderAndIsr from reviving a deleted replica, which
// would then lead with an empty log.
type tombstone struct {
	leaderEpoch int32
	expires     time.Time
}

// StopReplica ends the roles of partitions, and deletes those that it is told to.
// The caller has fenced the request's controller and broker epochs. It blocks.
func (m *Manager) StopReplica(r *kmsg.StopReplicaRequest) *kmsg.StopReplicaResponse {
	m.control.Lock()
	defer m.control.Unlock()
	response := &kmsg.StopReplicaResponse{Version: r.Version}
	if m.ctx.Err() != nil {
		response.ErrorCode = kerr.BrokerNotAvailable.Code
		return response
	}
	now, current, pending := time.Now(), m.table.Load(), orders{}
	maps.DeleteFunc(m.tombstones, func(_ partitionKey, t tombstone) bool { return now.After(t.expires) })
	var removed []*Partition
	var doomed []*segment.Log
	var deleting []int // indexes in the response
	for _, t := range r.Topics {
		meant, _ := protocol.Tag(&t.UnknownTags, protocol.TopicIDTag)
		for _, state := range t.PartitionStates {
			name := segment.Name{Topic: t.Topic, Partition: state.Partition}
			log := m.store.Lookup(name)
			if isNamesake(log, meant) {
				response.Partitions = append(response.Partitions, kmsg.StopReplicaResponsePartition{Topic: t.Topic, Partition: state.Partition})
				continue
			}
			var err error
			p := current.named(name)
			if p != nil {
				err = p.checkStop(state.LeaderEpoch)
			}
			if p != nil && err == nil {
				m.retire(p, nil, pending)
			}
			if state.Delete && err == nil {
				delete(m.lacking, name)
			}
			if state.Delete && err == nil && log != nil {
				m.bury(log, state.LeaderEpoch, now)
				doomed, deleting = append(doomed, log), append(deleting, len(response.Partitions))
				if p != nil {
					m.remove(p)
					removed = append(removed, p)
				}
			}
			response.Partitions = append(response.Partitions, kmsg.StopReplicaResponsePartition{Topic: t.Topic, Partition: state.Partition, ErrorCode: protocol.Code(err)})
		}
	}
	pending.send()
	m.table.Store(current.with(nil, removed))
	if err := m.store.Delete(doomed...); err != nil {
		m.logger.Error("cannot delete logs", "error", err)
		for n, i := range deleting {
			if m.store.Lookup(doomed[n].Name()) != nil {
				response.Partitions[i].ErrorCode = kerr.KafkaStorageError.Code
			}
		}
	}
	return response
}

// isNamesake reports whether a log belongs to another topic than the one with the
// id meant, as when a delayed request meets a topic that has been created anew.
func isNamesake(log *segment.Log, meant []byte) bool {
	var none [16]byte
	return log != nil && len(meant) == len(none) && log.TopicID() != none && [16]byte(meant) != none && log.TopicID() != [16]byte(meant)
}

func (p *Partition) checkStop(leaderEpoch int32) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state.CheckStop(leaderEpoch)
}

func (m *Manager) bury(log *segment.Log, leaderEpoch int32, now time.Time) {
	if leaderEpoch < 0 { // the whole topic is going
		leaderEpoch = math.MaxInt32
	}
	if id := log.TopicID(); id != [16]byte{} {
		m.tombstones[partitionKey{protocol.Topic{ID: id}, log.Name().Partition}] = tombstone{leaderEpoch, now.Add(tombstoneLife)}
	}
}

func (m *Manager) buried(d *duty) bool {
	t, ok := m.tombstones[partitionKey{protocol.Topic{ID: d.topicID}, d.name.Partition}]
	return ok && d.assignment.LeaderEpoch <= t.leaderEpoch
}
