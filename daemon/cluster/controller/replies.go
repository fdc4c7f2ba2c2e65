package controller

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/cluster/metadata"
	"ringlog/protocol"
)

// eachAnswer pairs the partitions of a request with those of its response.
func eachAnswer(req *kmsg.LeaderAndISRRequest, resp *kmsg.LeaderAndISRResponse,
	do func(*kmsg.LeaderAndISRRequestTopicState, *kmsg.LeaderAndISRRequestTopicPartition, *kmsg.LeaderAndISRResponseTopicPartition),
) {
	type key struct {
		topic     [16]byte
		partition int32
	}
	answers := map[key]*kmsg.LeaderAndISRResponseTopicPartition{}
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			answers[key{t.TopicID, t.Partitions[i].Partition}] = &t.Partitions[i]
		}
	}
	for i := range req.TopicStates {
		t := &req.TopicStates[i]
		for j := range t.PartitionStates {
			if answer := answers[key{t.TopicID, t.PartitionStates[j].Partition}]; answer != nil {
				do(t, &t.PartitionStates[j], answer)
			}
		}
	}
}

// Replied takes a broker's response to a message from Outbox.
func (c *Core) Replied(m Message, resp kmsg.Response) {
	switch resp := resp.(type) {
	case *kmsg.LeaderAndISRResponse:
		if req := m.Request.(*kmsg.LeaderAndISRRequest); resp.ErrorCode == 0 && c.CheckBroker(m.To, req.BrokerEpoch) == nil {
			eachAnswer(req, resp, func(t *kmsg.LeaderAndISRRequestTopicState, asked *kmsg.LeaderAndISRRequestTopicPartition, answer *kmsg.LeaderAndISRResponseTopicPartition) {
				if p, err := c.find(t.Topic, asked.Partition); err == nil && c.topics[t.Topic].id == t.TopicID {
					c.answered(p, m.To, asked, answer)
				}
			})
		}
	case *kmsg.StopReplicaResponse:
		if resp.ErrorCode == 0 {
			c.stopped(m.To, m.Request.(*kmsg.StopReplicaRequest), resp)
		}
	}
}

func (c *Core) answered(p *partition, id int32, asked *kmsg.LeaderAndISRRequestTopicPartition, answer *kmsg.LeaderAndISRResponseTopicPartition) {
	failed, wasOffline := answer.ErrorCode == kerr.KafkaStorageError.Code, slices.Contains(p.offline, id)
	end, reported := reportIn(answer)
	switch {
	case failed && !wasOffline && slices.Contains(p.Replicas, id):
		// Under a leader, a new epoch asks it again: it may only have refused to be in sync.
		p.offline, p.newEpoch = union(p.offline, []int32{id}), p.newEpoch || p.Leader != none
	case wasOffline && answer.ErrorCode == 0 && asked.LeaderEpoch == p.LeaderEpoch && (!reported || end.Intact):
		// It follows a leader again, or has a log that it would not refuse to lead
		// from. The epoch rises as for any broker that returns.
		p.offline, p.newEpoch = without(p.offline, id), true
	default:
		if reported && p.Leader == none && asked.LeaderEpoch == p.LeaderEpoch {
			if p.logs == nil {
				p.logs = map[int32]LogEnd{}
			}
			p.logs[id] = end
			c.Reconsider(p.Topic)
		}
		return
	}
	c.out.describe = append(c.out.describe, p)
	c.Reconsider(p.Topic)
}

// stopped notes the topics that a broker has deleted. One that could not stays a
// holder, and is asked again when it next registers.
func (c *Core) stopped(id int32, req *kmsg.StopReplicaRequest, resp *kmsg.StopReplicaResponse) {
	failed := map[string]bool{}
	for _, p := range resp.Partitions {
		failed[p.Topic] = failed[p.Topic] || p.ErrorCode != 0
	}
	for _, asked := range req.Topics {
		last := asked.PartitionStates[len(asked.PartitionStates)-1]
		topicID, _ := protocol.Tag(&asked.UnknownTags, protocol.TopicIDTag)
		if t := c.deleting[asked.Topic]; t != nil && slices.Equal(topicID, t.id[:]) && last.LeaderEpoch == metadata.Deleting && !failed[t.name] {
			t.holders = without(t.holders, id)
		}
	}
}
