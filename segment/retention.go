package segment

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
)

// AdvanceStart hides the records before offset, as far as they are committed.
// Their segments are deleted soon after. A loop may call it.
func (l *Log) AdvanceStart(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset = min(offset, l.highWatermark); offset > l.start {
		l.start, l.epochs = offset, l.epochs.since(offset)
	}
}

// DeleteBefore is AdvanceStart, made to last through a crash. It refuses an offset
// above the high watermark.
func (l *Log) DeleteBefore(offset int64) error {
	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	if offset > l.Offsets().HighWatermark {
		return kerr.OffsetOutOfRange
	}
	l.AdvanceStart(offset)
	if err := l.Err(); err != nil {
		return err
	}
	return l.dir.saveState()
}

// Expire applies the retention limits as of nowMs, waiting for any other maintenance
// to end. Housekeeping does so every second, but leaves a busy log for the next time.
func (l *Log) Expire(nowMs int64) error { return expire([]*Log{l}, nowMs, true) }

// expire hides what has expired in all the logs before deleting any of it, so that
// one write of the state file serves them all.
func expire(logs []*Log, nowMs int64, wait bool) error {
	var errs []error
	for _, l := range logs {
		errs = append(errs, l.retaining(wait, func(config *Config) error {
			keepFrom, err := l.retainedFrom(config, nowMs)
			l.AdvanceStart(keepFrom)
			return err
		}))
	}
	for _, l := range logs {
		errs = append(errs, l.retaining(wait, func(*Config) error { return l.deleteHidden() }))
	}
	return errors.Join(errs...)
}

// retaining runs a step of retention, unless the log is empty, or busy and not to be waited for.
func (l *Log) retaining(wait bool, step func(*Config) error) error {
	l.mu.Lock()
	config := l.config
	empty := l.err != nil || len(l.segments) == 1 && l.active().size == 0
	l.mu.Unlock()
	switch {
	case empty:
		return nil
	case wait:
		l.maintenance.Lock()
	case !l.maintenance.TryLock():
		return nil
	}
	defer l.maintenance.Unlock()
	if l.Err() != nil {
		return nil
	}
	return step(&config)
}

// retainedFrom returns the end of the last segment that the limits allow to go.
func (l *Log) retainedFrom(c *Config, nowMs int64) (keepFrom int64, err error) {
	if c.RetentionMs == Unlimited && c.RetentionBytes == Unlimited {
		return 0, nil
	}
	excessBytes := int64(-1)
	if c.RetentionBytes != Unlimited {
		size, err := l.Size()
		if err != nil {
			return 0, err
		}
		excessBytes = size - c.RetentionBytes
	}
	l.mu.Lock()
	segments, end, lastStable := l.segments, l.end, l.lastStable()
	l.mu.Unlock()
	for i, s := range segments {
		next := end
		if i+1 < len(segments) {
			next = segments[i+1].base
		}
		if next > lastStable {
			break
		}
		v, err := l.describe(s)
		if err != nil {
			return 0, err
		}
		tooOld := c.RetentionMs != Unlimited && nowMs-l.lastChangeMs(v, nowMs) > c.RetentionMs
		if excessBytes -= v.size; !tooOld && excessBytes < 0 {
			break
		}
		keepFrom = next
	}
	return keepFrom, nil
}

// lastChangeMs is a segment's latest timestamp or, without any, that of its file.
func (l *Log) lastChangeMs(v view, nowMs int64) int64 {
	if v.maxTime >= 0 {
		return v.maxTime
	}
	if info, err := l.dir.fs.Stat(l.path(v.base, logFile)); err == nil && v.written == v.size {
		return info.ModTime().UnixMilli()
	}
	return nowMs // the records have yet to reach the file
}

// deleteHidden deletes the segments below the start of the log. One from which
// recovery might still resume waits for the next checkpoint.
func (l *Log) deleteHidden() error {
	l.mu.Lock()
	if l.start == l.end && l.active().size > 0 {
		l.rollAt(l.end)
	}
	hidden := l.segments[:segmentFor(l.segments, min(l.start, l.persisted.segment))]
	onRoster := l.persistedStart < l.segments[len(hidden)].base
	l.mu.Unlock()
	if len(hidden) == 0 {
		return nil
	}
	var err error
	if onRoster {
		if err = l.dir.saveState(); err != nil && !outOfRoom(err) {
			return err
		}
	}
	l.unlist(hidden)
	if err != nil {
		return l.deleteToMakeRoom(hidden)
	}
	return l.deleteInOrder(hidden)
}

// unlist takes the first segments from readers.
func (l *Log) unlist(first []*segment) {
	l.layout.Lock()
	l.mu.Lock()
	l.segments = slices.Clone(l.segments[len(first):])
	l.mu.Unlock()
	l.layout.Unlock()
	l.dir.store.files.forget(first)
}

// deleteToMakeRoom deletes segments that are still on the saved roster, since only
// that makes room to save another.
func (l *Log) deleteToMakeRoom(hidden []*segment) error {
	note, err := l.noteStart(hidden)
	if err != nil {
		return err
	}
	if err := errors.Join(l.deleteInOrder(hidden), l.dir.saveState()); err != nil {
		return err
	}
	return l.dir.check(l.dir.fs.RemoveAll(note))
}

func (l *Log) deleteInOrder(hidden []*segment) error {
	for _, s := range hidden {
		// One at a time, so that a crash leaves no hole in the middle of the log, and
		// records first, so that it leaves none without their abort index.
		if err := l.dir.fs.RemoveAll(l.path(s.base, logFile)); err != nil {
			return l.dir.check(err)
		}
		if err := l.dir.checkSync(l.dir.fs.SyncDir(l.folder)); err != nil {
			return err
		}
		if err := l.removeFiles(s.base); err != nil {
			return l.dir.check(err)
		}
	}
	return nil
}
