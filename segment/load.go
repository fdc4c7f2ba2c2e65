package segment

import "path/filepath"

// load recovers and opens the directory's logs, and starts a new journal.
func (s *survey) load() error {
	d := s.dir
	logs, err := s.listLogs()
	if err != nil {
		return err
	}
	if s.state == nil {
		// Kafka must not trust files that we are about to change.
		if err := d.removeStably(cleanStopFile); err != nil {
			return err
		}
	} else if s.crashed {
		if err := s.replayJournals(logs); err != nil {
			return err
		}
	}
	unsure := len(logs) > 0 && (s.crashed || s.state == nil)
	if unsure {
		if err := d.fs.SyncAll(d.path); err != nil {
			return err
		}
	}
	if err := inParallel(logs, func(_ int, o *opening) error { return o.open(unsure && !s.closedByKafka, s.damage) }); err != nil {
		return err
	}
	var all, changed []*Log
	for _, o := range logs {
		if all = append(all, o.log); o.known == nil || !o.log.at(o.known.point) || len(o.log.unsynced) > 0 {
			changed = append(changed, o.log)
		}
	}
	if err := d.flush(changed); err != nil {
		return err
	}
	for _, o := range logs {
		if !o.fromState {
			o.log.previous = nil // a truncation would take Kafka's gaps after it for damage
		}
	}
	d.store.list(d, all)
	return d.startJournal()
}

// listLogs prepares every log that has a folder here, or should have.
func (s *survey) listLogs() (logs []*opening, err error) {
	d := s.dir
	for name, known := range s.known {
		l := newLog(d, name, known.topicID)
		l.start, l.highWatermark, l.compacted = known.start, known.highWatermark, known.compacted
		p := known.point
		// An empty log may not have got its file.
		intact := p.size == 0 && known.start >= p.offset || l.fileReaches(p.segment, logFile, p.size)
		logs = append(logs, &opening{log: l, known: known, intact: intact, mustReach: p.offset})
		if s.folders[name] {
			continue
		}
		// A folder is not synced until its log is first flushed.
		if err := d.fs.MkdirAll(l.folder); err != nil {
			return nil, err
		}
	}
	kafkas, err := s.kafkaCheckpoints()
	if err != nil {
		return nil, err
	}
	for name := range s.folders {
		if s.known[name] != nil {
			continue
		}
		l := newLog(d, name, [16]byte{})
		if l.topicID, err = l.readTopicID(); err != nil {
			return nil, err
		}
		l.start, l.highWatermark = kafkas[logStartFile][name], kafkas[highWatermarkFile][name]
		l.compacted.To = kafkas[compactedFile][name]
		logs = append(logs, &opening{log: l, mustReach: kafkas[recoveryPointFile][name], closedByKafka: s.closedByKafka})
	}
	return logs, nil
}

// kafkaCheckpoints reads Kafka's files of offsets, by name, unless they are out of date.
func (s *survey) kafkaCheckpoints() (files map[string]map[Name]int64, err error) {
	if s.state != nil || s.crashed {
		return nil, nil
	}
	files = map[string]map[Name]int64{}
	for _, file := range []string{recoveryPointFile, highWatermarkFile, logStartFile, compactedFile} {
		if files[file], err = ReadOffsets(s.dir.fs, s.dir.join(file)); err != nil {
			return nil, err
		}
	}
	return files, nil
}

// startJournal voids the old journal by saving a new generation, and then leaves
// the folder that tells the next start-up to replay.
func (d *dir) startJournal() error {
	if err := d.saveStateMakingRoom(); err != nil {
		return err
	}
	folder := d.join(journalFolder)
	if err := d.fs.MkdirAll(folder); err != nil {
		return err
	}
	old, _, err := d.fs.List(folder)
	for _, name := range old {
		if err == nil {
			err = d.fs.RemoveAll(filepath.Join(folder, name))
		}
	}
	if err != nil {
		return err
	}
	if err := d.fs.SyncDir(d.path); err != nil {
		return err
	}
	return d.removeStably(cleanStopFile)
}

func (d *dir) removeStably(name string) error {
	if err := d.fs.RemoveAll(d.join(name)); err != nil {
		return err
	}
	return d.fs.SyncDir(d.path)
}
