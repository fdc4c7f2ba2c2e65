package group

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/protocol/batch"
)

// transaction is one producer's open transaction in a shard. Its marker ends it.
type transaction struct {
	groups  []*group // those with pending offsets
	tickets int      // commits that are being verified
}

func (s *Shard) transaction(producerID int64) *transaction {
	t := s.transactions[producerID]
	if t == nil {
		t = &transaction{}
		s.transactions[producerID] = t
	}
	return t
}

func (g *group) pendingOf(producerID int64) offsetTable {
	table := g.pending[producerID]
	if table == nil {
		if g.pending == nil {
			g.pending = map[int64]offsetTable{}
		}
		table = offsetTable{}
		g.pending[producerID] = table
		t := g.shard.transaction(producerID)
		t.groups = append(t.groups, g)
	}
	return table
}

func (g *group) isPending(topic string, partition int32) bool {
	for _, table := range g.pending {
		if _, ok := table[topic][partition]; ok {
			return true
		}
	}
	return false
}

// Ticket proves that no marker for a producer was written between two moments.
// A commit takes one, has the transaction coordinator confirm that the
// transaction is open, and then presents it. Without that, a delayed commit
// could land after its own marker and stay pending for ever (KIP-890).
type Ticket struct {
	ProducerID    int64
	ProducerEpoch int16
	transaction   *transaction
}

// ErrMarked refuses a commit whose producer has had a marker since the ticket was taken.
var ErrMarked = fmt.Errorf("the transaction ended before its offsets were written: %w", kerr.InvalidTxnState)

// TakeTicket starts a transactional commit. ReturnTicket must follow.
func (s *Shard) TakeTicket(producerID int64, producerEpoch int16) Ticket {
	t := s.transaction(producerID)
	t.tickets++
	return Ticket{ProducerID: producerID, ProducerEpoch: producerEpoch, transaction: t}
}

// ReturnTicket ends a transactional commit, whatever came of it.
func (s *Shard) ReturnTicket(ticket Ticket) {
	t := ticket.transaction
	if s.transactions[ticket.ProducerID] != t {
		return
	}
	if t.tickets--; t.tickets == 0 && len(t.groups) == 0 {
		delete(s.transactions, ticket.ProducerID)
	}
}

// CommitInTransaction is Commit for offsets that take effect only at their
// producer's commit marker.
func (s *Shard) CommitInTransaction(c *Commit, ticket Ticket) error {
	if s.transactions[ticket.ProducerID] != ticket.transaction {
		return ErrMarked
	}
	if err := s.checkCommitter(c, true); errors.Is(err, kerr.StaleMemberEpoch) {
		return kerr.IllegalGeneration // producers know no other
	} else if err != nil {
		return err
	}
	if err := s.stageOffsets(c, ticket.ProducerID); err != nil {
		return err
	}
	return commitError(s.core.WriteInTransaction(ticket.ProducerID, ticket.ProducerEpoch))
}

// WriteMarker commits or aborts a producer's pending offsets.
func (s *Shard) WriteMarker(m batch.Marker) error { return s.core.WriteMarker(m) }

// ApplyMarker takes in a marker from the log.
func (s *Shard) ApplyMarker(m batch.Marker) {
	t := s.transactions[m.ProducerID]
	if t == nil {
		return
	}
	delete(s.transactions, m.ProducerID)
	for _, g := range t.groups {
		pending := g.pending[m.ProducerID]
		if g.charge(-pending.weight()); m.Commit {
			g.charge(g.offsets.merge(pending))
		}
		delete(g.pending, m.ProducerID)
		g.prune()
	}
}

// merge takes in the offsets that were written later than the table's own,
// which are also the ones that compaction keeps.
func (t offsetTable) merge(other offsetTable) (growth int) {
	for topic, partitions := range other {
		for partition, c := range partitions {
			if old, ok := t[topic][partition]; !ok || old.position < c.position {
				growth += t.put([]byte(topic), partition, c)
			}
		}
	}
	return growth
}
