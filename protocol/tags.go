package protocol

import "github.com/twmb/franz-go/pkg/kmsg"

// UncleanEpochTag is Ringlog's own tagged field of a partition in LeaderAndIsr,
// which Kafka skips: the leader epoch of the last unclean election, as an int32.
const UncleanEpochTag = 10000

// DeletedProducersTag is Ringlog's own tagged field of a partition in a ListOffsets
// response to a follower: a snapshot of the producers before the earliest offset.
const DeletedProducersTag = 10000

// OthersEligibleTag is Ringlog's own tagged field of a partition in LeaderAndIsr and
// in an AlterPartition response. It is empty, and says that the controller would
// elect a replica outside the ISR, so that nothing may be committed without it.
const OthersEligibleTag = 10001

// OthersLapsedTag is like OthersEligibleTag, for a replica that may have lost its log.
const OthersLapsedTag = 10002

// TopicIDTag is Ringlog's own tagged field of a topic in StopReplica, which
// otherwise goes by name alone: the topic's id.
const TopicIDTag = 10000

// SequenceTag is Ringlog's own tagged field of LeaderAndIsr, StopReplica and
// UpdateMetadata: a uint64 that rises with each request of a controller epoch.
const SequenceTag = 10100

// Tag returns the value of a tagged field, and whether it is there.
func Tag(tags *kmsg.Tags, wanted uint32) (value []byte, found bool) {
	tags.Each(func(tag uint32, v []byte) {
		if tag == wanted {
			value, found = v, true
		}
	})
	return value, found
}
