package replica

import (
	"time"

	"ringlog/daemon/replica/replication"
	"ringlog/protocol"
	"ringlog/segment"
)

// cursor is a session's place in one partition.
type cursor struct {
	session   *Session
	asked     protocol.FetchPartition
	partition *Partition // nil until found
	permitted bool       // by the session's Warden
	// active says that it is on the session's list of that name.
	active, retired bool
	// reported says that the partition has heard this request's position of a follower.
	reported  bool
	available int
	// The log had taken markedBytes when it reached markedOffset, which may be None.
	markedOffset, markedBytes int64
	// What an incremental session's client was last told.
	toldHighWatermark, toldLastStable, toldStart, toldCompactedTo int64

	// These two belong to the partition's lock.
	armedAt          int // its index in Partition.armed, plus one
	armedForFollower bool
}

// aim points the cursor at what a request asks for.
func (c *cursor) aim(asked *protocol.FetchPartition) {
	if c.partition == nil || c.asked.Partition != asked.Partition || c.asked.Topic != asked.Topic {
		c.detach()
		c.permitted = c.permitted && c.asked.Topic == asked.Topic
		c.session.bloated = c.session.bloated || len(asked.Topic.Name) > maxKeptNameBytes
	}
	c.asked, c.reported = *asked, false
}

func (c *cursor) detach() {
	if p := c.partition; p != nil {
		p.mu.Lock()
		p.disarm(c)
		p.mu.Unlock()
	}
	c.partition, c.toldHighWatermark, c.markedOffset = nil, replication.None, replication.None
}

func (c *cursor) retire() {
	c.detach()
	c.retired = true
}

func (c *cursor) locate() (p *Partition, err error) {
	if w := c.session.Warden; !c.permitted && w != nil {
		if err := w.Permit(c.asked.Topic); err != nil {
			c.detach()
			return nil, err
		}
		c.permitted = true
	}
	if c.partition == nil || c.partition.removed.Load() {
		c.detach()
		c.partition, err = c.session.m.Partition(c.asked.Topic, c.asked.Partition)
	}
	return c.partition, err
}

// outlook is what a cursor sees in its partition at one moment.
type outlook struct {
	segment.Offsets
	// limit is where reading has to stop.
	limit      int64
	diverged   bool
	divergence replication.Divergence
	// elsewhere is the replica that a consumer should read instead, or None.
	elsewhere int32
	// inSync is for a follower. It can change while a fetch is parked.
	inSync bool
	// throttled says that the bytes count against the leader's throttle.
	throttled bool
	// compactedTo is for a follower: how far the other replicas have compacted.
	compactedTo int64
}

// look judges the cursor's position, under its partition's lock.
func (c *cursor) look(o *outlook, now time.Time) (err error) {
	p, terms := c.partition, &c.session.fetch
	o.elsewhere = replication.None
	if err = c.authorize(); err != nil {
		return err
	}
	o.Offsets = p.log.Offsets()
	at := replication.Position{Start: c.asked.LogStartOffset, End: c.asked.FetchOffset, LastEpoch: c.asked.LastFetchedEpoch}
	if o.divergence, o.diverged, err = p.state.Compare(history{p.log}, at, o.Start, o.End); err != nil || o.diverged {
		return err
	}
	if at.End == o.End {
		c.markedOffset, c.markedBytes = o.End, o.Bytes
	}
	if terms.follower() {
		c.lookAsFollower(o, at, now)
		return nil
	}
	if o.limit = o.HighWatermark; terms.committedOnly {
		o.limit = o.LastStable
	}
	if terms.rack != "" && p.state.Role() == replication.Leader {
		o.elsewhere = p.nearerReplica(terms.rack, at.End)
	}
	return nil
}

func (c *cursor) authorize() error {
	p, terms := c.partition, &c.session.fetch
	switch {
	case p.offline != nil:
		return p.offline
	case terms.follower():
		return p.state.CheckFollower(terms.replica, c.asked.CurrentLeaderEpoch)
	case terms.rack != "" && p.state.Role() == replication.Follower && p.state.Integrity() == replication.Intact:
		return p.state.CheckEpoch(max(c.asked.CurrentLeaderEpoch, replication.None))
	default:
		return p.state.CheckLeader(max(c.asked.CurrentLeaderEpoch, replication.None))
	}
}

