package segment

import (
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/protocol/batch"
	"ringlog/segment/disk"
)

// rebuild reads a log's files forward from a resume point, for recovery and for
// truncation. It stops before the first batch that is unsound or not wanted, and
// changes no file before apply (cut.go).
type rebuild struct {
	log   *Log
	found []*segment // on disk
	// until is the offset before which batches must end.
	until int64
	// stable is an offset at which some batch is known to end.
	stable int64
	// ours is set if Ringlog wrote the segments from the point onward. Each then
	// begins where the last one ends, so a gap means that the end of one is lost.
	ours bool
	// afterCrash distrusts the page cache, which a failed sync leaves looking sound.
	afterCrash bool

	ledger
	rest  []*segment // those after the one in which reading stopped
	fault error      // why it stopped early
	// leftover is set if that segment's file goes on.
	leftover  bool
	lastEpoch int32
	last      leap
	// blameLast is set if it is the last batch read that is out of order, not the next.
	blameLast bool
}

// leap is what the last batch read did to the offset and the epoch. Both may rightly
// jump, so a damaged one shows only when what follows carries on from before the jump.
type leap struct {
	base          int64
	endWithoutGap int64
	epochBefore   int32
}

func (r *rebuild) run(from *point) error {
	if err := r.read(from); err != nil || !r.blameLast {
		return err
	}
	r.until, r.leftover = r.last.base, false
	return r.read(from)
}

func (r *rebuild) read(from *point) (err error) {
	now := time.Now().UnixMilli()
	i := segmentFor(r.found, from.segment)
	if r.ledger, err = from.ledger(r.found[:i], now); err != nil {
		return err
	}
	r.rest, r.lastEpoch, r.last = r.found[i+1:], -1, leap{endWithoutGap: math.MaxInt64}
	for {
		if err := r.readActive(now); err != nil || r.leftover || len(r.rest) == 0 {
			return err
		}
		next := r.rest[0].base
		if next > r.until {
			return nil
		}
		if gap := next - r.end; gap < 0 || r.ours && gap > 0 && gap < math.MaxInt32/2 {
			r.fault = fmt.Errorf("%s follows a segment that ends at offset %d", r.log.path(next, logFile), r.end)
			r.blameLast = gap < 0 && next >= r.last.endWithoutGap
			return nil
		}
		r.roll(next)
		r.rest = r.rest[1:]
	}
}

func (r *rebuild) readActive(nowMs int64) error {
	s := r.active()
	path := r.log.path(s.base, logFile)
	err := disk.With(r.log.dir.fs, path, disk.Existing, func(f disk.File) error {
		if size, err := f.Size(); err != nil || size == s.size {
			return err
		}
		if r.afterCrash {
			if err := f.DropCache(s.size); err != nil {
				return err
			}
		}
		for b, err := range batchesIn(f, s.size) {
			if err == nil {
				err = r.check(b)
			}
			if err == nil && b.LastOffset() >= r.until {
				err = r.checkUnwanted(b, f)
			}
			if r.leftover = err != nil || b.LastOffset() >= r.until; r.leftover {
				return err
			}
			r.track(b, DefaultConfig().IndexIntervalBytes, nowMs)
		}
		return nil
	})
	s.written = s.size
	switch {
	case isCorrupt(err):
		r.fault = fmt.Errorf("%s at position %d: %w", path, s.size, err)
	case !isMissing(err):
		return err
	}
	return nil
}

// check also covers the offset and the epoch, which the checksum leaves out.
func (r *rebuild) check(b batch.Batch) error {
	if err := b.CheckCRC(); err != nil {
		return err
	}
	goesBack := b.BaseOffset() < r.end || b.LeaderEpoch() < r.lastEpoch
	if goesBack || b.LastOffset()-r.active().base > math.MaxInt32 {
		r.blameLast = goesBack && b.BaseOffset() >= r.last.endWithoutGap && b.LeaderEpoch() >= r.last.epochBefore
		return fmt.Errorf("offset %d in epoch %d follows offset %d in epoch %d: %w",
			b.BaseOffset(), b.LeaderEpoch(), r.end-1, r.lastEpoch, kerr.CorruptMessage)
	}
	if r.ours && r.end < r.stable && b.NextOffset() > r.stable {
		return fmt.Errorf("offset %d leaps past %d, at which a batch ended: %w", b.BaseOffset(), r.stable, kerr.CorruptMessage)
	}
	r.last = leap{b.BaseOffset(), r.end + b.NextOffset() - b.BaseOffset(), r.lastEpoch}
	r.lastEpoch = b.LeaderEpoch()
	return nil
}

// checkUnwanted tells a gap that compaction left before until from a wanted batch
// whose damaged offset leaps past it.
func (r *rebuild) checkUnwanted(b batch.Batch, f disk.File) error {
	if b.BaseOffset() == r.end || r.fault != nil {
		return nil
	}
	next := r.stable
	if header := headerIn(f, r.active().size+int64(len(b))); header != nil {
		next = header.BaseOffset()
	} else if len(r.rest) > 0 {
		next = r.rest[0].base
	}
	if b.NextOffset() > next {
		return fmt.Errorf("offset %d leaps past %d, which follows it: %w", b.BaseOffset(), next, kerr.CorruptMessage)
	}
	return nil
}
