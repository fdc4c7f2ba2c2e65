package replica

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/time/rate"

	"ringlog/daemon/replica/replication"
	"ringlog/protocol"
	"ringlog/protocol/batch"
	"ringlog/ring"
	"ringlog/segment"
)

// Acks is how far a batch must get before its producer is answered.
type Acks int16

// The values of a Produce request.
const (
	AcksAll    Acks = -1
	AcksNone   Acks = 0
	AcksLeader Acks = 1
)

// Partition is this broker's replica of a partition.
type Partition struct {
	mu    sync.Mutex
	state replication.State
	log   *segment.Log
	// offline is why the log cannot be used, once that is so.
	offline error
	// start is the log's, as last seen.
	start int64
	// told are the offsets that waiters and cursors have been told of.
	toldDurable, toldHighWatermark int64
	// doubted is set until the log has been told that it is complete.
	doubted bool
	// compactedTo is 0 unless the topic is compacted.
	compactedTo, toldCompactedElsewhere int64
	stores, commits                     waitQueue
	ended                               waitQueue // to be notified once the lock is released
	armed                               []*cursor
	ticking, proposing                  bool // it is on the manager's list of that name
	// These three count from the last report.
	recordsIn, bytesIn uint64
	bytesOut           atomic.Uint64

	suspicion suspicion
	postponed map[int64]firstBatch // by producer id

	settings atomic.Pointer[settings]
	// removed tells those who hold on to the partition to look it up again.
	removed atomic.Bool
	m       *Manager
	topic   protocol.Topic
	index   int32

	// rewriting is held while the log is cut and while the role changes, so that
	// neither happens in the middle of the other. It comes before mu.
	rewriting sync.Mutex
	// These belong to the holder of Manager.control.
	fetcher        *fetcher
	term           *Term
	damageWarnings rate.Sometimes
	quarantining   sync.WaitGroup // giveUp, which has let go of that lock
}

func newPartition(m *Manager, log *segment.Log, s *settings) *Partition {
	name, offsets := log.Name(), log.Offsets()
	integrity := replication.Intact
	switch {
	case log.Damage() != "":
		integrity = replication.Incomplete
	case log.Recovered() && !s.log.Sync:
		integrity = replication.Doubtful
	default:
		log.MarkComplete()
	}
	p := &Partition{
		m: m, log: log, topic: protocol.Topic{Name: name.Topic, ID: log.TopicID()}, index: name.Partition, start: offsets.Start,
		state: replication.New(m.id, offsets.HighWatermark, offsets.Durable, integrity), doubted: integrity != replication.Intact,
		damageWarnings: rate.Sometimes{Interval: complaintInterval},
	}
	p.settings.Store(s)
	p.state.Configure(s.replication)
	p.noticeCompaction(nil)
	log.Observe(p.observe)
	return p
}

// Topic returns the name of the partition's topic.
func (p *Partition) Topic() string { return p.topic.Name }

// Rules returns what the topic now requires of a produced batch.
func (p *Partition) Rules() *batch.Rules { return &p.settings.Load().batch }

func (p *Partition) compare(other *Partition) int {
	return cmp.Or(strings.Compare(p.topic.Name, other.topic.Name), cmp.Compare(p.index, other.index))
}

// Appended says what became of a batch.
type Appended struct {
	// BaseOffset and Timestamp are those of the original, if the batch is a repeat.
	BaseOffset, Timestamp int64
	LogStart              int64
	// Waiting says that the waiter will be told the outcome.
	Waiting bool
}

// Append adds a producer's validated batch to the log, without blocking. Unless
// it has already got as far as acks requires, w waits for that.
func (p *Partition) Append(on *ring.Loop, b batch.Batch, acks Acks, w *Waiter) (Appended, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.appendAndAwait(on, b, acks, w)
}

func (p *Partition) appendAndAwait(on *ring.Loop, b batch.Batch, acks Acks, w *Waiter) (Appended, error) {
	stored, err := p.append(on, b, acks == AcksAll, segment.FromClient)
	if err != nil {
		return Appended{}, err
	}
	appended := Appended{BaseOffset: stored.First, Timestamp: stored.MaxTimestamp, LogStart: p.start}
	switch acks {
	case AcksAll:
		appended.Waiting = p.await(&p.commits, p.state.HighWatermark(), stored.Next, w)
	case AcksLeader:
		appended.Waiting = p.await(&p.stores, p.state.Durable(), stored.Next, w)
	case AcksNone:
	}
	return appended, nil
}

func (p *Partition) append(on *ring.Loop, b batch.Batch, acksAll bool, origin segment.Origin) (segment.Appended, error) {
	if p.offline != nil {
		return segment.Appended{}, p.offline
	}
	if err := p.state.CheckAppend(acksAll); err != nil {
		return segment.Appended{}, err
	}
	stored, err := p.log.Append(on, b, p.state.LeaderEpoch(), origin)
	if err == nil && !stored.Duplicate && !b.Control() {
		p.recordsIn, p.bytesIn = p.recordsIn+uint64(b.Count()), p.bytesIn+uint64(len(b))
	}
	return stored, err
}

