// Package group coordinates consumer groups and keeps their offsets.
//
// A [Shard] is the pure state of one partition of __consumer_offsets, and runs
// under that partition's lock in a coordinator.Runtime. A group in it has
// offsets, and at most one of two kinds of membership:
//
//   - classic: members join in rounds, and their leader assigns the partitions;
//   - consumer (KIP-848): the broker assigns, and each member converges on its
//     share through its heartbeats. Classic members can take part, which lets
//     an application change protocol one instance at a time.
//
// Records are Kafka's. Each key starts with an int16 that gives its kind:
//
//	0, 1  group, topic, partition  a committed offset
//	2     group                    a classic group: its generation and members
//	3     group                    a consumer group's epoch
//	4     group                    the topics that the epoch was based on
//	5     group, member            what a member subscribes to
//	6     group                    the epoch that the targets were computed for
//	7     group, member            the partitions that a member should get
//	8     group, member            the partitions that a member has
//
// Kafka on ZooKeeper skips kinds above 2, and Ringlog skips kinds above 8. A
// classic round that is under way, and every timer, live only in memory.
//
// The shards of a broker share one thing: an atomic count of their memory, in memory.go.
package group
