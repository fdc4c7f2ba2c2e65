package segment

import (
	"fmt"
	"sync"
	"time"

	"ringlog/ring"
	"ringlog/segment/disk"
)

const (
	// maxWritesInFlight bounds the files that one directory writes at once. Further
	// logs queue, and have more to write when their turn comes.
	maxWritesInFlight = 64
	// A segment that has grown past minReserveBytes gets its blocks ahead of time, up
	// to maxReserveBytes at once. That takes a fifth off the cost of writing it.
	minReserveBytes, maxReserveBytes = 1 << 20, 16 << 20
	// reserveFromRoomBytes keeps that from taking the last of a disk.
	reserveFromRoomBytes = 1 << 30
)

// writer moves tails to their segment files, one write for each log at a time.
type writer struct {
	dir  *dir
	rate writeRate

	mu       sync.Mutex
	queue    []*Log
	inFlight int
	spare    []*write
}

// write carries one log after another through open, write and sync, on one loop.
type write struct {
	writer *writer
	loop   *ring.Loop
	log    *Log

	segment *segment
	file    *handle
	chunks  []*chunk
	bufs    [][]byte
	filePos int64
	size    int64
	// wholeEnd and nextOffset follow the last batch that the file will hold whole.
	wholeEnd, nextOffset int64
	securing             bool // an acknowledgement waits for this write
	sync                 bool
	syncedFrom           time.Time

	spareBufs         [][]byte
	startFn           func()
	wroteFn, finishFn ring.Done
}

func (w *writer) add(on *ring.Loop, l *Log) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.inFlight == maxWritesInFlight {
		w.queue = append(w.queue, l)
		return
	}
	w.inFlight++
	var op *write
	if n := len(w.spare); n > 0 {
		op, w.spare = w.spare[n-1], w.spare[:n-1]
	} else {
		op = &write{writer: w}
		op.startFn, op.wroteFn, op.finishFn = op.start, op.wrote, op.finish
	}
	op.loop, op.log = w.dir.loopFor(on), l
	soon(on, op.loop, op.startFn)
}

// next gives a finished write the next log in the queue.
func (w *writer) next(op *write) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.queue) == 0 {
		op.log = nil
		w.inFlight--
		w.spare = append(w.spare, op)
		return
	}
	op.log, w.queue = w.queue[0], w.queue[1:]
	op.loop.Defer(op.startFn)
}

// start takes the unwritten bytes of the oldest segment that has any.
func (op *write) start() {
	l := op.log
	l.mu.Lock()
	if l.err != nil {
		l.mu.Unlock()
		op.finish(0, ErrClosed)
		return
	}
	to := l.secured
	if op.securing = l.step == filing; op.securing {
		to = l.tail.end
	}
	op.sync = op.securing && (l.config.Sync || l.flushDue())
	first := l.tail.from(l.written)[0]
	op.segment, op.filePos = first.segment, first.filePos+l.written-first.streamPos
	var direct bool
	op.size, direct = op.plan(min(to-l.written, op.segment.size-op.filePos))
	op.writer.rate.count(op.size)
	if to-l.written-op.size < blockBytes {
		l.leftoverEnd = to
	}
	for p := range l.tail.between(l.written, l.written+op.size) {
		op.chunks, op.bufs = append(op.chunks, p.chunk.hold()), append(op.bufs, p.bytes)
		op.wholeEnd, op.nextOffset = p.wholeEnd, p.nextOffset
	}
	mustLink := op.sync && !op.segment.linked
	reserveBytes := l.reserveFor(op.segment, op.filePos+op.size)
	l.mu.Unlock()

	kind, mode := logFile, disk.Create
	if direct {
		aligned, seams := align(op.spareBufs[:0], op.bufs)
		op.chunks, op.bufs, op.spareBufs = append(op.chunks, seams), aligned, op.bufs
		kind, mode = directLogFile, disk.Direct
	}
	if !mustLink && reserveBytes == 0 {
		op.file = l.dir.store.files.peek(op.segment, kind)
	}
	if op.file != nil {
		op.file.StartWrite(op.loop, op.bufs, op.filePos, op.wroteFn)
		return
	}
	go op.prepare(kind, mode, mustLink, reserveBytes)
}

// reserveFor returns how much to set aside before a segment is written up to end.
func (l *Log) reserveFor(s *segment, end int64) int64 {
	if end <= s.reserved || end < minReserveBytes {
		return 0
	}
	ahead := max(min(end/2, maxReserveBytes, l.config.SegmentBytes-end), 0)
	if s.reserved = end + ahead; l.dir.roomBytes.Load() < reserveFromRoomBytes {
		return 0
	}
	l.dir.roomBytes.Add(-ahead)
	return s.reserved - s.written
}

// prepare readies the file off the loop, since that can wait for the disk.
func (op *write) prepare(kind fileKind, mode disk.Mode, mustLink bool, reserveBytes int64) {
	l := op.log
	file, err := l.open(op.segment, kind, mode)
	if err == nil && reserveBytes > 0 {
		file.Reserve(op.filePos, reserveBytes)
	}
	if err == nil && mustLink {
		err = l.syncFolder()
	}
	op.loop.Post(func() {
		if op.file = file; err != nil {
			op.finish(0, err)
			return
		}
		file.StartWrite(op.loop, op.bufs, op.filePos, op.wroteFn)
	})
}

func (op *write) wrote(_ int, err error) {
	if err != nil || !op.sync {
		op.sync = false
		op.finish(0, err)
		return
	}
	op.syncedFrom = op.loop.Now()
	op.file.StartSync(op.loop, op.finishFn)
}

func (op *write) finish(_ int, err error) {
	l, d := op.log, op.writer.dir
	if op.file != nil {
		op.file.Release()
	}
	if err != nil && len(op.chunks) > 0 {
		err = fmt.Errorf("%s at position %d: %w", l.path(op.segment.base, logFile), op.filePos, err)
		if op.sync && op.file != nil {
			err = d.checkSync(err)
		}
		d.stall(err)
	}
	for _, c := range op.chunks {
		c.Release()
	}
	clear(op.chunks)
	clear(op.bufs)
	clear(op.spareBufs)
	op.chunks, op.bufs, op.file = op.chunks[:0], op.bufs[:0], nil

	l.mu.Lock()
	l.writing, l.stalled = false, err != nil
	l.changed.Broadcast()
	if err == nil {
		l.written += op.size
		op.segment.written = op.wholeEnd
		l.evict()
		if op.sync {
			op.segment.linked, l.synced = true, op.nextOffset
			d.segmentSyncs.Observe(op.loop.Now().Sub(op.syncedFrom))
			d.countSynced(op.size)
		}
	}
	if err == nil && op.securing {
		l.secure(op.loop, l.written, op.nextOffset)
	} else {
		l.schedule(op.loop)
		l.mu.Unlock()
	}
	op.writer.next(op)
}