// await queues w unless end has been reached, and reports whether it did.
func (p *Partition) await(q *waitQueue, reached, end int64, w *Waiter) bool {
	if end <= reached {
		return false
	}
	w.end, w.Err = end, nil
	q.insert(w)
	p.keepTicking()
	return true
}

func (p *Partition) keepTicking() {
	if !p.ticking {
		p.ticking = true
		p.m.ticking.add(p)
	}
}

// observe hears from the log that more of it is stored or compacted, or that it has failed.
func (p *Partition) observe(on *ring.Loop) {
	now := clock(on)
	p.mu.Lock()
	offsets := p.log.Offsets()
	p.start = offsets.Start
	p.noticeCompaction(on)
	if offsets.Durable > p.state.Durable() {
		p.state.Stored(offsets.Durable, now)
	} else if err := p.log.Err(); err != nil {
		p.stop(on, err)
	}
	p.unlock(on, now)
}

// unlock ends any change to the state. It passes on what follows from the change:
// to the log, to waiters and cursors, and to the manager's chores.
func (p *Partition) unlock(on *ring.Loop, now time.Time) {
	durable, highWatermark := p.state.Durable(), p.state.HighWatermark()
	committed := highWatermark != p.toldHighWatermark
	if committed {
		p.log.SetHighWatermark(highWatermark)
		p.commits.release(highWatermark, &p.ended)
	}
	if committed || durable != p.toldDurable {
		p.stores.release(durable, &p.ended)
		p.signal(on, committed)
	}
	p.toldDurable, p.toldHighWatermark = durable, highWatermark
	if elsewhere := p.state.CompactedElsewhere(); elsewhere != p.toldCompactedElsewhere {
		p.toldCompactedElsewhere = elsewhere
		p.log.SetCompactedElsewhere(elsewhere)
	}
	if p.doubted && p.state.Integrity() == replication.Intact {
		p.doubted = false
		p.log.MarkComplete()
	}
	if p.commits.head != nil && p.state.UnderMinISR() {
		p.commits.fail(kerr.NotEnoughReplicasAfterAppend, impatient, &p.ended)
	}
	if !p.ticking && !p.state.Settled() {
		p.keepTicking()
	}
	if !p.proposing && p.state.ProposalDue(now) {
		p.proposing = true
		p.m.proposing.add(p)
	}
	ended := p.ended
	p.ended = waitQueue{}
	p.mu.Unlock()
	ended.notify(on)
}

// signal disarms the cursors of followers, and perhaps of consumers, and tells their sessions.
func (p *Partition) signal(on *ring.Loop, consumersToo bool) {
	for _, c := range slices.Backward(p.armed) { // disarming moves only those already passed
		if consumersToo || c.armedForFollower {
			p.disarm(c)
			c.session.signal(on, c)
		}
	}
}

func (p *Partition) arm(c *cursor, follower bool) {
	if c.armedAt == 0 {
		p.armed = append(p.armed, c)
		c.armedAt, c.armedForFollower = len(p.armed), follower
	}
}

func (p *Partition) disarm(c *cursor) {
	if c.armedAt == 0 {
		return
	}
	last := len(p.armed) - 1
	moved := p.armed[last]
	p.armed[c.armedAt-1], moved.armedAt = moved, c.armedAt
	p.armed[last], p.armed, c.armedAt = nil, p.armed[:last], 0
}

// tick expires waiters and lets the leader's time pass.
func (p *Partition) tick(now time.Time) {
	p.mu.Lock()
	expired := func(w *Waiter) bool { return w.expired(now, p.state.Durable()) }
	p.stores.fail(kerr.RequestTimedOut, expired, &p.ended)
	p.commits.fail(kerr.RequestTimedOut, expired, &p.ended)
	p.state.Tick(now)
	if p.ticking = false; p.stores.head != nil || p.commits.head != nil {
		p.keepTicking()
	}
	p.unlock(nil, now)
}

// checkLeader is the first step, under the lock, of a request that only the leader serves.
func (p *Partition) checkLeader(requestedEpoch int32) error {
	if p.offline != nil {
		return p.offline
	}
	return p.state.CheckLeader(requestedEpoch)
}

// history is a log as package replication reads it.
type history struct{ *segment.Log }

func (h history) EndOfEpoch(epoch int32) (found int32, end int64) {
	if found, end = h.EndOffsetForEpoch(epoch); found >= 0 {
		return found, end
	}
	return h.LatestEpoch(), h.Offsets().End
}

func (h history) position() replication.Position {
	offsets := h.Offsets()
	at := replication.Position{Start: offsets.Start, End: offsets.End, LastEpoch: replication.None}
	if at.End > at.Start {
		at.LastEpoch = h.EpochAt(at.End - 1)
	}
	return at
}
