package replica

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/daemon/replica/replication"
	"ringlog/protocol"
	"ringlog/protocol/batch"
	"ringlog/ring"
	"ringlog/segment"
)

// reading builds a session's response from its active cursors. It starts on the
// loop, and moves to a goroutine at the first records that are not in memory.
type reading struct {
	session   *Session
	now       time.Time
	mayBlock  bool
	next      int // in session.active
	starved   int // cursors moved to the front of session.active
	remaining int // of the response's bytes
	hasBytes  bool
}

// proceed reports whether the response is complete; if not, it needs mayBlock.
func (r *reading) proceed() bool {
	s := r.session
	for ; r.next < len(s.active); r.next++ {
		c := s.active[r.next]
		result := s.response.Add(c.asked.Topic, c.asked.Partition)
		quiet, err := r.read(c, result)
		if err != nil && errors.Is(err, segment.ErrNeedsDisk) {
			s.response.DropLast()
			return false
		}
		if err != nil {
			r.refuse(c, result, err)
		}
		served := result.Records.Len() > 0
		if !c.tell(result) && !served && !s.fetch.full {
			s.response.DropLast()
		}
		c.reported, c.available = false, 0
		switch {
		case quiet:
			c.active = false
		case served: // the others go first next time
			s.served = append(s.served, c)
		default:
			s.active[r.starved] = c
			r.starved++
		}
	}
	s.active, s.served = append(s.active[:r.starved], s.served...), s.served[:0]
	return true
}

// read fills in a cursor's result. If the cursor has nothing more to tell until its
// partition changes, it is quiet, and armed.
func (r *reading) read(c *cursor, result *protocol.FetchResult) (quiet bool, err error) {
	p, err := c.locate()
	if err != nil {
		return false, err
	}
	var on *ring.Loop
	if !r.mayBlock {
		on = r.session.loop
	}
	var o outlook
	var span segment.Span
	follower := r.session.fetch.follower()
	p.mu.Lock()
	epoch := p.state.LeaderEpoch()
	switch err = c.look(&o, r.now); {
	case err != nil:
	case o.diverged:
		result.Diverging = protocol.EpochEnd{Epoch: o.divergence.Epoch, EndOffset: o.divergence.End}
	case o.elsewhere != replication.None:
		result.PreferredReadReplica = o.elsewhere
	case c.asked.FetchOffset < o.limit:
		span, err = p.log.Read(c.query(&o, r.remaining, !r.hasBytes), &result.Records)
	case !follower || o.inSync: // others have to keep asking to join the ISR
		p.arm(c, follower)
		quiet = true
	}
	p.unlock(on, r.now)

	if r.mayBlock && errors.Is(err, segment.ErrNeedsDisk) {
		span, err = p.readDisk(c.query(&o, r.remaining, !r.hasBytes), epoch, result)
	}
	if err == nil {
		err = r.accept(p, &o, span, result)
	}
	return quiet, err
}

// readDisk reads without the partition's lock. If the leader epoch has changed
// meanwhile, the log may have been cut and rewritten under the read.
func (p *Partition) readDisk(q segment.Query, epoch int32, result *protocol.FetchResult) (segment.Span, error) {
	span, err := p.log.ReadBlocking(q, &result.Records)
	// A file can end short of the limits, with the rest in the tail.
	if more := q; err == nil && span.Bytes > 0 && len(span.Aborted) == 0 {
		more.Offset, more.MaxBytes, more.AtLeastOne = span.Next, q.MaxBytes-span.Bytes, false
		if rest, err := p.log.Read(more, &result.Records); err == nil {
			rest.Bytes += span.Bytes
			span = rest
		}
	}
	p.mu.Lock()
	deposed, suspect := p.state.LeaderEpoch() != epoch, p.suspicion.aroused(q.Offset, err, time.Now())
	p.mu.Unlock()
	if deposed || suspect && p.audit(q, epoch) {
		return span, kerr.NotLeaderForPartition
	}
	return span, err
}

func (r *reading) accept(p *Partition, o *outlook, span segment.Span, result *protocol.FetchResult) error {
	const firstFetchWithZstd = 10
	if rules := p.Rules(); r.session.fetch.version < firstFetchWithZstd && rules.Recompress && rules.Codec == batch.Zstd {
		return kerr.UnsupportedCompressionType
	}
	result.HighWatermark, result.LastStableOffset, result.LogStartOffset = o.HighWatermark, o.LastStable, o.Start
	result.CompactedTo = o.compactedTo
	for _, a := range span.Aborted {
		result.Aborted = append(result.Aborted, protocol.AbortedTransaction{ProducerID: a.ProducerID, FirstOffset: a.First})
	}
	if span.Bytes > 0 {
		r.remaining, r.hasBytes = r.remaining-span.Bytes, true
		if !r.session.fetch.follower() {
			p.bytesOut.Add(uint64(span.Bytes))
		}
		if o.throttled {
			p.m.leaderThrottle.charge(span.Bytes, r.now)
		}
	}
	return nil
}

func (r *reading) refuse(c *cursor, result *protocol.FetchResult, err error) {
	result.Records.Reset()
	result.ErrorCode = protocol.Code(err)
	switch result.ErrorCode {
	case kerr.UnknownServerError.Code: // consumers give up on that
		result.ErrorCode = kerr.KafkaStorageError.Code
		fallthrough
	case kerr.CorruptMessage.Code:
		r.session.m.complain("cannot read a log", "partition", c.partition.log.Name(), "offset", c.asked.FetchOffset, "error", err)
	}
}

// tell notes what a result says, and reports whether any of it, apart from records, is news.
func (c *cursor) tell(result *protocol.FetchResult) bool {
	news := result.ErrorCode != 0 || result.PreferredReadReplica != replication.None || result.Diverging.EndOffset != replication.None ||
		result.HighWatermark != c.toldHighWatermark || result.LastStableOffset != c.toldLastStable || result.LogStartOffset != c.toldStart ||
		result.CompactedTo != c.toldCompactedTo
	c.toldCompactedTo = result.CompactedTo
	c.toldHighWatermark, c.toldLastStable, c.toldStart = result.HighWatermark, result.LastStableOffset, result.LogStartOffset
	return news
}
