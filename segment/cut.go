package segment

import (
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"ringlog/segment/disk"
)

// apply makes the files match the ledger, from its segment at place first onward.
// What lies beyond is kept if the log has been marked as damaged for it.
func (r *rebuild) apply(first int, damaged bool) error {
	for _, s := range r.segments[first:] {
		if err := r.log.trimIndexes(s); err != nil {
			return err
		}
	}
	if damaged {
		if err := r.setAside(); err != nil {
			return err
		}
	}
	return r.cut()
}

// trimIndexes drops from the files the entries that s does not count as saved.
func (l *Log) trimIndexes(s *segment) error {
	for kind := range fileKind(indexKinds) {
		path, x := l.path(s.base, kind), &s.indexes[kind]
		info, err := l.dir.fs.Stat(path)
		if x.exists = err == nil; isMissing(err) || x.exists && info.Size() == x.saved {
			continue
		}
		if err == nil {
			err = l.truncateFile(path, x.saved)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// setAside keeps what cut would remove.
func (r *rebuild) setAside() error {
	l, s, stamp := r.log, r.active(), time.Now().UnixMilli()
	kept := func(offset int64) string {
		// Kafka would take a name that begins with an offset for one of its own.
		return filepath.Join(l.folder, fmt.Sprintf(setAsideFormat, offset, stamp))
	}
	if r.leftover {
		if _, err := disk.CopyRest(l.dir.fs, kept(r.end), 0, l.path(s.base, logFile), s.size, disk.Unpaced); err != nil {
			return err
		}
		stamp++
	}
	for _, later := range r.rest {
		if err := l.dir.fs.Rename(l.path(later.base, logFile), kept(later.base)); err != nil && !isMissing(err) {
			return err
		}
	}
	return l.syncFolder()
}

// cut removes, stably, what lies beyond the point at which reading stopped.
func (r *rebuild) cut() error {
	l, s := r.log, r.active()
	if !r.leftover && len(r.rest) == 0 {
		return nil
	}
	for _, later := range slices.Backward(r.rest) {
		if err := l.removeFiles(later.base); err != nil {
			return err
		}
	}
	if r.leftover {
		if err := l.truncateFile(l.path(s.base, logFile), s.size); err != nil {
			return err
		}
	}
	if err := l.removeSnapshots(func(offset int64) bool { return offset > r.end }); err != nil {
		return err
	}
	return l.syncFiles()
}
