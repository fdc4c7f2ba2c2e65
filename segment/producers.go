package segment

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/protocol/batch"
)

// rememberedBatches is as many as a client may have in flight, and so retry.
const rememberedBatches = 5

// producers is what a log knows of the idempotent producers that wrote to it.
type producers struct {
	byID map[int64]*producer
	// unstable lists, by first offset, the transactions that are open or whose
	// marker is not yet committed.
	unstable []transaction
}

type producer struct {
	epoch            int16
	coordinatorEpoch int32
	timestamp        int64 // of its last batch or marker
	openSince        int64 // the first offset of its open transaction, or -1
	markerEnd        int64 // see Producer
	seenMs           int64 // by our clock, since clients choose their timestamps

	count   int
	batches [rememberedBatches]sentBatch // oldest first
}

type sentBatch struct {
	lastSequence, offsetDelta int32
	lastOffset, timestamp     int64
}

type transaction struct {
	first  int64
	marker int64 // math.MaxInt64 while it is open
}

func (p *producer) last() sentBatch {
	if p.count == 0 {
		return sentBatch{lastSequence: -1, lastOffset: -1}
	}
	return p.batches[p.count-1]
}

func (p *producer) remember(b sentBatch) {
	if p.count == rememberedBatches {
		p.count = copy(p.batches[:], p.batches[1:])
	}
	p.batches[p.count] = b
	p.count++
}

// checkProducer refuses a batch that may not come next, or finds the one that it repeats.
// Anything may come from an unknown producer, whose state may have expired.
func (l *Log) checkProducer(b batch.Batch, origin Origin) (earlier Appended, err error) {
	p := l.producers.byID[b.ProducerID()]
	switch {
	case p == nil:
		return earlier, l.admitProducer(origin)
	case b.ProducerEpoch() < p.epoch:
		return earlier, fmt.Errorf("producer %d has moved on from epoch %d to %d: %w",
			b.ProducerID(), b.ProducerEpoch(), p.epoch, kerr.InvalidProducerEpoch)
	case b.Control():
		return earlier, p.checkMarker(b)
	}
	if origin == FromClient {
		if earlier, err = p.checkSequence(b); err != nil || earlier.Duplicate {
			return earlier, err
		}
	}
	if p.openSince >= 0 && !b.Transactional() {
		return earlier, fmt.Errorf("producer %d wrote outside its open transaction: %w", b.ProducerID(), kerr.InvalidTxnState)
	}
	return earlier, nil
}

func (p *producer) checkMarker(b batch.Batch) error {
	m, err := b.Marker()
	// A negative epoch is an operator's, who aborts a transaction by hand.
	if err == nil && m.CoordinatorEpoch >= 0 && m.CoordinatorEpoch < p.coordinatorEpoch {
		return kerr.TransactionCoordinatorFenced
	}
	return err
}

func (p *producer) checkSequence(b batch.Batch) (Appended, error) {
	var want int32
	if b.ProducerEpoch() == p.epoch {
		for _, s := range p.batches[:p.count] {
			if s.lastSequence == b.LastSequence() && s.offsetDelta == b.LastOffsetDelta() {
				return Appended{s.lastOffset - int64(s.offsetDelta), s.lastOffset + 1, s.timestamp, true}, nil
			}
		}
		want = (p.last().lastSequence + 1) & math.MaxInt32
	}
	if b.BaseSequence() != want {
		return Appended{}, fmt.Errorf("producer %d sent sequence %d, not %d: %w",
			b.ProducerID(), b.BaseSequence(), want, kerr.OutOfOrderSequenceNumber)
	}
	return Appended{}, nil
}

// track notes a batch that is in the log, and returns the transaction that it aborts.
func (ps *producers) track(b batch.Batch, nowMs int64) (abort Aborted, ok bool) {
	p := ps.byID[b.ProducerID()]
	if p == nil {
		p = &producer{coordinatorEpoch: -1, openSince: -1}
		ps.add(b.ProducerID(), p)
	}
	if p.epoch != b.ProducerEpoch() {
		p.epoch, p.count = b.ProducerEpoch(), 0
	}
	p.timestamp, p.seenMs = b.MaxTimestamp(), nowMs
	if b.Control() {
		p.markerEnd = b.NextOffset()
		return ps.endTransaction(p, b)
	}
	if b.BaseSequence() >= 0 {
		p.remember(sentBatch{b.LastSequence(), b.LastOffsetDelta(), b.LastOffset(), b.MaxTimestamp()})
	}
	if b.Transactional() && p.openSince < 0 {
		p.openSince = b.BaseOffset()
		ps.unstable = append(ps.unstable, transaction{p.openSince, math.MaxInt64})
	}
	return abort, false
}

func (ps *producers) add(id int64, p *producer) {
	if ps.byID == nil {
		ps.byID = map[int64]*producer{}
	}
	ps.byID[id] = p
}

func (ps *producers) endTransaction(p *producer, b batch.Batch) (abort Aborted, ok bool) {
	m, err := b.Marker()
	if err != nil {
		return abort, false // compaction has emptied it
	}
	if p.coordinatorEpoch = max(p.coordinatorEpoch, m.CoordinatorEpoch); p.openSince < 0 {
		return abort, false
	}
	abort = Aborted{ProducerID: m.ProducerID, First: p.openSince, Last: b.BaseOffset(), LastStable: b.NextOffset()}
	for i, t := range ps.unstable {
		if t.first == p.openSince {
			ps.unstable[i].marker = b.BaseOffset()
		} else if t.marker == math.MaxInt64 {
			abort.LastStable = min(abort.LastStable, t.first)
		}
	}
	p.openSince = -1
	return abort, !m.Commit
}

// settle forgets the transactions whose markers are committed.
func (ps *producers) settle(highWatermark int64) {
	ps.unstable = slices.DeleteFunc(ps.unstable, func(t transaction) bool { return t.marker < highWatermark })
}

// expire forgets the producers that were last seen before a time.
func (ps *producers) expire(beforeMs int64) {
	maps.DeleteFunc(ps.byID, func(_ int64, p *producer) bool { return p.seenMs < beforeMs && p.openSince < 0 })
}

// Producer is what a log knows of one producer.
type Producer struct {
	ID               int64
	Epoch            int16
	CoordinatorEpoch int32
	// LastSequence and LastOffset are those of its last records in this epoch, or -1.
	LastSequence  int32
	LastOffset    int64
	LastTimestamp int64
	// OpenSince is the first offset of its open transaction, or -1.
	OpenSince int64
	// MarkerEnd is the offset after its last marker, or 0. Snapshots do not keep it.
	MarkerEnd int64
}

func (p *producer) public(id int64) Producer {
	return Producer{id, p.epoch, p.coordinatorEpoch, p.last().lastSequence, p.last().lastOffset, p.timestamp, p.openSince, p.markerEnd}
}

// Producer looks up one producer. A loop may call it.
func (l *Log) Producer(id int64) (Producer, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p := l.producers.byID[id]; p != nil {
		return p.public(id), true
	}
	return Producer{}, false
}

// Producers lists the producers that the log remembers, by id.
func (l *Log) Producers() []Producer {
	l.mu.Lock()
	defer l.mu.Unlock()
	var all []Producer
	for _, id := range slices.Sorted(maps.Keys(l.producers.byID)) {
		all = append(all, l.producers.byID[id].public(id))
	}
	return all
}
