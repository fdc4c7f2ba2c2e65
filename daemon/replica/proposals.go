package replica

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/replica/replication"
	"ringlog/protocol"
)

// maxProposalsPerRequest keeps an AlterPartition request, and the writes that it causes, small.
const maxProposalsPerRequest = 2000

// runProposals sends ISR changes to the controller, all that are due in one request.
func (m *Manager) runProposals() {
	var due []*Partition
	for m.proposing.nonEmpty.await(m.ctx) {
		due = m.proposing.swap(due)
		slices.SortFunc(due, (*Partition).compare)
		for some := range slices.Chunk(due, maxProposalsPerRequest) {
			m.propose(some)
		}
	}
}

func (m *Manager) propose(partitions []*Partition) {
	request := &kmsg.AlterPartitionRequest{BrokerID: m.id, BrokerEpoch: m.cluster.BrokerEpoch()}
	sent := map[*Partition]replication.Proposal{}
	for _, p := range partitions {
		p.mu.Lock()
		p.proposing = false
		proposal, due := p.state.Propose(time.Now())
		p.mu.Unlock()
		if !due {
			continue
		}
		if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != p.topic.Name {
			request.Topics = append(request.Topics, kmsg.AlterPartitionRequestTopic{Topic: p.topic.Name, TopicID: p.topic.ID})
		}
		last := &request.Topics[len(request.Topics)-1]
		last.Partitions, sent[p] = append(last.Partitions, proposal.Request(p.index)), proposal
	}
	if len(sent) == 0 {
		return
	}

	verdicts, err := m.askController(request)
	for p, proposal := range sent {
		verdict, answered := verdicts[p]
		if !answered {
			verdict.Err = kerr.RequestTimedOut
		}
		p.decided(proposal, verdict)
	}
	m.mayRepair.ring()
	if err != nil && m.ctx.Err() == nil {
		m.complain("cannot reach the controller to change in-sync replicas; still trying", "error", err)
	}
}

func (m *Manager) askController(request *kmsg.AlterPartitionRequest) (map[*Partition]replication.Verdict, error) {
	ctx, cancel := context.WithTimeout(m.ctx, m.cluster.BrokerConfig().Cluster.RequestTimeout)
	defer cancel()
	response, err := m.cluster.AlterPartition(ctx, request)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if err != nil {
		return nil, err
	}
	verdicts, current := map[*Partition]replication.Verdict{}, m.table.Load()
	for _, t := range response.Topics {
		for i := range t.Partitions {
			verdicts[current.find(protocol.Topic{Name: t.Topic, ID: t.TopidID}, t.Partitions[i].Partition)] = replication.VerdictOf(&t.Partitions[i])
		}
	}
	return verdicts, nil
}

func (p *Partition) decided(proposal replication.Proposal, verdict replication.Verdict) {
	now := time.Now()
	p.mu.Lock()
	before := p.state.ISR()
	p.state.Decided(proposal, verdict, now)
	after := p.state.ISR()
	p.countISRChange(len(before))
	p.signal(nil, false) // a dropped follower has to start asking to join again
	p.unlock(nil, now)
	if len(after) < len(before) {
		p.m.logger.Warn("dropped lagging followers from the in-sync replicas", "partition", p.log.Name(), "from", before, "to", after)
	}
}
