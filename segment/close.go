package segment

import (
	"errors"
	"fmt"
	"path/filepath"

	"ringlog/segment/disk"
)

// Close flushes every log and leaves the directories as Kafka would after a clean
// stop. A directory in which anything fails keeps its journal for the next start.
func (s *Store) Close() error {
	s.stopChores()
	s.chores.Wait()
	s.changing.Lock()
	defer s.changing.Unlock()
	errs := make([]error, len(s.dirs))
	_ = inParallel(s.dirs, func(i int, d *dir) error {
		errs[i] = d.close(s.loaded)
		return nil
	})
	return errors.Join(errs...)
}

func (d *dir) close(loaded bool) (err error) {
	if d.lock == nil {
		return nil
	}
	logs := d.allLogs()
	if loaded {
		err = d.leaveForKafka(logs)
	}
	for _, l := range logs {
		l.release()
	}
	err = errors.Join(err, d.synced.close(), d.cached.close())
	if loaded && err == nil && !d.store.stayUnclean {
		err = d.markCleanStop(logs)
	}
	err = errors.Join(err, d.lock.Close())
	d.lock = nil
	return err
}

// leaveForKafka completes the files that Kafka reads and we do without.
func (d *dir) leaveForKafka(logs []*Log) error {
	for _, l := range logs {
		l.mu.Lock()
		l.frozen = true
		l.active().indexMaxTime()
		l.mu.Unlock()
	}
	if err := d.checkpoint(true); err != nil {
		return err
	}
	if err := inParallel(logs, func(_ int, l *Log) error { return l.writeKafkaFiles() }); err != nil {
		return err
	}
	ends, highWatermarks, starts, compacted := map[Name]int64{}, map[Name]int64{}, map[Name]int64{}, map[Name]int64{}
	var touched []*Log
	for _, l := range logs {
		at := l.Offsets()
		if ends[l.name], highWatermarks[l.name] = at.End, at.HighWatermark; at.Start > l.allSegments()[0].base {
			starts[l.name] = at.Start
		}
		if l.compacted.To > 0 {
			compacted[l.name] = l.compacted.To
		}
		if len(l.unsynced) > 0 {
			touched = append(touched, l)
		}
	}
	return errors.Join(
		d.sync(touched),
		WriteOffsets(d.fs, d.join(recoveryPointFile), ends),
		WriteOffsets(d.fs, d.join(highWatermarkFile), highWatermarks),
		WriteOffsets(d.fs, d.join(logStartFile), starts),
		WriteOffsets(d.fs, d.join(compactedFile), compacted),
	)
}

func (l *Log) writeKafkaFiles() error {
	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	l.mu.Lock()
	if l.end == 0 || l.tail.end == 0 && l.rewrites == 0 {
		l.mu.Unlock()
		return nil
	}
	end, segments := l.end, l.segments
	files := map[string][]byte{
		l.path(end, snapshotFile):           l.producers.snapshot(),
		filepath.Join(l.folder, epochsFile): l.epochs.text(),
	}
	l.mu.Unlock()
	err := l.removeSnapshots(func(offset int64) bool { return segments[segmentFor(segments, offset)].base != offset })
	for path, data := range files {
		l.touch(path)
		err = errors.Join(err, disk.WriteFile(l.dir.fs, path, data))
	}
	return err
}

func (d *dir) markCleanStop(logs []*Log) error {
	for _, l := range logs {
		if l.dueForFlush(true, 0) {
			return fmt.Errorf("%s changed while %s was being closed", l.name, d.path)
		}
	}
	// Commits may have followed the last checkpoint's seal. Half removed, they would look damaged.
	if err := d.freeJournal(d.synced.journal.Seal()); err != nil {
		return err
	}
	if err := d.guardDamage(logs); err != nil {
		return err
	}
	if err := disk.Replace(d.fs, d.join(cleanStopFile), cleanStopText(d.generation)); err != nil {
		return err
	}
	return d.removeStably(journalFolder)
}
