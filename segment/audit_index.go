package segment

import (
	"slices"

	"ringlog/protocol/batch"
	"ringlog/segment/disk"
)

// indexAudit compares a segment's indexes with its batches. It allows for Kafka's
// entries, which may each cover several batches or, after compaction, name the last
// record that a batch has kept.
type indexAudit struct {
	base int64
	// rest are the entries that no batch has matched yet.
	rest [indexKinds][]byte
	bad  [indexKinds]bool
	// A missing offset or time index is no fault: it is made again on first use.
	missing [indexKinds]bool

	nextOffset, maxTime, indexedTime int64
	// lastEntry is the offset in the latest entry of the offset index.
	lastEntry int64
}

func readIndexes(l *Log, base int64) (*indexAudit, error) {
	x := &indexAudit{base: base, maxTime: batch.NoTimestamp, indexedTime: batch.NoTimestamp, lastEntry: -1}
	for kind := range fileKind(indexKinds) {
		data, err := disk.ReadFile(l.dir.fs, l.path(base, kind))
		if x.missing[kind] = isMissing(err); err != nil && !x.missing[kind] {
			return nil, err
		}
		x.rest[kind] = data
	}
	return x, nil
}

// take returns an index's next entry if it satisfies due.
func (x *indexAudit) take(kind fileKind, due func(entry []byte) bool) []byte {
	size := entryBytes[kind]
	if int64(len(x.rest[kind])) < size || !due(x.rest[kind]) {
		return nil
	}
	entry := x.rest[kind][:size]
	x.rest[kind] = x.rest[kind][size:]
	return entry
}

// note takes the next batch, and the transactions as they stand before it.
func (x *indexAudit) note(b batch.Batch, pos int64, txns *transactions) {
	x.nextOffset, x.maxTime = b.NextOffset(), max(x.maxTime, b.MaxTimestamp())
	if e := x.take(offsetIndex, func(e []byte) bool { return int64(be.Uint32(e[4:])) == pos }); e != nil {
		offset := entryOffset(offsetIndex, x.base, e)
		x.bad[offsetIndex] = x.bad[offsetIndex] || offset < b.BaseOffset() || x.lastEntry >= b.BaseOffset()
		x.lastEntry = offset
	}
	if e := x.take(timeIndex, func(e []byte) bool { return entryOffset(timeIndex, x.base, e) <= b.LastOffset() }); e != nil {
		x.indexedTime = int64(be.Uint64(e))
		x.bad[timeIndex] = x.bad[timeIndex] || x.indexedTime != x.maxTime
	}
	e := x.take(abortIndex, func(e []byte) bool { return parseAborted(e).Last <= b.LastOffset() })
	if e == nil && txns.abortedBy(b) || e != nil && !txns.bearOut(parseAborted(e), b) {
		x.bad[abortIndex] = true
	}
}

// nextIsWithin reports whether the next entry of the offset or time index is about
// an offset from one up to another.
func (x *indexAudit) nextIsWithin(from, to int64) bool {
	for _, kind := range []fileKind{offsetIndex, timeIndex} {
		if rest := x.rest[kind]; int64(len(rest)) >= entryBytes[kind] {
			if offset := entryOffset(kind, x.base, rest); offset >= from && offset < to {
				return true
			}
		}
	}
	return false
}

// wrong lists the indexes that do not match, once every batch has been noted.
func (x *indexAudit) wrong(sealed bool) (kinds []fileKind) {
	x.bad[offsetIndex] = x.bad[offsetIndex] || x.lastEntry >= x.nextOffset
	// Retention goes by a sealed segment's last entry.
	x.bad[timeIndex] = x.bad[timeIndex] || sealed && !x.missing[timeIndex] && x.indexedTime != x.maxTime
	for kind := range fileKind(indexKinds) {
		// Kafka pads the indexes of its active segment with zeros.
		if x.bad[kind] || len(x.rest[kind]) > 0 && (sealed || slices.Max(x.rest[kind]) > 0) {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

// transactions is what a walk has seen of them, by producer id. Retention and
// compaction may have removed their first records.
type transactions struct {
	// open has the first offset of each open one, and ended that of the last marker.
	open, ended map[int64]int64
}

func (t *transactions) note(b batch.Batch) {
	id := b.ProducerID()
	if _, open := t.open[id]; b.Control() {
		delete(t.open, id)
		t.ended[id] = b.BaseOffset()
	} else if !open && b.Transactional() && b.Count() > 0 {
		t.open[id] = b.BaseOffset()
	}
}

// abortedBy reports whether b aborts a transaction that has records.
func (t *transactions) abortedBy(b batch.Batch) bool {
	_, open := t.open[b.ProducerID()]
	marker, err := b.Marker()
	return open && err == nil && !marker.Commit
}

// bearOut reports whether an entry for marker hides that transaction's records and no others.
func (t *transactions) bearOut(a Aborted, marker batch.Batch) bool {
	if !marker.Control() || a.ProducerID != marker.ProducerID() || a.Last != marker.BaseOffset() {
		return false
	}
	for id, first := range t.open {
		if id == a.ProducerID && a.First > first || id != a.ProducerID && a.LastStable > first {
			return false
		}
	}
	before, seen := t.ended[a.ProducerID]
	return !seen || a.First > before
}