func (c *cursor) lookAsFollower(o *outlook, at replication.Position, now time.Time) {
	p, terms := c.partition, &c.session.fetch
	if !c.reported {
		c.reported = true
		p.state.Fetched(terms.replica, terms.replicaEpoch, at, c.asked.Repairing, now)
	}
	o.inSync = p.state.InSync(terms.replica)
	o.limit, o.HighWatermark = p.state.Durable(), p.state.HighWatermark()
	o.compactedTo = c.exchangeCompaction()
	o.throttled = p.settings.Load().topic.LeaderThrottled.Has(p.index, p.m.id)
	// Holding back a follower that is in sync would hold back producers.
	if o.throttled && !o.inSync && p.m.leaderThrottle.closedFor(now) > 0 {
		o.limit = at.End
	}
}

// nearerReplica returns a follower in the consumer's rack, unless the leader is there too (KIP-392).
func (p *Partition) nearerReplica(rack string, offset int64) int32 {
	if own := p.m.cluster.BrokerConfig(); !own.Replication.RackAwareReads || own.Rack == rack {
		return replication.None
	}
	view := p.m.cluster.View()
	return p.state.ReadReplica(offset, func(id int32) bool {
		b := view.Broker(id)
		return b != nil && b.Rack == rack
	})
}

func (c *cursor) query(o *outlook, maxBytes int, atLeastOne bool) segment.Query {
	return segment.Query{
		Offset: c.asked.FetchOffset, Limit: o.limit, MaxBytes: min(maxBytes, int(c.asked.MaxBytes)), AtLeastOne: atLeastOne,
		Committed: c.session.fetch.committedOnly && !c.session.fetch.follower(), SkipEmpty: !c.session.fetch.follower(),
	}
}

// probe returns how many bytes the cursor has, or that it needs an answer at once.
// Otherwise it is armed.
func (c *cursor) probe() (bytes int, urgent bool) {
	s := c.session
	p, err := c.locate()
	if err != nil {
		return 0, true
	}
	now := s.loop.Now()
	p.mu.Lock()
	defer p.unlock(s.loop, now)
	var o outlook
	if c.look(&o, now) != nil || o.diverged || o.elsewhere != replication.None || c.owesFollower(&o) {
		return 0, true
	}
	if c.asked.FetchOffset < o.limit {
		if s.fetch.minBytes <= 1 {
			return 0, true
		}
		if bytes = c.backlog(&o); bytes >= min(s.fetch.minBytes, int(c.asked.MaxBytes)) {
			return bytes, true
		}
	}
	p.arm(c, s.fetch.follower())
	return bytes, false
}

// backlog returns how many bytes the log has from the cursor on, committed or not.
// A reader whose records have already left memory counts as far behind.
func (c *cursor) backlog(o *outlook) int {
	if s := c.session; c.markedOffset != c.asked.FetchOffset {
		span, err := c.partition.log.Read(segment.Query{Offset: c.asked.FetchOffset, Limit: o.End, MaxBytes: s.fetch.minBytes}, &s.trial)
		s.trial.Reset()
		if err != nil || span.Next < o.End {
			return s.fetch.minBytes
		}
		c.markedOffset, c.markedBytes = c.asked.FetchOffset, o.Bytes-int64(span.Bytes)
	}
	return int(o.Bytes - c.markedBytes)
}

// owesFollower reports whether somebody waits for the follower to hear of a new
// offset: DeleteRecords for the log's start, or the follower's own consumers.
func (c *cursor) owesFollower(o *outlook) bool {
	s := c.session
	if !s.fetch.follower() || s.fetch.full {
		return false
	}
	return o.Start != c.toldStart || o.HighWatermark != c.toldHighWatermark && s.m.cluster.BrokerConfig().Replication.RackAwareReads
}
