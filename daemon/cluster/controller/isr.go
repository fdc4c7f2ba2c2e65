package controller

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/cluster/znode"
	"ringlog/protocol"
)

// CheckBroker refuses a request from any but the live registration of a broker.
func (c *Core) CheckBroker(id int32, epoch int64) error {
	if b := c.brokers[id]; b == nil || b.Epoch != epoch {
		return kerr.StaleBrokerEpoch
	}
	return nil
}

// AlterPartition judges a leader's proposals. The response holds only once the
// changes are committed. Even without changes, it must not be sent before the
// store has confirmed that this is still the controller.
func (c *Core) AlterPartition(req *kmsg.AlterPartitionRequest) ([]Change, *kmsg.AlterPartitionResponse) {
	resp := &kmsg.AlterPartitionResponse{Version: req.Version}
	if resp.ErrorCode = protocol.Code(c.CheckBroker(req.BrokerID, req.BrokerEpoch)); resp.ErrorCode != 0 {
		return nil, resp
	}
	var changes []Change
	seen := map[*partition]bool{}
	for _, asked := range req.Topics {
		t, unknown := c.topics[asked.Topic], kerr.UnknownTopicOrPartition
		if req.Version >= 2 {
			t, unknown = c.topicsByID[asked.TopicID], kerr.UnknownTopicID
		}
		answer := kmsg.AlterPartitionResponseTopic{Topic: asked.Topic, TopidID: asked.TopicID}
		for _, proposal := range asked.Partitions {
			var verdict Partition
			var p *partition
			var err error = unknown
			if t != nil {
				p, err = c.find(t.name, proposal.Partition)
			}
			if seen[p] {
				err = kerr.InvalidRequest
			}
			if err == nil {
				seen[p] = true
				verdict, err = c.judge(p, req, proposal)
			}
			if err == nil && proposal.PartitionEpoch == p.Version {
				changes = append(changes, Change{Partition: verdict})
				verdict.Version++
			}
			answer.Partitions = append(answer.Partitions, kmsg.AlterPartitionResponseTopicPartition{
				Partition: proposal.Partition, ErrorCode: protocol.Code(err), LeaderID: verdict.Leader, LeaderEpoch: verdict.LeaderEpoch,
				ISR: verdict.ISR, LeaderRecoveryState: verdict.Recovery, PartitionEpoch: verdict.Version,
			})
			verdict.tagEligibility(&answer.Partitions[len(answer.Partitions)-1].UnknownTags)
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return changes, resp
}

// tagEligibility keeps the leader from committing what an eligible or lapsed
// replica lacks, whatever it takes min.insync.replicas to be.
func (p *Partition) tagEligibility(tags *kmsg.Tags) {
	if len(p.Eligible) > 0 {
		tags.Set(protocol.OthersEligibleTag, nil)
	}
	if len(p.Lapsed) > 0 {
		tags.Set(protocol.OthersLapsedTag, nil)
	}
}

// judge returns p as the proposal would leave it.
func (c *Core) judge(p *partition, req *kmsg.AlterPartitionRequest, proposal kmsg.AlterPartitionRequestTopicPartition) (Partition, error) {
	isr, stale := slices.Clone(proposal.NewISR), false
	if req.Version >= 3 {
		isr = nil
		for _, member := range proposal.NewEpochISR {
			isr = append(isr, member.BrokerID)
			stale = stale || member.BrokerEpoch != -1 && c.CheckBroker(member.BrokerID, member.BrokerEpoch) != nil
		}
	}
	unfit := func(id int32) bool { return !c.online(p, id) || c.leaving(id) && !slices.Contains(p.ISR, id) }
	recovery := proposal.LeaderRecoveryState
	policy := c.options.Policy(p.Topic)
	_, planned := c.next(p, policy)

	var refusal error
	switch {
	case proposal.LeaderEpoch > p.LeaderEpoch || proposal.PartitionEpoch > p.Version:
		refusal = kerr.NotController // the leader has heard from a later one
	case proposal.LeaderEpoch < p.LeaderEpoch:
		refusal = kerr.FencedLeaderEpoch
	case req.BrokerID != p.Leader || len(isr) > len(p.Replicas) || znode.CheckReplicas(isr) != nil ||
		!slices.Contains(isr, p.Leader) || len(among(isr, p.Replicas)) < len(isr):
		refusal = kerr.InvalidRequest
	case proposal.PartitionEpoch < p.Version:
		if len(isr) == len(p.ISR) && len(among(isr, p.ISR)) == len(isr) && recovery == p.Recovery {
			return p.Partition, nil // a repeat, after a lost reply
		}
		refusal = kerr.InvalidUpdateVersion
	case recovery != 0 && (recovery != p.Recovery || len(isr) > 1):
		refusal = kerr.InvalidRequest
	case planned:
		refusal = kerr.FencedLeaderEpoch // as it is about to be
	case stale || slices.ContainsFunc(isr, unfit):
		refusal = kerr.IneligibleReplica
		if req.Version < 2 {
			refusal = kerr.OperationNotAttempted
		}
	}
	if refusal != nil {
		return Partition{}, refusal
	}
	next := p.Partition
	setISR(&next, isr, policy)
	next.Recovery, next.ControllerEpoch = recovery, c.options.Epoch
	return next, nil
}
