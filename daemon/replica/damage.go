package replica

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/segment"
)

// Records on disk are spliced to their readers unchecked, and start-up reads only
// the end of a log. So unless the scrubber comes first, a bit that flips in older
// records is noticed by a reader, who then asks for the same offset again and again.

const (
	// suspiciousReads of one offset in a row make a partition verify what it serves.
	suspiciousReads = 3
	// auditInterval bounds what readers that are merely in step can cost.
	auditInterval = time.Second
)

// suspicion watches a partition's reads from disk, under its lock.
type suspicion struct {
	offset    int64
	reads     int
	auditedAt time.Time
}

// aroused notes a read, and reports whether its records should be verified.
func (s *suspicion) aroused(offset int64, err error, now time.Time) bool {
	if s.offset != offset {
		s.offset, s.reads = offset, 0
	}
	s.reads++
	if s.reads < suspiciousReads && !errors.Is(err, kerr.CorruptMessage) || now.Sub(s.auditedAt) < auditInterval {
		return false
	}
	s.auditedAt = now
	return true
}

// audit verifies the batches that a query covers, and reports whether damage made
// the replica step down. It blocks.
func (p *Partition) audit(q segment.Query, epoch int32) (steppedDown bool) {
	sound, bytes := q.Offset, 0
	for b, err := range p.log.Batches(q.Offset, q.Limit) {
		if err != nil {
			return errors.Is(err, kerr.CorruptMessage) && p.m.giveUp(p, epoch, sound, err)
		}
		if sound, bytes = b.NextOffset(), bytes+len(b); bytes > q.MaxBytes {
			break
		}
	}
	return false
}
