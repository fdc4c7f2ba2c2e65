package segment

import (
	"cmp"
	"errors"
	"io/fs"
	"math"
	"math/rand/v2"
	"sort"
	"sync"

	"ringlog/protocol/batch"
	"ringlog/segment/disk"
)

// segment is a run of batches with its indexes. Log.mu guards what can change.
type segment struct {
	base int64
	extent
	indexes  [indexKinds]index
	written  int64 // how much of size is in the file
	reserved int64 // how far blocks have been set aside for it

	// described is false in a sealed segment until its files have been looked at,
	// which keeps start-up from depending on how many there are.
	described  bool
	describing sync.Mutex
	linked     bool   // the log file's directory entry is stable
	merging    bool   // it is off the roster, since compaction is about to remove it
	snapshot   []byte // the producers before base, until that is in its file
	jitter     float32
}

// extent sums up the batches in a segment.
type extent struct {
	size int64
	// firstTime is the first batch's latest timestamp. maxTime is the latest of all,
	// and maxTimeOffset the last offset of the first batch that has it.
	firstTime, maxTime, maxTimeOffset int64
	// The position and time in the indexes' last entries.
	indexedPos, indexedTime int64
}

// newSegment returns an empty segment that has no files yet.
func newSegment(base int64) *segment {
	return &segment{
		base: base, described: true, jitter: rand.Float32(),
		firstTime: batch.NoTimestamp, maxTime: batch.NoTimestamp, indexedTime: batch.NoTimestamp,
	}
}

func compareBase(s *segment, base int64) int { return cmp.Compare(s.base, base) }

// segmentFor returns the place of the segment in which offset would be.
func segmentFor(segments []*segment, offset int64) int {
	return max(sort.Search(len(segments), func(i int) bool { return segments[i].base > offset })-1, 0)
}

// full reports whether a batch that ends before nextOffset needs a new segment.
func (s *segment) full(b batch.Batch, nextOffset int64, c *Config) bool {
	if s.size == 0 {
		return false
	}
	maxAgeMs := c.SegmentMs - int64(float64(s.jitter)*float64(min(c.SegmentJitterMs, c.SegmentMs)))
	return s.size+int64(len(b)) > min(c.SegmentBytes, math.MaxInt32) ||
		nextOffset-s.base > math.MaxInt32 ||
		c.SegmentMs != Unlimited && s.firstTime >= 0 && b.MaxTimestamp()-s.firstTime > maxAgeMs ||
		s.indexes[timeIndex].size()+2*entryBytes[timeIndex] > c.IndexBytes ||
		s.indexes[offsetIndex].size()+entryBytes[offsetIndex] > c.IndexBytes
}

// track notes a batch, of which it needs only the header, at the end of the segment.
func (s *segment) track(b batch.Batch, indexIntervalBytes int64) {
	if s.size == 0 {
		s.firstTime = b.MaxTimestamp()
	}
	if t := b.MaxTimestamp(); t > s.maxTime {
		s.maxTime, s.maxTimeOffset = t, b.LastOffset()
	}
	if s.size-s.indexedPos > indexIntervalBytes {
		x := &s.indexes[offsetIndex]
		x.pending = be.AppendUint32(be.AppendUint32(x.pending, uint32(b.LastOffset()-s.base)), uint32(s.size))
		s.indexedPos = s.size
		s.indexMaxTime()
	}
	s.size += int64(b.Size())
}

// indexMaxTime brings the time index up to date. Its last entry is where Kafka,
// and describe, find a sealed segment's latest timestamp.
func (s *segment) indexMaxTime() {
	if s.maxTime > s.indexedTime {
		x := &s.indexes[timeIndex]
		x.pending = be.AppendUint32(be.AppendUint64(x.pending, uint64(s.maxTime)), uint32(s.maxTimeOffset-s.base))
		s.indexedTime = s.maxTime
	}
}

// view is a segment at one moment, for use without the lock.
type view struct {
	*segment
	extent
	indexes [indexKinds]index
	written int64
}

func (s *segment) view() view { return view{s, s.extent, s.indexes, s.written} }

// describe returns a view of s. The caller holds layout or maintenance.
func (l *Log) describe(s *segment) (view, error) {
	s.describing.Lock()
	defer s.describing.Unlock()
	if err := l.Err(); err != nil {
		return view{}, err // its files may be gone
	}
	var found *segment
	if !s.described {
		var err error
		if found, err = l.inspect(s.base); err != nil {
			return view{}, l.dir.check(err)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if found != nil {
		s.extent, s.indexes, s.written, s.described = found.extent, found.indexes, found.size, true
	}
	return s.view(), nil
}

// inspect learns what it can about a sealed segment from the ends of its files.
func (l *Log) inspect(base int64) (*segment, error) {
	fsys, s := l.dir.fs, newSegment(base)
	for kind := range fileKind(indexKinds) {
		switch info, err := fsys.Stat(l.path(base, kind)); {
		case err == nil:
			s.indexes[kind] = index{exists: true, saved: info.Size() - info.Size()%entryBytes[kind]}
		case !errors.Is(err, fs.ErrNotExist):
			return nil, err
		}
	}
	if !s.indexes[offsetIndex].exists || !s.indexes[timeIndex].exists {
		return s, l.reindex(s)
	}
	info, err := fsys.Stat(l.path(base, logFile))
	if err != nil {
		return nil, err
	}
	if s.size = info.Size(); s.indexes[timeIndex].saved == 0 {
		return s, nil
	}
	return s, disk.With(fsys, l.path(base, timeIndex), disk.Existing, func(f disk.File) error {
		last := make([]byte, entryBytes[timeIndex])
		_, err := f.ReadAt(last, s.indexes[timeIndex].saved-entryBytes[timeIndex])
		s.maxTime, s.maxTimeOffset = int64(be.Uint64(last)), base+int64(be.Uint32(last[8:]))
		return err
	})
}

// reindex replaces the offset and time indexes of a sealed segment that has lost one.
func (l *Log) reindex(s *segment) error {
	s.indexes[offsetIndex], s.indexes[timeIndex] = index{}, index{}
	err := disk.With(l.dir.fs, l.path(s.base, logFile), disk.Existing, func(f disk.File) (err error) {
		for b, err := range batchesIn(f, 0) {
			if isCorrupt(err) {
				break // readers who get this far are told
			} else if err != nil {
				return err
			}
			s.track(b, DefaultConfig().IndexIntervalBytes)
		}
		s.indexMaxTime()
		s.size, err = f.Size()
		return err
	})
	for _, kind := range []fileKind{offsetIndex, timeIndex} {
		if err == nil {
			err = disk.Replace(l.dir.fs, l.path(s.base, kind), s.indexes[kind].pending)
			s.indexes[kind] = index{exists: true, saved: s.indexes[kind].size()}
		}
	}
	return err
}
