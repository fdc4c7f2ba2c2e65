package group

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// What things are reckoned to take of memory, besides their names and metadata.
const (
	groupBytes       = 512
	memberBytes      = 768
	protocolBytes    = 96
	nameBytes        = 32
	partitionBytes   = 48 // in each list that has it
	offsetBytes      = 160
	offsetTopicBytes = 768
)

const (
	// headroomBytes lets even the smallest group replace a member while memory is short.
	headroomBytes = 8 << 10
	// shortageWarningInterval spaces out a shard's warnings.
	shortageWarningInterval = time.Minute
)

// ledger counts the memory of all the groups that a broker serves. Only growth that
// a request asks for is ever refused: whatever is in the log loads, however much it is.
type ledger struct{ bytes atomic.Int64 }

// holding is a shard's part of the ledger.
type holding struct {
	bytes    int
	serving  bool // only then does the ledger count it
	warnedAt time.Time
}

func (s *Shard) enterLedger() {
	s.held.serving = true
	s.env.ledger.bytes.Add(int64(s.held.bytes))
}

// Stop gives the shard's memory to the others. Nothing may use it afterwards.
func (s *Shard) Stop() {
	s.held.serving = false
	s.env.ledger.bytes.Add(-int64(s.held.bytes))
}

func (s *Shard) memoryIsShort() bool { return s.env.ledger.bytes.Load() >= s.env.MaxBytes }

// afford refuses growth while memory is short. So that a flood does not stop the groups
// that were there before it, each may still pass its usual size by half, until all
// together take twice the limit. g is nil for a group that does not exist yet.
func (s *Shard) afford(g *group, growth int) error {
	if growth <= 0 || !s.memoryIsShort() {
		return nil
	}
	if g != nil && g.bytes+growth <= g.usualBytes+g.usualBytes/2+headroomBytes && s.env.ledger.bytes.Load()/2 < s.env.MaxBytes {
		return nil
	}
	if now := s.core.Now(); now.Sub(s.held.warnedAt) > shortageWarningInterval {
		s.held.warnedAt = now
		s.env.Logger.Warn("refusing new groups, and much growth of others, until members leave or offsets expire", "limit", "group.max.total.bytes")
	}
	return fmt.Errorf("the broker's groups have reached group.max.total.bytes (%d): %w", s.env.MaxBytes, kerr.PolicyViolation)
}

// charge notes that the group has grown, or shrunk.
func (g *group) charge(growth int) {
	if growth == 0 {
		return
	}
	s := g.shard
	g.bytes += growth
	if !s.held.serving || !s.memoryIsShort() {
		g.usualBytes = max(g.usualBytes, g.bytes)
	}
	if s.held.bytes += growth; s.held.serving {
		s.env.ledger.bytes.Add(int64(growth))
	}
}

// recharge replaces what was charged for one part of the group.
func (g *group) recharge(charged *int, bytes int) {
	g.charge(bytes - *charged)
	*charged = bytes
}

func (c Client) weight() int { return len(c.ID) + len(c.Host) }

func (ps protocols) weight() (bytes int) {
	for _, p := range ps {
		bytes += protocolBytes + len(p.name) + len(p.metadata)
	}
	return bytes
}

// weight is that of a member without an assignment.
func (p *classicProfile) weight(id, instanceID string) int {
	return memberBytes + len(id) + len(instanceID) + p.client.weight() + p.protocols.weight()
}

// weight is that of a member without partitions.
func (p *profile) weight(id string) int {
	bytes := memberBytes + len(id) + len(p.instanceID) + len(p.rackID) + len(p.topicRegex) + p.client.weight() + p.protocols.weight()
	for _, name := range p.topicNames {
		bytes += nameBytes + len(name)
	}
	return bytes
}

func (s partitionSet) weight() int { return len(s) * partitionBytes }

// topicsWeight includes the targets, which share out these topics' partitions.
func topicsWeight(topics []Topic) (bytes int) {
	for _, t := range topics {
		bytes += nameBytes + len(t.Name) + int(t.Partitions)*partitionBytes
	}
	return bytes
}

func (c *committed) weight() int { return offsetBytes + len(c.metadata) }

func (t offsetTable) weight() (bytes int) {
	for topic, partitions := range t {
		bytes += offsetTopicBytes + len(topic)
		for _, c := range partitions {
			bytes += c.weight()
		}
	}
	return bytes
}

// growthBy is what storing the valid ones of these offsets would add.
func (t offsetTable) growthBy(offsets []Offset) (bytes int) {
	newTopic := ""
	for i := range offsets {
		o := &offsets[i]
		if o.Err != nil {
			continue
		}
		if t[o.Topic] == nil && o.Topic != newTopic {
			bytes, newTopic = bytes+offsetTopicBytes+len(o.Topic), o.Topic
		}
		if old, ok := t[o.Topic][o.Partition]; ok {
			bytes += max(0, len(o.Metadata)-len(old.metadata))
		} else {
			bytes += offsetBytes + len(o.Metadata)
		}
	}
	return bytes
}

func (g *classicGroup) weigh(m *classicMember) {
	g.recharge(&m.charged, m.weight(m.id, m.instanceID)+len(m.assignment))
}

func (g *classicGroup) weighNames() {
	g.recharge(&g.namesCharged, len(g.protocolType)+len(g.protocol))
}

func (g *consumerGroup) weigh(m *consumerMember) {
	g.recharge(&m.charged, m.weight(m.id)+m.assigned.weight()+m.revoking.weight()+m.reported.weight())
}
