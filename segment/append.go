package segment

import (
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/protocol/batch"
	"ringlog/ring"
)

// Origin says who wrote a batch, and so which checks it has to pass.
type Origin int

const (
	// FromClient batches must continue their producer's sequence.
	FromClient Origin = iota
	// FromCoordinator batches, among them markers, have no sequence. Epochs still fence them.
	FromCoordinator
)

// Appended says where a batch stands in the log.
type Appended struct {
	// First is the batch's base offset, and Next the first offset after it.
	First, Next int64
	// MaxTimestamp is that of the batch as it was stored.
	MaxTimestamp int64
	// Duplicate means that the batch was there already. It may not be durable yet.
	Duplicate bool
}

// Append adds a validated batch to the leader's log, and keeps no reference to
// it. A loop may call it.
func (l *Log) Append(on *ring.Loop, b batch.Batch, leaderEpoch int32, origin Origin) (Appended, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.refusal(); err != nil {
		return Appended{}, err
	}
	if b.ProducerID() >= 0 {
		if earlier, err := l.checkProducer(b, origin); err != nil || earlier.Duplicate {
			return earlier, err
		}
	}
	if int64(len(b)) > l.config.SegmentBytes {
		return Appended{}, fmt.Errorf("a batch of %d bytes exceeds segment.bytes: %w", len(b), kerr.RecordListTooLarge)
	}
	if !l.dir.admit(len(b)) {
		return Appended{}, ErrDiskFull
	}
	first := l.end
	l.add(b, first, leaderEpoch, nowMs(on))
	l.schedule(on)
	return Appended{First: first, Next: l.end, MaxTimestamp: b.MaxTimestamp()}, nil
}

// Replicate adds a leader's batches to a follower's log as they are, up to the
// first that is cut short or newer than maxEpoch (KAFKA-18723). On an error it
// keeps the sound batches before it. A loop may call it.
func (l *Log) Replicate(on *ring.Loop, batches []byte, maxEpoch int32) error {
	sound, fault := soundPrefix(batches, maxEpoch)
	now := nowMs(on)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.refusal(); err != nil {
		return err
	}
	if len(sound) > 0 && !l.dir.admit(len(sound)) {
		return ErrDiskFull
	}
	defer l.schedule(on)
	for len(sound) > 0 {
		b := batch.Batch(sound[:batch.Batch(sound).Size()])
		if b.BaseOffset() < l.end {
			return &OverlapError{BaseOffset: b.BaseOffset(), End: l.end}
		}
		l.add(b, b.BaseOffset(), b.LeaderEpoch(), now)
		sound = sound[len(b):]
	}
	return fault
}

// OverlapError refuses a replicated batch that starts below the end of the log.
// That is natural for the first one after a Reset to the middle of a batch: Reset
// again, to BaseOffset.
type OverlapError struct{ BaseOffset, End int64 }

func (e *OverlapError) Error() string {
	return fmt.Sprintf("a batch at offset %d overlaps the log, which ends at %d", e.BaseOffset, e.End)
}

func soundPrefix(batches []byte, maxEpoch int32) (sound []byte, fault error) {
	rest := batches
	for len(rest) >= batch.HeaderSize {
		b := batch.Batch(rest)
		if fault = b.CheckHeader(); fault != nil || b.Size() > len(rest) || b.LeaderEpoch() > maxEpoch {
			break
		}
		if fault = b[:b.Size()].CheckCRC(); fault != nil {
			break
		}
		// The checksum leaves out the offset. One that has leapt shows in the next batch.
		if next := batch.Batch(rest[b.Size():]); len(next) >= batch.HeaderSize && next.BaseOffset() < b.NextOffset() {
			fault = fmt.Errorf("a batch at offset %d follows one that ends at %d: %w", next.BaseOffset(), b.LastOffset(), kerr.CorruptMessage)
			break
		}
		rest = rest[b.Size():]
	}
	return batches[:len(batches)-len(rest)], fault
}

func (l *Log) refusal() error {
	if l.err == nil && l.frozen {
		return ErrBusy
	}
	return l.err
}

func (l *Log) add(b batch.Batch, base int64, leaderEpoch int32, now int64) {
	next := base + int64(b.LastOffsetDelta()) + 1
	if next-l.end > math.MaxInt32 {
		// Compaction on the leader left a gap that no segment can span.
		l.rollAt(base)
	} else if l.active().full(b, next, &l.config) {
		l.rollAt(l.end)
	}
	stored := l.tail.add(b, l.active(), l.end, next, l.written, &l.dir.tailBytes)
	stored.SetBaseOffset(base)
	stored.SetLeaderEpoch(leaderEpoch)
	l.track(stored, l.config.IndexIntervalBytes, now)
}

// Roll starts a new segment, unless the active one is empty. A loop may call it.
func (l *Log) Roll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refusal() == nil && l.active().size > 0 {
		l.rollAt(l.end)
	}
}

func (l *Log) rollAt(base int64) {
	l.roll(base)
	l.dir.checkpointSoon.raise()
}

func nowMs(on *ring.Loop) int64 {
	if on != nil {
		return on.Now().UnixMilli()
	}
	return time.Now().UnixMilli()
}
