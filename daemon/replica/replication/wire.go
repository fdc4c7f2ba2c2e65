package replication

import (
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/protocol"
)

// AssignmentOf reads one partition of a LeaderAndIsr request.
func AssignmentOf(p *kmsg.LeaderAndISRRequestTopicPartition) Assignment {
	a := Assignment{
		Leader: max(p.Leader, None), LeaderEpoch: p.LeaderEpoch, PartitionEpoch: p.ZKVersion,
		Replicas: slices.Clone(p.Replicas), ISR: slices.Clone(p.ISR), UncleanEpoch: None, Others: othersOf(&p.UnknownTags),
	}
	if value, _ := protocol.Tag(&p.UnknownTags, protocol.UncleanEpochTag); len(value) >= 4 {
		a.UncleanEpoch = int32(binary.BigEndian.Uint32(value))
	}
	if p.LeaderRecoveryState != 0 { // all that a Kafka controller tells
		a.UncleanEpoch = p.LeaderEpoch
	}
	return a
}

// Request is the proposal as one partition of AlterPartition, at any version.
func (p Proposal) Request(partition int32) kmsg.AlterPartitionRequestTopicPartition {
	r := kmsg.AlterPartitionRequestTopicPartition{Partition: partition, LeaderEpoch: p.LeaderEpoch, PartitionEpoch: p.PartitionEpoch}
	for _, m := range p.ISR {
		r.NewISR = append(r.NewISR, m.ID)
		r.NewEpochISR = append(r.NewEpochISR, kmsg.AlterPartitionRequestTopicPartitionNewEpochISR{BrokerID: m.ID, BrokerEpoch: m.BrokerEpoch})
	}
	return r
}

// VerdictOf reads one partition of an AlterPartition response.
func VerdictOf(p *kmsg.AlterPartitionResponseTopicPartition) Verdict {
	return Verdict{
		Err: kerr.ErrorForCode(p.ErrorCode), LeaderEpoch: p.LeaderEpoch, PartitionEpoch: p.PartitionEpoch, ISR: p.ISR, Others: othersOf(&p.UnknownTags),
	}
}

func othersOf(tags *kmsg.Tags) (o Others) {
	_, o.Eligible = protocol.Tag(tags, protocol.OthersEligibleTag)
	_, o.Lapsed = protocol.Tag(tags, protocol.OthersLapsedTag)
	return o
}
