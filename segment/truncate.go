package segment

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"ringlog/protocol/batch"
	"ringlog/segment/disk"
)

// Truncate removes the batches that reach offset or beyond, stably. An offset
// before the first segment empties the log, as Reset does.
func (l *Log) Truncate(offset int64) error {
	return l.rewrite(func() error { return l.truncate(offset, "") })
}

// rewrite runs a change to the end of the log, with no append or read under way.
func (l *Log) rewrite(change func() error) error {
	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	defer l.thaw()
	if err := l.freeze(); err != nil {
		return err
	}
	l.layout.Lock()
	defer l.layout.Unlock()
	return l.dir.check(change())
}

// truncate keeps what it cuts off if there is damage to report.
//
// It changes no file until it knows where the log will end. The state file then
// vouches for all that stays, so no crash can make damage there pass for a torn tail.
func (l *Log) truncate(offset int64, damage string) error {
	l.mu.Lock()
	l.epochs = l.epochs.before(l.end)
	segments, history, end := l.segments, slices.Clone(l.epochs), l.end
	l.mu.Unlock()
	switch {
	case offset >= end:
		return nil
	case offset < segments[0].base:
		return l.reset(offset, producers{})
	}
	from := l.knownPointBefore(offset, segments)
	// Changing the key voids the journal's entries, so the files must be complete.
	err := l.dir.flush([]*Log{l})
	r := rebuild{log: l, found: segments, until: offset, stable: end, ours: from != nil}
	if err == nil && from == nil {
		from, err = l.pointWithBatchesBefore(offset, segments, history)
	}
	if err == nil {
		err = r.run(from)
	}
	if err == nil {
		err = r.keepIndexes()
	}
	if err != nil {
		return err
	}
	if damage = cmp.Or(damage, r.shortfall(offset)); damage != "" {
		if err := l.markDamaged(damage); err != nil {
			return err
		}
	}
	r.epochs = r.epochs.before(r.end)
	if err := l.restartAt(r.point(), l.Offsets().Start); err != nil {
		return err
	}
	last := len(r.segments) - 1
	if err := r.apply(last, damage != ""); err != nil {
		return l.dir.fail(err) // the files no longer match the ledger
	}
	l.dir.store.files.forget(segments[last:])
	l.adopt(r.ledger)
	l.mu.Lock()
	l.previous = from // a follower may have to cut again
	l.mu.Unlock()
	return l.dir.flush([]*Log{l})
}

// knownPointBefore returns a checkpoint from which to read up to offset, or nil. That
// is closer than the segment's start, and has five batches for each producer.
func (l *Log) knownPointBefore(offset int64, segments []*segment) *point {
	for _, p := range []*point{l.saved, l.previous} {
		if p != nil && p.offset <= offset && p.segment >= segments[0].base && l.fileReaches(p.segment, logFile, p.size) {
			return p
		}
	}
	return nil
}

// keepIndexes prefers the indexes on disk to those that reading has made, so that
// the files bear out a resume point at the cut before anything is written to them.
func (r *rebuild) keepIndexes() error {
	s, last := r.active(), len(r.segments)-1
	r.segments = append(slices.Clone(r.found[:last]), s)
	if s.size == 0 {
		return nil
	}
	v, err := r.log.describe(r.found[last])
	if err != nil {
		return err
	}
	s.indexedPos, s.indexedTime = 0, batch.NoTimestamp
	for kind := range fileKind(indexKinds) {
		x, n := r.log.readIndex(v, kind), 0
		for n < x.len() && entryOffset(kind, s.base, x.entry(n)) < r.end && s.resumeIndex(kind, x.entry(n)) {
			n++
		}
		if err := x.close(); err != nil {
			return err
		}
		s.indexes[kind] = index{saved: int64(n) * entryBytes[kind]}
	}
	return nil
}

// resumeIndex makes entry an index's last, unless the segment's batches cannot have made it.
func (s *segment) resumeIndex(kind fileKind, entry []byte) bool {
	switch kind {
	case offsetIndex:
		pos := int64(be.Uint32(entry[4:]))
		if pos >= s.size {
			return false
		}
		s.indexedPos = pos
	case timeIndex:
		ms := int64(be.Uint64(entry))
		if ms > s.maxTime {
			return false
		}
		s.indexedTime = ms
	}
	return true
}

// shortfall says why records before offset could not be read, or is empty.
func (r *rebuild) shortfall(offset int64) string {
	was := r.found[len(r.segments)-1]
	switch {
	case r.end >= offset:
	case r.fault != nil:
		return r.fault.Error()
	case !r.log.fileReaches(was.base, logFile, was.size):
		return r.log.path(was.base, logFile) + " has been cut short or removed"
	}
	return ""
}

// restartAt makes recovery resume at p and ignore the journal, before files are cut.
func (l *Log) restartAt(p *point, start int64) error {
	l.rewrites++
	// Nobody else may save a key that might yet be taken back.
	l.dir.saving.Lock()
	defer l.dir.saving.Unlock()
	l.mu.Lock()
	key, saved, oldStart := l.key, l.saved, l.start
	l.key, l.saved, l.previous, l.start = rand.Uint64(), p, nil, start
	l.compacted.To = min(l.compacted.To, p.segment)
	l.mu.Unlock()
	err := l.dir.writeState()
	if errors.Is(err, disk.ErrUnsettled) {
		return l.dir.fail(err) // recovery might go by either key, and miss the other's entries
	} else if err != nil {
		l.mu.Lock()
		l.key, l.saved, l.start = key, saved, oldStart
		l.mu.Unlock()
	}
	return err
}

// adopt replaces the ledger with one whose batches are all in their files.
func (l *Log) adopt(g ledger) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tail.evict(l.tail.end, 0, &l.dir.tailBytes)
	l.ledger, l.recentAborts = g, nil
	l.durable, l.vouched, l.synced = g.end, 0, 0
	l.start = min(max(l.start, g.segments[0].base), g.end)
	l.highWatermark = min(max(l.highWatermark, l.start), g.end)
	l.producers.settle(l.highWatermark)
	l.compacted.To = min(l.compacted.To, g.end)
}

// Reset empties the log and makes it begin at offset. The snapshot, which may be
// nil, is the leader's DeletedProducers.
func (l *Log) Reset(offset int64, snapshot []byte) (err error) {
	var known producers
	if snapshot != nil {
		if known, err = parseSnapshot(snapshot, time.Now().UnixMilli()); err != nil {
			return err
		}
	}
	return l.rewrite(func() error { return l.reset(offset, known) })
}

func (l *Log) reset(offset int64, known producers) error {
	if err := l.writeTopicID(); err != nil {
		return err
	}
	old := l.allSegments()
	g := ledger{segments: []*segment{newSegment(offset)}, end: offset, producers: known}
	g.active().snapshot = known.snapshot()
	if err := l.restartAt(g.point(), offset); err != nil {
		return err
	}
	l.adopt(g)
	l.dir.store.files.forget(old)
	for _, s := range old {
		if err := l.removeFiles(s.base); err != nil {
			return l.dir.fail(err)
		}
	}
	if err := errors.Join(l.removeSnapshots(func(int64) bool { return true }), l.syncFolder()); err != nil {
		return l.dir.fail(err)
	}
	if l.MayHaveHoles() {
		if err := l.writeDamage("the log has been emptied, to be copied anew"); err != nil {
			return l.dir.check(err)
		}
	}
	return l.dir.flush([]*Log{l})
}
