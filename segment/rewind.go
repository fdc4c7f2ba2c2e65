package segment

import (
	"slices"
	"time"

	"ringlog/segment/disk"
)

// pointBefore works out the resume point at the start of the segment that holds
// offset, from Kafka's files alone: the latest sound snapshot, and the batches
// between it and the segment.
func (l *Log) pointBefore(offset int64, segments []*segment, history epochs) (*point, error) {
	i, now := segmentFor(segments, offset), time.Now().UnixMilli()
	base := segments[i].base
	g := ledger{segments: []*segment{newSegment(base)}, end: base, epochs: history.before(base)}
	snapshots, err := l.snapshotOffsets()
	if err != nil {
		return nil, err
	}
	var from int64
	for _, at := range slices.Backward(snapshots) {
		if at > base {
			continue
		}
		data, err := disk.ReadFile(l.dir.fs, l.path(at, snapshotFile))
		if err != nil {
			return nil, err
		}
		if g.producers, err = parseSnapshot(data, now); err == nil {
			from = at
			break
		}
	}
	for _, s := range segments[segmentFor(segments, from):i] {
		if err := l.trackProducers(&g.producers, s, from, now); err != nil {
			return nil, err
		}
	}
	return g.point(), nil
}

// pointWithBatchesBefore adds to pointBefore, whose snapshot has one batch for each
// producer, the batches that led up to it in the segment before. A producer may
// still retry those.
func (l *Log) pointWithBatchesBefore(offset int64, segments []*segment, history epochs) (*point, error) {
	p, err := l.pointBefore(offset, segments, history)
	if err != nil {
		return nil, err
	}
	i, now := segmentFor(segments, p.segment), time.Now().UnixMilli()
	g, err := p.ledger(nil, now)
	if err != nil || i == 0 || len(g.producers.byID) == 0 {
		return p, err
	}
	var earlier producers
	if err := l.trackProducers(&earlier, segments[i-1], 0, now); err != nil {
		return nil, err
	}
	for id, known := range g.producers.byID {
		if fuller := earlier.byID[id]; fuller != nil && fuller.epoch == known.epoch && fuller.count > known.count &&
			fuller.last().lastOffset == known.last().lastOffset {
			known.batches, known.count = fuller.batches, fuller.count
		}
	}
	return g.point(), nil
}

// trackProducers notes a segment's batches from an offset on, as far as it can be read.
func (l *Log) trackProducers(ps *producers, s *segment, from, nowMs int64) error {
	err := disk.With(l.dir.fs, l.path(s.base, logFile), disk.Existing, func(f disk.File) error {
		for b, err := range batchesIn(f, 0) {
			if err == nil {
				err = b.CheckCRC()
			}
			if err != nil {
				return err
			}
			if b.BaseOffset() >= from && b.ProducerID() >= 0 {
				ps.track(b, nowMs)
			}
		}
		return nil
	})
	if isCorrupt(err) || isMissing(err) {
		return nil
	}
	return err
}
