package segment

import (
	"ringlog/ring"
	"ringlog/segment/journal"
)

const (
	// bulkBytes pending are worth a write of their own, rather than being written twice.
	bulkBytes = 128 << 10
	// cachedBulkBytes are too, if that write needs neither a sync nor the device.
	cachedBulkBytes = 48 << 10
	// writeBehindBytes of journalled records are worth a write to their segment.
	writeBehindBytes = 1 << 20
	// keepForReadersBytes stay in the tail after being written, while anyone reads it.
	keepForReadersBytes = 4 << 20
)

// progress tracks a log's bytes on their way from the tail to the disk:
//
//	written <= secured <= tail.end
//
// One step at a time secures more, so what is secured is an unbroken prefix.
// Both positions may lie inside a batch.
type progress struct {
	written int64 // stream position up to which the segment files are complete
	secured int64 // stream position up to which bytes are in those or the journal
	durable int64 // the offset after the last batch that is wholly secured
	// leftoverEnd is where the bytes end that a write left out to stop at a block's end.
	leftoverEnd int64

	step     step
	writing  bool  // the writer has the log
	stalled  bool  // a write found no room, and waits for a retry
	writeTo  int64 // somebody wants written to reach this
	readSeen int   // housekeeping ticks until the tail counts as unread
	// fileReadSeen is the same for the files.
	fileReadSeen int

	// vouched is the offset up to which the synced journal says that the log is
	// stable, and synced the one up to which it is. Recovery must reach the former.
	vouched, synced int64
	// unsyncedPast is set from turning Sync on until older records are synced too.
	unsyncedPast bool
}

type step int

const (
	idle step = iota
	queued
	journaling
	filing
)

// schedule starts whatever the log needs next. It is called after every change.
func (l *Log) schedule(on *ring.Loop) {
	if l.err != nil {
		return
	}
	if l.step == idle && (l.secured < l.tail.end || l.owesVouch()) {
		l.step = queued
		l.dir.laneFor(l.config.Sync).add(on, l)
	}
	behind := l.secured > l.written && (l.writeTo > l.written || l.secured-l.written >= writeBehindBytes)
	if !l.writing && !l.stalled && (l.step == filing || behind) {
		l.writing = true
		l.dir.writer.add(on, l)
	}
}

// owesVouch reports whether records were synced without the journal's knowledge.
// Telling it lets recovery see their loss as damage, and not as a torn tail.
func (l *Log) owesVouch() bool {
	return l.config.Sync && !l.unsyncedPast && !l.frozen && l.vouched < l.synced
}

// board decides how a queued log's pending bytes are secured. It adds them to the
// lane's commit and returns the ride, or hands the log to the writer, or reports
// that the log must wait for the next commit.
func (l *Log) board(on *ring.Loop, ln *lane) (r ride, wait bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	to := l.tail.end
	if l.leftoverEnd > l.secured && l.isBulk(to-l.secured) {
		to = l.leftoverEnd // its batch need not wait for another write to the segment
	}
	pending := to - l.secured
	switch {
	case l.err != nil || ln.synced != l.config.Sync || pending == 0 && !l.owesVouch():
		l.endStep()
	case l.isBulk(pending) || l.unsyncedPast || l.flushDue():
		l.step = filing
	case ln.journal.Room(len(l.tail.from(l.secured))+1, int(pending)):
		l.step = journaling
		return l.journalUpTo(to, ln), false
	case !ln.journal.Empty():
		return ride{}, true
	case pending > 0:
		l.step = filing
	default:
		l.vouched = l.synced // the checkpoint that frees the journal will say as much
		l.endStep()
	}
	l.schedule(on)
	return ride{}, false
}

func (l *Log) isBulk(pending int64) bool {
	return pending >= bulkBytes || pending >= cachedBulkBytes && !l.config.Sync && !l.dir.writer.rate.exceeded()
}

func (l *Log) journalUpTo(to int64, ln *lane) ride {
	e := journal.Entry{Log: l.key, NextOffset: l.durable}
	if l.secured == to {
		ln.journal.Add(&e)
	}
	for p := range l.tail.between(l.secured, to) {
		e.Segment, e.Position, e.NextOffset, e.Bytes = p.chunk.segment.base, p.filePos, p.nextOffset, p.bytes
		ln.journal.Add(&e)
	}
	if ln.synced {
		l.vouched = e.NextOffset
	}
	return ride{log: l, streamEnd: to, nextOffset: e.NextOffset}
}

// flushDue reports whether flush.messages asks for a sync before the next acknowledgement.
func (l *Log) flushDue() bool {
	limit := l.config.FlushMessages
	return !l.config.Sync && limit != Unlimited && l.end-max(l.synced, l.saved.offset) >= limit
}

// alight ends a ride in the journal.
func (r ride) alight(on *ring.Loop) {
	r.log.mu.Lock()
	r.log.secure(on, r.streamEnd, r.nextOffset)
}

// secure ends the step in progress, unlocks the log, and tells its observer.
func (l *Log) secure(on *ring.Loop, streamEnd, nextOffset int64) {
	// Once any sync in the directory has failed, no other's success can be trusted.
	rose := streamEnd > l.secured && l.dir.err() == nil
	if rose {
		l.secured, l.durable = streamEnd, nextOffset
	}
	l.endStep()
	l.schedule(on)
	observer := l.observer
	l.mu.Unlock()
	if rose && observer != nil {
		observer(on)
	}
}

func (l *Log) endStep() {
	l.step = idle
	if l.frozen || l.err != nil {
		l.changed.Broadcast()
	}
}

// evict frees the part of the tail that is in the files, unless readers want it.
func (l *Log) evict() {
	var keepBytes int64
	if l.readSeen > 0 && !l.dir.tailsAreLong() {
		keepBytes = keepForReadersBytes
	}
	l.tail.evict(l.written, keepBytes, &l.dir.tailBytes)
}

// requestWritten asks for the segment files to reach a stream position.
func (l *Log) requestWritten(pos int64) {
	l.writeTo = max(l.writeTo, pos)
	l.schedule(nil)
}

func (l *Log) awaitWritten(pos int64) error {
	l.stalled = false
	l.requestWritten(pos)
	for l.written < pos && l.err == nil {
		if l.stalled {
			return ErrDiskFull
		}
		l.changed.Wait()
	}
	return l.err
}

// awaitIdle waits until a frozen or stopped log has no I/O in flight.
func (l *Log) awaitIdle() {
	for l.writing || l.step == queued || l.step == journaling {
		l.changed.Wait()
	}
}
