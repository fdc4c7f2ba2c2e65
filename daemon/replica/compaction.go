package replica

import (
	"cmp"

	"ringlog/protocol"
	"ringlog/protocol/batch"
	"ringlog/ring"
)

// How far replicas have compacted travels in a tagged field of followers' fetches.
// Zero means that the field is absent, so the least that is sent is 1, which is
// always true: nothing precedes offset 0. Kafka sends none, and is taken to have
// compacted all that it has stored.

// noticeCompaction passes on the result of a pass by this broker's cleaner.
func (p *Partition) noticeCompaction(on *ring.Loop) {
	var offset int64
	if p.settings.Load().topic.Compact {
		offset = max(p.log.CompactedTo(), 1)
	}
	if offset != p.compactedTo {
		p.compactedTo = offset
		p.m.compactions.Add(1)
		p.signal(on, false)
	}
}

// exchangeCompaction takes in a follower's report, and returns the answer to it.
func (c *cursor) exchangeCompaction() int64 {
	p, follower := c.partition, c.session.fetch.replica
	if p.compactedTo != 0 && p.state.FollowerCompacted(follower, cmp.Or(c.asked.CompactedTo, c.asked.FetchOffset)) {
		p.signal(nil, false)
	}
	if c.asked.CompactedTo == 0 {
		return 0
	}
	return max(min(p.compactedTo, p.state.FollowersCompacted(follower)), 1)
}

// reportCompactions names in the next request the partitions that have been compacted
// since the last, however idle they are.
func (f *fetcher) reportCompactions() {
	count := f.m.compactions.Load()
	if count == f.compactions {
		return
	}
	f.compactions = count
	for _, w := range f.follows {
		w.partition.mu.Lock()
		if w.partition.compactedTo != w.compactedTo {
			f.touch(w)
		}
		w.partition.mu.Unlock()
	}
}

// mustRecopy reports whether a Kafka leader, which waits for nobody, has compacted
// records that this replica never got. Tombstones may have been among them.
func (w *follow) mustRecopy(result *protocol.FetchResult) bool {
	if w.compactedTo == 0 || result.CompactedTo != 0 {
		return false
	}
	// A copy from the leader's start has gaps, but nothing older for them to concern.
	if w.copying = w.copying && w.at.End < result.HighWatermark; w.copying {
		return false
	}
	next := w.at.End
	for b, rest, err := batch.Next(result.Batches); err == nil; b, rest, err = batch.Next(rest) {
		if b.BaseOffset() > next || b.Count() <= b.LastOffsetDelta() {
			return true
		}
		next = b.NextOffset()
	}
	return false
}
