package replica

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/cluster/metadata"
	"ringlog/segment"
)

// Strays lists, as StopReplica would name them, the logs of partitions that a view
// shows to have moved on without this broker.
func (m *Manager) Strays(view *metadata.View) (strays []kmsg.StopReplicaRequestTopic) {
	byTopic := map[string][]kmsg.StopReplicaRequestTopicPartitionState{}
	for _, log := range m.store.Logs() {
		name := log.Name()
		p := view.Partition(name.Topic, name.Partition)
		// A log with a later epoch is newer than the view, and a partition without
		// a leader may have no better copy.
		if p != nil && view.Topic(name.Topic).ID == log.TopicID() && !slices.Contains(p.Replicas, m.id) &&
			p.Leader >= 0 && p.LeaderEpoch > log.LatestEpoch() {
			byTopic[name.Topic] = append(byTopic[name.Topic],
				kmsg.StopReplicaRequestTopicPartitionState{Partition: name.Partition, LeaderEpoch: p.LeaderEpoch, Delete: true})
		}
	}
	for topic, states := range byTopic {
		strays = append(strays, kmsg.StopReplicaRequestTopic{Topic: topic, PartitionStates: states})
	}
	return strays
}

// LatestEpoch is the leader epoch of the last record in a log, assigned or not, or -1.
func (m *Manager) LatestEpoch(topic string, partition int32) int32 {
	if log := m.store.Lookup(segment.Name{Topic: topic, Partition: partition}); log != nil {
		return log.LatestEpoch()
	}
	return metadata.None
}
