package api

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/daemon/replica"
	"ringlog/daemon/txn"
	"ringlog/protocol/batch"
	"ringlog/ring"
)

const (
	firstProduceWithAbortable = 11
	// From this version on, a write adds its partition to the transaction.
	firstProduceThatAdds = 12
	// maxVerifications bounds how often a write is verified because a marker came
	// in between; then its client is told to retry. Once is usual: the marker of the
	// last transaction may arrive after the first write of the next.
	maxVerifications = 3
)

var errSeveralProducers = fmt.Errorf("a request's transactional batches must have one producer: %w", kerr.InvalidProducerIDMapping)

// heldBatch would open a transaction in its partition, and waits for the coordinator's word.
type heldBatch struct {
	batch     batch.Batch
	partition *replica.Partition
	guard     replica.Guard
	place     int // in the response
}

// appendTransactional appends a batch that continues a transaction, and holds any other.
func (op *production) appendTransactional(on *ring.Loop, partition *replica.Partition, b batch.Batch, place int) {
	guard, open, err := partition.Guard(b)
	held := heldBatch{b, partition, guard, place}
	switch {
	case err != nil:
		op.waiters[place].Err = err
	case open && op.appendHeld(on, held):
	case len(op.held) > 0 && producerOf(b) != producerOf(op.held[0].batch):
		op.waiters[place].Err = errSeveralProducers
	default:
		held.batch = bytes.Clone(b)
		op.held = append(op.held, held)
	}
}

func (op *production) heldBytes() (n int) {
	for _, h := range op.held {
		n += len(h.batch)
	}
	return n
}

func producerOf(b batch.Batch) txn.Producer {
	return txn.Producer{ID: b.ProducerID(), Epoch: b.ProducerEpoch()}
}

// appendHeld reports false if the batch has to be verified again.
func (op *production) appendHeld(on *ring.Loop, h heldBatch) bool {
	op.unfinished.Add(1)
	appended, err := h.partition.AppendGuarded(on, h.batch, h.guard, op.acks, &op.waiters[h.place])
	op.noteAppend(h.batch, h.place, appended, err)
	return !errors.Is(err, replica.ErrMarked)
}

// verify appends the held batches if their coordinator agrees, and ends the
// appending. The connection's later requests must be waiting.
func (op *production) verify(on *ring.Loop, attempt int) {
	if len(op.held) == 0 {
		op.held = nil
		op.waited(on)
		return
	}
	claim := txn.Claim{
		ID: op.transactionalID, Producer: producerOf(op.held[0].batch),
		VerifyOnly: op.slot.Version < firstProduceThatAdds,
	}
	for i := range op.held {
		h := &op.held[i]
		if attempt > 1 {
			h.guard, _, _ = h.partition.Guard(h.batch) // the append reports any error
		}
		claim.Partitions = append(claim.Partitions, txn.Partition{Topic: h.partition.Topic(), Index: op.response.Partitions[h.place].Partition})
	}
	op.Transactions.Vouch(on, claim, func(on *ring.Loop, err error) {
		again := op.held[:0]
		for _, h := range op.held {
			switch {
			case err != nil:
				op.refuseHeld(h, err)
			case op.appendHeld(on, h):
			case attempt == maxVerifications:
				op.refuseHeld(h, txn.ErrUnanswered)
			default:
				again = append(again, h)
			}
		}
		op.held = again
		op.verify(on, attempt+1)
	})
}

func (op *production) refuseHeld(h heldBatch, err error) {
	if errors.Is(err, txn.ErrUnanswered) {
		h.partition.Postpone(h.batch)
		err = fmt.Errorf("%w: %w", err, kerr.NotEnoughReplicas) // which every client retries
	}
	op.waiters[h.place].Err = abortable(err, op.slot.Version >= firstProduceWithAbortable)
}
