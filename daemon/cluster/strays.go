package cluster

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/cluster/metadata"
	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/store"
)

// deleteStrays deletes the replicas that were moved off this broker while no
// controller could tell it. The store has to agree: a broker that has just started
// cannot know a deposed controller's view from a current one.
func (c *Cluster) deleteStrays(view *metadata.View) {
	strays := c.replicas.Strays(view)
	if len(strays) == 0 {
		return
	}
	layouts, err := make([]znode.Layout, len(strays)), c.store.Sync()
	if err == nil {
		err = store.Each(len(strays), func(i int) (err error) {
			if layouts[i], _, err = readLayout(c.store, strays[i].Topic); errors.Is(err, kerr.UnknownTopicOrPartition) {
				return nil
			}
			return err
		})
	}
	if err != nil {
		c.logger.Warn("keeping replicas that seem to have moved to other brokers", "error", err)
		return
	}
	for i, layout := range layouts {
		t := &strays[i]
		t.PartitionStates = slices.DeleteFunc(t.PartitionStates, func(p kmsg.StopReplicaRequestTopicPartitionState) bool {
			return layout.ID != view.Topic(t.Topic).ID || int(p.Partition) >= len(layout.Partitions) ||
				slices.Contains(layout.Partitions[p.Partition].Replicas, c.self.ID) || c.predatesRestore(t.Topic, p.Partition)
		})
		if len(t.PartitionStates) > 0 {
			c.logger.Info("deleting replicas that have moved to other brokers", "topic", t.Topic, "partitions", len(t.PartitionStates))
		}
	}
	c.replicas.StopReplica(&kmsg.StopReplicaRequest{Topics: strays})
}

// predatesRestore reports whether a log that is assigned elsewhere was last written
// before a restore. It may have moved here after the backup, and be the only copy.
func (c *Cluster) predatesRestore(topic string, partition int32) bool {
	var state znode.State
	node, err := c.store.Get(znode.PartitionState(topic, partition), nil)
	if err == nil {
		state, err = znode.DecodeState(node.Data)
	}
	if err == nil && (state.RestoredEpoch == 0 || c.replicas.LatestEpoch(topic, partition) >= state.RestoredEpoch) {
		return false
	}
	c.logger.Warn("keeping a log that is assigned to other brokers, since it may be newer than the restored metadata",
		"topic", topic, "partition", partition, "error", err)
	return true
}
