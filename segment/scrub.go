package segment

import (
	"errors"
	"fmt"
	"slices"

	"ringlog/protocol/batch"
	"ringlog/segment/disk"
)

const (
	// scrubFileBytes is what opening a segment and its indexes counts as.
	scrubFileBytes = 64 << 10
	// scrubTries is how often changes may interrupt the reading of one segment.
	scrubTries = 3
)

// Flaw is damage that Scrub has found in a log's files.
type Flaw struct {
	// Offset is where the sound records end.
	Offset int64
	Cause  error

	log      *Log
	rewrites int
}

// Stands reports whether the files are still those in which the flaw was found.
func (f *Flaw) Stands() bool {
	l := f.log
	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	return l.Err() == nil && l.rewrites == f.rewrites && f.Offset >= l.allSegments()[0].base
}

var errFlawed = errors.New("the walk has met a fault")

// Scrub verifies the records and indexes that checkpoints have covered, which
// start-up takes on trust, and returns the first flaw that it cannot mend, or
// nil. It tells pace of what it reads, and ends with pace's error.
//
// It holds no lock while it reads, so what looks like a flaw may be a change. It then
// goes on with the files as they have become, or fails with ErrInterrupted if that
// gets it no further.
func (l *Log) Scrub(pace func(bytes int) error) (*Flaw, error) {
	l.mu.Lock()
	// Chasing a busy log's end would keep the other logs waiting for ever.
	s := scrubbing{log: l, pace: pace, until: l.saved.offset}
	l.mu.Unlock()
	for tries := 1; ; tries++ {
		from := s.reached
		flaw, err := s.attempt()
		if s.reached > from {
			tries = 1
		}
		if !errors.Is(err, ErrInterrupted) || tries == scrubTries || l.Err() != nil {
			return flaw, err
		}
	}
}

// scrubbing is one log's part in a pass.
type scrubbing struct {
	log  *Log
	pace func(bytes int) error
	// reached is the base of the segment being read. Those from until onward are left out.
	reached, until int64
}

// attempt reads on from the segment that has the offset reached, or the first that is kept.
func (sc *scrubbing) attempt() (*Flaw, error) {
	l := sc.log
	l.maintenance.Lock()
	l.mu.Lock()
	flaw, saved := &Flaw{log: l, rewrites: l.rewrites}, l.saved
	segments := l.segments[:segmentFor(l.segments, saved.segment)+1]
	segments = segments[segmentFor(segments, max(l.start, sc.reached)):]
	// The walk gets a log of its own, which stays put if this one moves.
	d := l.dir
	w := newWalk(&Log{name: l.name, dir: &dir{fs: disk.Uncached(d.fs)}, folder: l.folder}, claim{start: segments[0].base, compacted: true})
	l.mu.Unlock()
	l.maintenance.Unlock()

	var interruption error
	w.judgeBefore, w.scrubbing = saved.offset, true
	w.keep = func(b batch.Batch) error {
		if w.rewriteFrom >= 0 {
			return errFlawed
		}
		interruption = sc.pace(len(b))
		return interruption
	}
	for i, s := range segments {
		if s.base >= min(saved.offset, sc.until) {
			break
		}
		sc.reached = max(sc.reached, s.base)
		if err := sc.pace(scrubFileBytes); err != nil {
			return nil, err
		}
		err := w.scrub(s.base, segments[i+1:], saved)
		if sealed := i+1 < len(segments); sealed && len(w.Faults) > 0 && w.rewriteFrom < 0 {
			if err := l.dropIndexes(s, flaw.rewrites, w.Faults[0]); err != nil {
				return nil, err
			}
			w.Faults = nil
		}
		switch flaw.Offset = s.base; {
		case interruption != nil:
			return nil, interruption
		case len(w.Faults) > 0:
			first := w.Faults[0]
			flaw.Offset, flaw.Cause = max(w.rewriteFrom, s.base), fmt.Errorf("%s at position %d: %w", first.File, first.Position, first.Cause)
		case err == nil:
			continue
		default:
			flaw.Cause = err
		}
		if !flaw.Stands() {
			return nil, ErrInterrupted
		}
		if len(w.Faults) == 0 && !isMissing(err) {
			return nil, d.check(err)
		}
		return flaw, nil
	}
	return nil, nil
}

// scrub walks one segment, as far as the checkpoint saved covers it.
func (w *walk) scrub(base int64, later []*segment, saved *point) error {
	indexes, err := readIndexes(w.log, base)
	if err != nil {
		return err
	}
	file := walkedFile{path: w.log.path(base, logFile), base: base, limit: saved.offset}
	if len(later) > 0 {
		file.limit, file.nextPath = later[0].base, w.log.path(later[0].base, logFile)
	} else {
		for kind, entries := range indexes.rest {
			indexes.rest[kind] = entries[:min(int64(len(entries)), saved.indexBytes[kind])]
		}
	}
	if err := w.file(file, indexes); err != nil {
		return err
	}
	// Compaction leaves gaps too, but no index entries for them.
	if w.rewriteFrom < 0 && indexes.nextIsWithin(w.End, file.limit) {
		w.missing(file.path, file.limit)
	}
	if w.rewriteFrom < 0 {
		w.judge(indexes, len(later) > 0)
	}
	return nil
}

// dropIndexes has a sealed segment's offset and time indexes made anew on their next use.
func (l *Log) dropIndexes(s *segment, rewrites int, why Fault) error {
	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	l.mu.Lock()
	// A resume point counts on its segment's indexes as they are.
	stale := l.err != nil || l.rewrites != rewrites || !slices.Contains(l.segments, s) || s.base >= l.persisted.segment
	l.mu.Unlock()
	if stale {
		return ErrInterrupted
	}
	l.dir.store.opts.Logger.Warn("rebuilding an index that does not match its segment", "file", why.File)
	l.layout.Lock()
	defer l.layout.Unlock()
	l.dir.store.files.forget([]*segment{s})
	s.describing.Lock()
	defer s.describing.Unlock()
	l.mu.Lock()
	s.described = false
	l.mu.Unlock()
	return l.dir.check(errors.Join(l.dir.fs.RemoveAll(l.path(s.base, offsetIndex)), l.dir.fs.RemoveAll(l.path(s.base, timeIndex))))
}
